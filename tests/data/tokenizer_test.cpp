#include "data/tokenizer.h"

#include "base/json.h"
#include "data/bpe_training.h"
#include "data/token_stream.h"
#include "support/support.h"
#include "support/text.h"

namespace scoria {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> merges_of(const TextMap<int64_t>& counts, int merges) {
  const std::vector<std::string> tokens = learn_tokens(counts, 256 + merges);
  return {tokens.begin() + 256, tokens.end()};
}

Tokenizer with_ranks(const std::vector<std::string>& merged) {
  std::vector<std::string> tokens = learn_tokens({}, 256);
  tokens.insert(tokens.end(), merged.begin(), merged.end());
  return Tokenizer({.text = ranks_text(tokens)});
}

TEST(Bpe, MergesTheMostFrequentPairAndOnATieTheSmallest) {
  EXPECT_THAT(merges_of({{"cd", 2}, {"ab", 2}, {"xyz", 3}}, 9), ElementsAre("xy", "xyz", "ab", "cd"));
  // Overlaps count, so "aaa" holds two pairs; it then becomes "aa", "a".
  EXPECT_THAT(merges_of({{"aaa", 2}, {"bc", 3}}, 9), ElementsAre("aa", "bc", "aaa"));
  EXPECT_THAT(merges_of({{"ababab", 1}}, 2), ElementsAre("ab", "abab"));
}

TEST(Ranks, TheLowestRankJoinsFirstAndAWholePieceNeedsNoMerges) {
  const Tokenizer tokenizer = with_ranks({"bc", "ab", "aa", "xyz", "12", "123"});
  EXPECT_THAT(tokenizer.encode("abc"), ElementsAre('a', 256));
  EXPECT_THAT(tokenizer.encode("aaa"), ElementsAre(258, 'a'));
  EXPECT_THAT(tokenizer.encode("xyz"), ElementsAre(259));
  EXPECT_THAT(tokenizer.encode("123"), ElementsAre(260, '3'));  // Digits group in twos.
  EXPECT_EQ(tokenizer.encode(std::string(1000000, 'a')).size(), 500000);
  EXPECT_EQ(tokenizer.bos(), 262);
  EXPECT_EQ(tokenizer.vocab_size(), 266);
  const std::string text = "<|reserved_0|> 日本語\r\n\t🙂  ";
  EXPECT_EQ(tokenizer.decode(tokenizer.encode(text)), text);
  EXPECT_THAT(error_of([&] { tokenizer.encode("\xff"); }), HasSubstr("not valid UTF-8"));
}

TEST(Ranks, AsManyAsP50kHasDoNotLoseATokenToBos) {
  std::vector<std::string> merged(50280 - 256);
  for (size_t i = 0; i < merged.size(); ++i) merged[i] = {static_cast<char>(i >> 8), static_cast<char>(i)};
  const Tokenizer tokenizer = with_ranks(merged);
  EXPECT_EQ(tokenizer.bos(), 50280);
  EXPECT_EQ(tokenizer.vocab_size(), 50284);
  merged.resize(50256 - 256);  // As many as r50k has.
  EXPECT_EQ(with_ranks(merged).vocab_size(), 50260);
}

TEST(Ranks, UpstreamCountsEachInvalidSequenceAsThreeBytes) {
  const Tokenizer tokenizer = with_ranks({"é", "\xe6\x97", "a\xa5\xa5"});
  const auto lengths = [&](ByteCounting counting) {
    const std::vector<int32_t> all = tokenizer.byte_lengths(counting);
    return std::vector(all.begin() + 255, all.begin() + 260);
  };
  EXPECT_THAT(lengths(ByteCounting::exact), ElementsAre(1, 2, 2, 3, 0));
  EXPECT_THAT(lengths(ByteCounting::upstream), ElementsAre(3, 2, 3, 7, 0));
}

TEST(Ranks, AnExportedTokenizerGivesTheSameIds) {
  const Tokenizer tokenizer = with_ranks({"he", "The", " t", "od", "ay", " tod", " today", "é"});
  const TemporaryDirectory folder;
  for (const Path& file : tokenizer.export_to(folder.path())) {
    EXPECT_EQ(Tokenizer::load(file).encode(sample_text(20)), tokenizer.encode(sample_text(20))) << file;
    EXPECT_EQ(Tokenizer::load(file).bos(), tokenizer.bos());
  }
}

TEST(Ranks, Llama3GroupsDigitsInThreesAndHasItsOwnFraming) {
  const TemporaryDirectory folder;
  make_directories(folder / "original");
  write_file(folder / "original/tokenizer.model", with_ranks({"20", "24", "202"}).source().text);
  const Tokenizer read = Tokenizer::load(folder.path());
  for (const Tokenizer& tokenizer :
       {Tokenizer::from_stored(read.stored()), Tokenizer::load(read.export_to(folder.path())[0])}) {
    EXPECT_THAT(tokenizer.encode("2024"), ElementsAre(258, '4'));
    EXPECT_EQ(framing_of(tokenizer), (Framing{259, 260}));
    EXPECT_EQ(tokenizer.vocabulary().special_names.at(259 + 9), "<|eot_id|>");
    EXPECT_EQ(tokenizer.vocab_size(), 259 + 256);
  }
}

TEST(Ranks, ABadFileIsRefusedWithItsLine) {
  const TemporaryDirectory folder;
  const auto error_for = [&](const std::string& text) {
    write_file(folder / "ranks", text);
    return error_of([&] { Tokenizer::load(folder / "ranks"); });
  };
  EXPECT_THAT(error_for("YQ== 0\nYg== one\n"), HasSubstr("ranks: line 2 is not a token"));
  EXPECT_THAT(error_for("YQ== 0\r\n\r\n"), HasSubstr("no token for the byte 0x00"));
  EXPECT_THAT(error_for("{\"model\": "), HasSubstr("not a whole tokenizer.json"));
  EXPECT_THAT(error_for(R"({"model": {"type": "WordPiece"}})"), HasSubstr("must be byte-level BPE"));
}

// tiktoken gives these ids.
TEST(Ranks, OpenAisFilesGiveTheirKnownIds) {
  const auto folder = test_data("tokenizers");
  if (!folder) GTEST_SKIP() << "SCORIA_TEST_DATA is not set";
  const Tokenizer r50k = Tokenizer::load(*folder / "r50k_base.tiktoken"),
                  cl100k = Tokenizer::load(*folder / "cl100k_base.tiktoken");
  EXPECT_THAT(r50k.encode("antidisestablishmentarianism"), ElementsAre(415, 29207, 44390, 3699, 1042));
  EXPECT_THAT(cl100k.encode("2 + 2 = 4"), ElementsAre(17, 489, 220, 17, 284, 220, 19));
  EXPECT_THAT(cl100k.encode("お誕生日おめでとう"),
              ElementsAre(33334, 45918, 243, 21990, 9080, 33334, 62004, 16556, 78699));
  EXPECT_EQ(r50k.bos(), 50256);
  EXPECT_EQ(cl100k.vocab_size(), 100277);
}

// Byte b has the id b; "ab" is 256, and "bc", which merges first, 257.
Tokenizer huggingface(const std::string& changes) {
  SortedJson file = SortedJson::parse(R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
                              "model": {"type": "BPE", "vocab": {"ab": 256, "bc": 257}, "merges": ["b c", ["a", "b"]]}})");
  for (int byte = 0; byte < 256; ++byte)
    file["model"]["vocab"][byte_level_text(std::string(1, static_cast<char>(byte)))] = byte;
  file.update(SortedJson::parse(changes));
  return Tokenizer({TokenizerSource::Kind::huggingface, file.dump()});
}

