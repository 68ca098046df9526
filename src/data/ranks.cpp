// Tokenizers given by tiktoken's ranks.
#include <algorithm>
#include <charconv>
#include <map>
#include <sstream>

#include "base/error.h"
#include "base/json.h"
#include "data/base64.h"
#include "data/pattern.h"
#include "data/vocabulary.h"

namespace scoria::inline data {
namespace {

// Finding a token's merges takes quadratic time.
constexpr size_t kLongestToken = 1 << 16;

// A file of ranks holds neither its pattern nor its special tokens, so well-known ones are told by their number.
struct Conventions {
  std::string pattern;
  std::map<int32_t, std::string> specials;  // The first is the usual BOS.
};

// As Llama 3 named them. Later versions gave names to some of the reserved ones, at the same ids.
std::map<int32_t, std::string> llama3_specials(int32_t first_id) {
  const std::map<int, std::string> named{{0, "<|begin_of_text|>"},
                                         {1, "<|end_of_text|>"},
                                         {6, "<|start_header_id|>"},
                                         {7, "<|end_header_id|>"},
                                         {9, "<|eot_id|>"}};
  std::map<int32_t, std::string> specials;
  for (int i = 0, reserved = 0; i < 256; ++i)
    specials[first_id + i] = named.contains(i) ? named.at(i) : fmt::format("<|reserved_special_token_{}|>", reserved++);
  return specials;
}

Conventions conventions_for(const TokenizerSource& source, const Vocabulary& vocabulary) {
  const size_t ranks = vocabulary.whole_pieces.size();
  const auto first_free_id = static_cast<int32_t>(vocabulary.tokens.size());
  // A trained vocabulary may have as many ranks, but it begins with the byte 0.
  const bool is_openais = vocabulary.tokens[0] == "!";
  const std::string contractions = "(?i:'s|'t|'re|'ve|'m|'ll|'d)", start = R"([^\r\n\p{L}\p{N}]?)";
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  Conventions known;
  // p50k_base leaves a gap for its special token. In as many ranks without one, that id is text.
  if (is_openais && (ranks == 50256 || (ranks == 50280 && first_free_id == 50281))) {  // r50k_base, p50k_base
    known = {R"('(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++\z|\s+(?!\S)|\s)",
             {{50256, "<|endoftext|>"}}};
  } else if (is_openais && ranks == 100256) {  // cl100k_base
    known = {
        R"('(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++\z|\s*[\r\n]|\s+(?!\S)|\s)",
        {{100257, "<|endoftext|>"},
         {100258, "<|fim_prefix|>"},
         {100259, "<|fim_middle|>"},
         {100260, "<|fim_suffix|>"},
         {100276, "<|endofprompt|>"}}};
  } else if (is_openais && ranks == 199998) {  // o200k_base
    known = {fmt::format("{0}{1}*{2}+{3}?|{0}{1}+{2}*{3}?|", start, upper, lower, contractions) +
                 R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
             {{199999, "<|endoftext|>"}, {200018, "<|endofprompt|>"}}};
  } else if (source.is_llama3) {
    known = {fmt::format(R"({}|{}\p{{L}}+|)", contractions, start) +
                 R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
             llama3_specials(first_free_id)};
  } else {
    known.pattern = kTrainedPattern;
    for (int i = 0; i < kReservedTokens; ++i) known.specials[first_free_id + i] = fmt::format("<|reserved_{}|>", i);
  }
  if (!source.pattern.empty()) known.pattern = source.pattern;
  return known;
}

void read_ranks(const TokenizerSource& source, Vocabulary& vocabulary) {
  std::istringstream lines(source.text);
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    line.erase(line.find_last_not_of(" \t") + 1);
    if (line.empty()) continue;
    const size_t gap = line.find_first_of(" \t");
    const std::string bytes = from_base64(std::string_view(line).substr(0, gap));
    int32_t rank = -1;
    const char* end = line.data() + line.size();
    const bool has_rank = gap != std::string::npos &&
                          std::from_chars(line.data() + line.find_first_not_of(" \t", gap), end, rank).ptr == end;
    if (bytes.empty() || !has_rank || rank < 0 || rank >= source.most_ids()) {
      refuse("line {} is not a token in base64 and its rank; expected a tiktoken file or a tokenizer.json", number);
    }
    if (bytes.size() > kLongestToken) refuse("line {}: the token is longer than {} bytes", number, kLongestToken);
    if (rank >= std::ssize(vocabulary.tokens)) vocabulary.tokens.resize(rank + 1);
    if (!vocabulary.tokens[rank].empty()) refuse("line {}: the rank {} is given twice", number, rank);
    vocabulary.tokens[rank] = bytes;
    vocabulary.whole_pieces[bytes] = rank;
  }
}

Conventions fill_vocabulary(const TokenizerSource& source, Vocabulary& vocabulary) {
  read_ranks(source, vocabulary);
  const auto id_of = [&](std::string_view bytes) {
    const auto found = vocabulary.whole_pieces.find(bytes);
    return found == vocabulary.whole_pieces.end() ? kNoToken : found->second;
  };
  for (int byte = 0; byte < 256; ++byte) {
    vocabulary.byte_tokens.at(byte) = id_of(std::string(1, static_cast<char>(byte)));
    if (vocabulary.byte_tokens.at(byte) == kNoToken) refuse("the ranks have no token for the byte {:#04x}", byte);
  }
  // Any two tokens that spell a third merge into it, the lowest rank first.
  for (const auto& [bytes, id] : vocabulary.whole_pieces) {
    for (size_t cut = 1; cut < bytes.size(); ++cut) {
      const int32_t left = id_of(std::string_view(bytes).substr(0, cut));
      const int32_t right = left == kNoToken ? kNoToken : id_of(std::string_view(bytes).substr(cut));
      if (right != kNoToken) vocabulary.merges[pair_key(left, right)] = {id, id};
    }
  }
  Conventions known = conventions_for(source, vocabulary);
  vocabulary.tokens.resize(std::max<size_t>(vocabulary.tokens.size(), known.specials.rbegin()->first + 1));
  for (const auto& [id, name] : known.specials) {
    if (vocabulary.bos == kNoToken && (source.bos_token.empty() || source.bos_token == name)) vocabulary.bos = id;
    if (id != vocabulary.bos && std::ranges::count(kUsualEndTokens, name) > 0) vocabulary.eos = id;
  }
  if (vocabulary.bos == kNoToken) refuse("there is no special token '{}'", source.bos_token);
  vocabulary.special_names = known.specials;
  vocabulary.names_its_framing = source.is_llama3;
  return known;
}

}  // namespace