TEST(HuggingFace, MergesGoInTheirListedOrder) {
  EXPECT_THAT(huggingface("{}").encode("abc ab"), ElementsAre('a', 257, ' ', 256));
  EXPECT_EQ(huggingface("{}").bos(), 258);  // It has none, so one is added.
}

TEST(HuggingFace, NormalizersAreHonoured) {
  const Tokenizer tokenizer = huggingface(R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKD"},
      {"type": "StripAccents"}, {"type": "Lowercase"}, {"type": "Strip"},
      {"type": "Replace", "pattern": {"String": "."}, "content": "!"}]}})");
  EXPECT_EQ(tokenizer.decode(tokenizer.encode("  ﬁn ÉTÉ. ")), "fin ete!");
  EXPECT_THAT(error_of([] { huggingface(R"({"normalizer": {"type": "Precompiled"}})"); }),
              HasSubstr("Precompiled is not supported"));
}

TEST(HuggingFace, AddedTokensAreHonoured) {
  const Tokenizer tokenizer = huggingface(R"({"normalizer": {"type": "Lowercase"}, "added_tokens": [
      {"id": 258, "content": "<s>", "special": true}, {"id": 259, "content": "<m>", "special": true, "lstrip": true},
      {"id": 260, "content": "Cat", "single_word": true, "normalized": true}]})");
  EXPECT_THAT(tokenizer.encode("a<s>b  <m> CAT cats"),
              ElementsAre('a', 258, 'b', 259, ' ', 260, ' ', 'c', 'a', 't', 's'));
  EXPECT_EQ(tokenizer.bos(), 258);
  EXPECT_EQ(tokenizer.byte_lengths(ByteCounting::exact)[259], 0);
}

TEST(HuggingFace, AFoldersConfigNamesTheFramingAndAddsTokens) {
  const TemporaryDirectory folder;
  write_file(folder / "vocab.txt", "a\n#\n##\n<|endoftext|>\n");
  write_file(folder / "merges.txt", "#version: 0.2\n# #\n");
  const auto with_config = [&](const std::string& keys) {
    write_file(folder / "tokenizer_config.json",
               R"({"added_tokens_decoder": {"10": {"content": "<z>", "special": true}, "9": {"content": "<y>"}}, )" +
                   keys + "}");
    return Tokenizer::from_stored(Tokenizer::load(folder.path()).stored());
  };
  const Tokenizer both = with_config(R"("bos_token": {"content": "<x>"}, "eos_token": "<z>")");
  EXPECT_THAT(both.encode("a##<y><z><x>"), ElementsAre(0, 2, 4, 5, 6));
  EXPECT_EQ(framing_of(both), (Framing{6, 5}));
  EXPECT_FALSE(both.vocabulary().begins_prompts);
  EXPECT_EQ(framing_of(with_config(R"("bos_token": null, "eos_token": "<z>")")), (Framing{kNoToken, 5}));
  EXPECT_EQ(framing_of(with_config(R"("bos_token": "<z>", "eos_token": "<z>")")), (Framing{5, kNoToken}));
  std::filesystem::remove(folder / "vocab.txt");
  EXPECT_THAT(error_of([&] { Tokenizer::load(folder.path()); }), HasSubstr("no vocabulary that can be read"));
  write_file(folder / "vocab.json", R"({"b": 0, "#": 2, "##": 1})");
  EXPECT_THAT(Tokenizer::load(folder.path()).encode("b###"), ElementsAre(0, 1, 2));
}

// The ids are those of torchtitan 0.2 and the tokenizers library.
TEST(HuggingFace, AListOfWordsNeverMakesOneUnknownTokenOfASentence) {
  const TemporaryDirectory folder;
  write_file(folder / "vocab.txt", "[UNK]\ncat\n\nsat\n!?\n");
  const Tokenizer bare = Tokenizer::load(folder.path());
  EXPECT_THAT(bare.encode("sat"), ElementsAre(3));
  EXPECT_THAT(bare.encode("dog"), ElementsAre(0));
  EXPECT_THAT(error_of([&] { bare.encode("cat sat"); }), HasSubstr("merges.txt"));
  SortedJson file = SortedJson::parse(read_file(bare.export_to(folder.path()).at(0)));
  const auto split_by = [&](const char* type) {
    file["pre_tokenizer"] = {{"type", type}};
    return Tokenizer({TokenizerSource::Kind::huggingface, file.dump()});
  };
  EXPECT_THAT(split_by("Whitespace").encode(" cat\u00a0sat!? dog_2\n"), ElementsAre(1, 3, 4, 0));
  EXPECT_THAT(split_by("WhitespaceSplit").encode(" cat  sat!? sat"), ElementsAre(1, 0, 3));
  EXPECT_EQ(split_by("Whitespace").decode(std::vector{1, 3}), " cat sat");
  file["model"]["unk_token"] = "<none>";
  EXPECT_THAT(error_of([&] { split_by("Whitespace").encode("a cat"); }), HasSubstr("nor the word 'a'"));
}

TEST(HuggingFace, ByteFallbackSpellsOnlyWhatHasNoToken) {
  SortedJson file = SortedJson::parse(R"({"added_tokens": [{"id": 260, "content": "<s>", "special": true}],
      "model": {"byte_fallback": true, "vocab": {"▁": 256, "a": 257, "é": 258, "▁a": 259}, "merges": ["▁ a"]}})");
  for (int byte = 0; byte < 256; ++byte) file["model"]["vocab"][fmt::format("<0x{:02X}>", byte)] = byte;
  const auto with = [&](const char* stage) {
    SortedJson changed = file;
    changed.update(SortedJson::parse(stage));
    return Tokenizer({TokenizerSource::Kind::huggingface, changed.dump()});
  };
  const Tokenizer llama2 = with(R"({"normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]}})");
  EXPECT_THAT(llama2.encode("a éñ<s>a"), ElementsAre(259, 256, 258, 0xc3, 0xb1, 260, 259));
  EXPECT_EQ(llama2.decode(llama2.encode("a éñ\n")), " a éñ\n");
  const Tokenizer mistral = with(
      R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false}})");
  EXPECT_THAT(mistral.encode("a a<s>a"), ElementsAre(259, 259, 260, 257));
  EXPECT_THAT(mistral.encode(" a"), ElementsAre(259));
}