Vocabulary vocabulary_from_ranks(const TokenizerSource& source) {
  Vocabulary vocabulary;
  vocabulary.split = [pattern = Pattern(fill_vocabulary(source, vocabulary).pattern)](std::string_view text,
                                                                                      const PieceSink& sink) {
    pattern.for_each_match(
        text, [&](Pattern::Match match) { sink(text.substr(match.begin, match.end - match.begin), kNoToken); });
  };
  return vocabulary;
}

std::string ranks_text(const std::vector<std::string>& tokens) {
  std::string text;
  for (size_t id = 0; id < tokens.size(); ++id) text += fmt::format("{} {}\n", to_base64(tokens[id]), id);
  return text;
}

std::string ranks_as_huggingface(const TokenizerSource& source) {
  Vocabulary vocabulary;
  const Conventions known = fill_vocabulary(source, vocabulary);
  SortedJson ids = SortedJson::object(), merges = SortedJson::array(), added = SortedJson::array();
  for (const auto& [bytes, id] : vocabulary.whole_pieces) ids[byte_level_text(bytes)] = id;
  std::vector<std::pair<int32_t, uint64_t>> ordered;
  ordered.reserve(vocabulary.merges.size());
  for (const auto& [pair, merge] : vocabulary.merges) ordered.emplace_back(merge.priority, pair);
  std::ranges::sort(ordered);
  for (const auto& [priority, pair] : ordered) {
    merges.push_back(SortedJson::array(
        {byte_level_text(vocabulary.tokens[pair >> 32]), byte_level_text(vocabulary.tokens[pair & 0xffffffff])}));
  }
  for (const auto& [id, name] : known.specials) {
    ids[name] = id;
    added.push_back({{"id", id},
                     {"content", name},
                     {"special", true},
                     {"single_word", false},
                     {"lstrip", false},
                     {"rstrip", false},
                     {"normalized", false}});
  }
  const SortedJson byte_level{
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", false}};
  const SortedJson split{
      {"type", "Split"}, {"pattern", {{"Regex", known.pattern}}}, {"behavior", "Isolated"}, {"invert", false}};
  // Every document began with BOS, so a prompt must too.
  const std::string& bos = known.specials.at(vocabulary.bos);
  const auto part = [](const char* kind, const std::string& id) {
    return SortedJson{{kind, {{"id", id}, {"type_id", 0}}}};
  };
  SortedJson framing{{"type", "TemplateProcessing"}};
  framing["single"] = SortedJson::array({part("SpecialToken", bos), part("Sequence", "A")});
  framing["pair"] = SortedJson::array(
      {part("SpecialToken", bos), part("Sequence", "A"), part("SpecialToken", bos), part("Sequence", "B")});
  framing["special_tokens"][bos] = {
      {"id", bos}, {"ids", SortedJson::array({vocabulary.bos})}, {"tokens", SortedJson::array({bos})}};
  return SortedJson{
      {"version", "1.0"},
      {"post_processor", framing},
      {"added_tokens", added},
      {"decoder", byte_level},
      {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", SortedJson::array({split, byte_level})}}},
      {"model", {{"type", "BPE"}, {"ignore_merges", true}, {"vocab", ids}, {"merges", merges}}}}
      .dump();
}

}  // namespace scoria::inline data