// tests/peers/store_sentencepiece.py stores these.
TEST(SentencePiece, AModelGivesTheLibrarysIdsAndItsOwnFraming) {
  const Path folder = source_directory() / "tests/data/sentencepiece";
  const Tokenizer tokenizer = Tokenizer::from_stored(Tokenizer::load(folder).stored());
  const Json expected = parse_json(read_file(folder / "ids.json"));
  ASSERT_EQ(expected.size(), 7);
  for (const auto& [text, ids] : expected.items()) EXPECT_EQ(Json(tokenizer.encode(text)), ids) << text;
  EXPECT_EQ(tokenizer.bos(), 1);
  EXPECT_EQ(tokenizer.vocabulary().eos, 2);
}

TEST(HuggingFace, FormatTwoIsRead) {
  const Tokenizer tokenizer(
      {TokenizerSource::Kind::huggingface, R"({"version": "2.0", "piece_normalizer": {"type": "PrefixSpace"},
      "pre_tokenizer": {"type": "Split", "pattern": {"Regex": {"pattern": "a{1,2}+", "syntax": "fancy_regex"}}},
      "post_processor": {"type": "TemplateProcessing", "single": [{"ids": [4]}, {"seq": "A"}]},
      "model": {"type": "BPE", "byte_level": true, "vocab": {"Ġ": 0, "a": 1, "aa": 2, "aaa": 3, "[B]": 4},
                "merges": [["a", "a"], ["aa", "a"]]}})"});
  EXPECT_THAT(tokenizer.encode("aaa"), ElementsAre(0, 2, 1));
  EXPECT_EQ(tokenizer.bos(), 4);
}

TEST(HuggingFace, SplitKeepsEachBehaviour) {
  const std::map<std::string, std::string> expected{{"Isolated", "a|-|-|b|"},
                                                    {"Removed", "a|b|"},
                                                    {"Contiguous", "a|--|b|"},
                                                    {"MergedWithPrevious", "a-|-|b|"},
                                                    {"MergedWithNext", "a|-|-b|"}};
  for (const auto& [behavior, pieces] : expected) {
    const Tokenizer tokenizer = huggingface(replace_all(R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
        {"type": "Split", "pattern": {"String": "-"}, "behavior": "?"},
        {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]}})",
                                                        "?", behavior));
    std::string found;
    tokenizer.vocabulary().split("a--b", [&](std::string_view piece, int32_t) { found.append(piece).append("|"); });
    EXPECT_EQ(found, pieces) << behavior;
  }
}

}  // namespace
}  // namespace scoria
