#include "data/prepare.h"

#include <fmt/ranges.h>
#include <iconv.h>
#include <zlib.h>
#include <zstd.h>

#include "base/json.h"
#include "data/dataset_files.h"
#include "data/packer.h"
#include "data/parquet_file.h"
#include "data/yaml_file.h"
#include "support/support.h"
#include "support/text.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string encoded(std::string text, const char* encoding) {
  std::string result(4 * text.size() + 4, '\0');
  char *from = text.data(), *to = result.data();
  size_t left = text.size(), room = result.size();
  iconv_t converter = iconv_open(encoding, "UTF-8");
  EXPECT_EQ(iconv(converter, &from, &left, &to, &room), 0);
  iconv_close(converter);
  return result.erase(result.size() - room);
}

std::string zstd_of(const std::string& text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  return packed.erase(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
}

// As `zstd --long=31` packs a pipe, whose size is not known: the header asks for the whole window.
std::string long_zstd_of(const std::string& text) {
  // By RFC 8878: the magic number, no flags, a window of 2^31, and then raw blocks, the last one empty.
  std::string packed("\x28\xb5\x2f\xfd\0\xa8", 6);
  for (const char byte : text) packed.append("\x08\0\0", 3).push_back(byte);
  return packed.append("\x01\0\0", 3);
}

std::string json_lines(const std::vector<std::string>& documents) {
  std::string lines;
  for (const std::string& text : documents) lines += SortedJson{{"id", 1}, {"text", text}}.dump() + "\n";
  return lines;
}

class Prepare : public testing::Test {
 protected:
  Path file(const std::string& name, const std::string& contents) {
    make_directories((folder_ / name).parent_path());
    write_file(folder_ / name, contents, false);
    return folder_ / name;
  }

  // Each half is a gzip member of its own, as from `cat a.gz b.gz`.
  Path gzip_file(const std::string& name, const std::string& text) {
    for (const std::string& half : {text.substr(0, text.size() / 2), text.substr(text.size() / 2)}) {
      gzFile stream = gzopen((folder_ / name).c_str(), "ab");
      gzwrite(stream, half.data(), half.size());
      gzclose(stream);
    }
    return folder_ / name;
  }

  Corpus prepare(const Path& input) {
    options_.inputs = {input};
    return prepare_corpus(options_);
  }
  std::string error_for(const Path& input) {
    return error_of([&] { prepare(input); });
  }

  static std::vector<std::string> texts_of(const Corpus& corpus, const CorpusSplit& split) {
    std::vector<std::string> texts;
    for (int64_t document = 0; document < split.documents(); ++document) {
      std::vector<int32_t> ids(split.document_length(document));
      split.read(document, ids);
      EXPECT_EQ(ids[0], corpus.tokenizer().bos());
      texts.push_back(corpus.tokenizer().decode(ids));
    }
    return texts;
  }

  static std::vector<std::string> documents_in(const Path& path, const ReadOptions& options = {}) {
    std::vector<std::string> all;
    read_documents(path, options, [&](const Chunk& chunk) {
      all.insert(all.end(), chunk.begin(), chunk.end());
      return true;
    });
    return all;
  }

  static std::vector<std::string> some_documents(int count) {
    std::vector<std::string> documents(count);
    for (int i = 0; i < count; ++i) documents[i] = std::to_string(i) + " " + sample_text(2, i);
    return documents;
  }

  TemporaryDirectory folder_;
  PrepareOptions options_{.out = folder_ / "out", .vocab_size = 300};
};

TEST_F(Prepare, TextGivesOneCorpusHoweverItWasSaved) {
  // Longer than a block of the reader, so that characters and line ends straddle blocks.
  const std::string clean = sample_text(14000), crlf = replace_all(clean, "\n", "\r\n"), mark = "\xef\xbb\xbf";
  ASSERT_GT(clean.size(), 1 << 20);
  const std::vector<std::string> expected = documents_in(file("clean.txt", clean));
  const std::map<std::string, std::string> variants{
      {"mark", mark + clean},
      {"crlf", crlf},
      {"cr", replace_all(clean, "\n", "\r")},
      {"blank lines", "\n \n" + replace_all(clean, "\n\n", "\n\n\t\n\n") + "\n\n"},
      {"no last line end", clean.substr(0, clean.size() - 1)},
      {"utf-16le", encoded(mark + crlf, "UTF-16LE")},
      {"utf-16be", encoded(mark + clean, "UTF-16BE")},
      {"utf-32", encoded(mark + clean, "UTF-32LE")},
      {"zstd", zstd_of(crlf)},
      {"zstd --long=31", long_zstd_of(crlf)}};
  for (const auto& [name, bytes] : variants) EXPECT_TRUE(documents_in(file(name + ".txt", bytes)) == expected) << name;
  EXPECT_TRUE(documents_in(gzip_file("packed.txt.gz", clean)) == expected);
  EXPECT_EQ(prepare(folder_ / "utf-16le.txt").digest(), prepare(folder_ / "clean.txt").digest());
  EXPECT_THAT(documents_in(file("astral.txt", encoded(mark + "a🙂", "UTF-16LE"))), ElementsAre("a🙂"));
}

TEST_F(Prepare, AnotherEncodingMustBeNamed) {
  options_.vocab_size = 8192;
  const std::string digest = prepare(file("clean.txt", sample_text(80))).digest();
  for (const char* encoding : {"WINDOWS-1252", "UTF-16LE"}) {
    const Path old = file("old.txt", encoded(sample_text(80), encoding));
    EXPECT_THAT(error_for(old), AllOf(HasSubstr("old.txt:"), HasSubstr("--encoding")));
    const ProcessResult result = run_scoria({"prepare", old, "--encoding", encoding, "--out", options_.out, "--json"});
    ASSERT_EQ(result.exit_code, 0) << result.errors;
    EXPECT_EQ(SortedJson::parse(result.output)["corpus"], digest);
  }
}

TEST_F(Prepare, TheCacheDependsOnTheEncodingAndTheSplits) {
  PrepareOptions options{.inputs = {file("a.jsonl", json_lines(some_documents(20)))}, .vocab_size = 300};
  const Path first = cached_corpus(options);
  choose_encoding("latin1");
  const Path in_latin = cached_corpus(options);
  choose_encoding("UTF-8");
  EXPECT_NE(Corpus(in_latin).digest(), Corpus(first).digest());
  options.splits = Splits::training_only;
  const Path whole = cached_corpus(options);
  EXPECT_EQ(Corpus(whole).train().documents(), 20);
  for (const Path& folder : {first, in_latin, whole}) std::filesystem::remove_all(folder);
}

TEST_F(Prepare, AnEarlierCorpusIsKeptAndAStrangersFileRefused) {
  const std::string earlier = prepare(file("a.txt", sample_text(80))).digest();
  const std::vector<std::string> again{"prepare", file("b.txt", sample_text(80, 2)), "--out", options_.out};
  for (int run = 0; run < 2; ++run) ASSERT_TRUE(run_scoria(again).succeeded());
  EXPECT_EQ(Corpus(options_.out / ("earlier-" + earlier.substr(0, 8))).digest(), earlier);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(options_.out), {}), 2);
  file("out/corpus.bin", "another program's");
  EXPECT_THAT(run_scoria(again).errors, HasSubstr("--overwrite"));
}

TEST_F(Prepare, JsonIsReadAsPythonWritesIt) {
  const std::string records[] = {R"({"text": "NaN, ]\\", "scores": [NaN, -Infinity, Infinity]})", R"({"text": NaN})",
                                 R"({"text": "\ud83d\ude42 \ud83d \ude42 \\ud83d \""})"};
  for (const Path& path : {file("a.jsonl", fmt::format("{}", fmt::join(records, "\n"))),
                           file("a.json", fmt::format(" [\n{}\n]\n", fmt::join(records, ",\n")))})
    EXPECT_THAT(documents_in(path), ElementsAre("NaN, ]\\", "🙂 \ufffd \ufffd \\ud83d \"")) << path;
  EXPECT_THAT(documents_in(file("none.json", "[ ]")), ElementsAre());
  EXPECT_THAT(error_for(file("cut.json", "[\"a\",\n{\"text\": \"b")), HasSubstr("cut.json:2: the JSON array ends"));
  EXPECT_THAT(error_for(file("lists.jsonl", "[\"a\"]\n[\"b\"]")), HasSubstr("lists.jsonl:2: more follows"));
  file("shards/dataset_info.json", "{\n\"features\": {}\n}");
  EXPECT_THAT(list_input_files(file("shards/0.json", R"([{"text": "a"}])").parent_path(), {}),
              ElementsAre(folder_ / "shards/0.json"));
}

TEST_F(Prepare, AFoldersSplitsAreRespected) {
  const std::vector<std::string> documents = some_documents(30);
  file("set/README.md", "A description");
  file("set/train/0.jsonl", json_lines(documents));
  file("set/web-validation.0.jsonl", "\"scored\"");
  file("set/training-data-test.jsonl", "\"unseen\"");
  const Corpus corpus = prepare(folder_ / "set");
  EXPECT_EQ(texts_of(corpus, corpus.train()), documents);
  EXPECT_THAT(texts_of(corpus, corpus.validation()), ElementsAre("scored"));
  options_.validation = {folder_ / "set"};
  EXPECT_EQ(prepare(folder_ / "set").digest(), corpus.digest());
  for (const char* name : {"README.md", "test plan.md", "trainers.md", "latest.md"})
    file(std::string("notes/") + name, "Notes");
  EXPECT_EQ(dataset_files(folder_ / "notes", {}).training.size(), 4);
}

TEST_F(Prepare, ACardChoosesAmongConfigurations) {
  const Path big = file("set/big/a/0.jsonl", ""), small = file("set/small/0.jsonl", ""),
             held = file("set/small/1.jsonl", "");
  const std::string card = R"(---
configs:
- config_name: big
  data_files: big/**/*.jsonl
- config_name: small
  data_files: [{split: train, path: small/0*}, {split: dev, path: [small/1*]}]
---
)";
  const Path set = file("set/README.md", card).parent_path();
  EXPECT_THAT(error_for(set), HasSubstr("2 configurations, such as big, small"));
  EXPECT_THAT(dataset_files(set, {}, "big").training, ElementsAre(big));
  file("set/README.md", replace_all(card, "name: small", "name: default"));
  EXPECT_THAT(dataset_files(set, {}).training, ElementsAre(small));
  EXPECT_THAT(dataset_files(set, {}).validation, ElementsAre(held));
}

TEST_F(Prepare, PlainTextIsCutAtParagraphEndsAndNothingIsLost) {
  const std::string text = sample_text(200);
  std::string joined;
  for (const std::string& document : documents_in(file("book.md", text), {.document_bytes = 300})) {
    EXPECT_LE(document.size(), 300);
    joined += document + "\n\n";
  }
  EXPECT_EQ(joined, text + "\n");
  const std::string line = replace_all(std::string(1000, 'x'), "x", "語");
  joined.clear();
  for (const std::string& document : documents_in(file("line.txt", line), {.document_bytes = 100})) {
    EXPECT_TRUE(document.size() <= 200 && document.size() % 3 == 0);
    joined += document;
  }
  EXPECT_EQ(joined, line);
}

TEST_F(Prepare, TablesOfEveryKindGiveTheSameDocuments) {
  const std::vector<std::string> documents = some_documents(300);
  const std::string lines = json_lines(documents);
  std::vector<std::string> with_null = documents;
  with_null.insert(with_null.begin() + 5, "");
  write_parquet(folder_ / "a.parquet", "text", {with_null});
  for (const Path& path :
       {folder_ / "a.parquet", file("unnamed", read_file(folder_ / "a.parquet")), file("a.jsonl", lines),
        gzip_file("a.json.gz", lines), file("a.JSONL.zst", zstd_of(lines) + zstd_of("")),
        file("b.jsonl", "\xef\xbb\xbf{\"text\": null}\n" + replace_all(lines, "\n", "\r\n \r\n"))}) {
    EXPECT_TRUE(documents_in(path) == documents) << path;
  }
}

TEST_F(Prepare, HeldOutDocumentsAreNotTrainedOn) {
  std::vector<std::string> documents = some_documents(30);
  const Corpus corpus = prepare(file("a.jsonl", json_lines(documents)));
  EXPECT_THAT(texts_of(corpus, corpus.validation()), ElementsAre(documents[1], documents[21]));
  for (const int index : {21, 1}) documents.erase(documents.begin() + index);
  EXPECT_EQ(texts_of(corpus, corpus.train()), documents);
}

TEST_F(Prepare, NamedValidationFilesAreNotTrainedOn) {
  const std::vector<std::string> documents = some_documents(200);
  make_directories(folder_ / "data");
  write_parquet(folder_ / "data/shard_00000.parquet", "text",
                {{documents.begin(), documents.end() - 10}, {documents.end() - 10, documents.end()}});
  write_parquet(folder_ / "data/shard_06542.parquet", "text", {{"held out"}});
  file("data/shard_00001.parquet.tmp", "PAR1");
  const Corpus corpus = prepare(folder_ / "data");
  EXPECT_EQ(texts_of(corpus, corpus.train()), documents);
  EXPECT_THAT(texts_of(corpus, corpus.validation()), ElementsAre("held out"));
  EXPECT_THAT((std::array{corpus.train().chunk_end(0), corpus.train().chunk_end(128), corpus.train().chunk_end(190)}),
              ElementsAre(128, 190, 200));
  options_.validation = {file("data/notes.txt", "named")};
  const Corpus named = prepare(folder_ / "data");
  EXPECT_EQ(named.train().documents(), 201);
  EXPECT_THAT(texts_of(named, named.validation()), ElementsAre("named"));
}

TEST_F(Prepare, TheCorpusDoesNotDependOnTheThreads) {
  const Path input = file("a.txt", sample_text(30000));
  options_.threads = 1;
  const std::string digest = prepare(input).digest();
  options_.threads = 3;
  EXPECT_EQ(prepare(input).digest(), digest);
}

TEST_F(Prepare, BadInputIsNamedAndLeavesTheEarlierCorpus) {
  const std::string lines = json_lines(some_documents(50)), digest = prepare(file("good.jsonl", lines)).digest();
  write_parquet(folder_ / "other.parquet", "content", {{"a"}});
  EXPECT_THAT(error_for(folder_ / "other.parquet"),
              AllOf(HasSubstr("no column 'text'"), HasSubstr("Columns found: content")));
  EXPECT_THAT(error_for(file("keys.jsonl", "\n{\"body\": \"a\", \"id\": 1}")),
              AllOf(HasSubstr("keys.jsonl:2"), HasSubstr("Columns found: body, id")));
  EXPECT_THAT(error_for(file("cut.jsonl", lines + "{\"text\": \"a")),
              HasSubstr("cut.jsonl:51: not a valid JSON object"));
  EXPECT_THAT(error_for(file("array.json", "[\n5]")), HasSubstr("array.json:2: not a valid JSON object"));
  EXPECT_THAT(error_for(file("number.jsonl", "{\"text\": 5}")), HasSubstr("type number, not text"));
  EXPECT_THAT(error_for(file("cut.parquet", read_file(folder_ / "other.parquet").substr(0, 50))),
              HasSubstr("not a whole Parquet file"));
  EXPECT_THAT(error_for(file("cut.jsonl.zst", zstd_of(lines).substr(0, 200))), HasSubstr("ends too early"));
  EXPECT_THAT(error_for(file("cut.jsonl.gz", read_file(gzip_file("whole.gz", lines)).substr(0, 200))),
              HasSubstr("ends too early"));
  EXPECT_THAT(error_for(file("image.png", std::string("\x89PNG\0\0\0\0", 8))), HasSubstr("not text"));
  EXPECT_THAT(error_for(file("empty.txt", "\n \n")), HasSubstr("the input is empty"));
  EXPECT_THAT(error_for(file("tiny.txt", "Hello.")), HasSubstr("too small"));
  EXPECT_THAT(error_for(file("one.txt", sample_text(8))), HasSubstr("one document"));
  EXPECT_THAT(error_for(folder_ / "absent"), HasSubstr("no such file"));
  EXPECT_THAT(error_for(file("pictures/a.png", "").parent_path()), HasSubstr("has no Parquet"));
  const Command on_full_disk =
      with_little_disk(scoria_command({"prepare", folder_ / "good.jsonl", "--out", options_.out}), 2);
  EXPECT_THAT(run_process(on_full_disk, 300).errors, HasSubstr("corpus.bin: cannot write: File too large"));
  EXPECT_EQ(Corpus(options_.out).digest(), digest);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(options_.out), {}), 1);
}

TEST_F(Prepare, AnyDamagedByteIsDetected) {
  prepare(file("a.jsonl", json_lines(some_documents(20))));
  const std::string whole = read_file(corpus_file(options_.out));
  const auto error_with = [&](const std::string& bytes) {
    return error_of([&] { const Corpus corpus(file("damaged/corpus.bin", bytes).parent_path()); });
  };
  for (size_t at = 0; at < whole.size(); at += at < 48 ? 1 : 37) {
    std::string bytes = whole;
    bytes[at] ^= 2;
    const bool raises_format = at >= 8 && at < 12;
    const std::string fault = raises_format ? "has format" : "is damaged";
    ASSERT_THAT(error_with(bytes), HasSubstr("damaged/corpus.bin: the corpus " + fault)) << at;
    ASSERT_THAT(error_with(whole.substr(0, at)), HasSubstr("the corpus is damaged")) << at;
  }
}

TEST_F(Prepare, ACachedCorpusOfANewerFormatIsNotCalledDamaged) {
  const PrepareOptions options{.inputs = {file("a.jsonl", json_lines(some_documents(20)))}};
  const Path cached = corpus_file(cached_corpus(options));
  const std::string whole = read_file(cached);
  write_file(cached, std::string(whole).replace(8, 1, "c"), false);
  testing::internal::CaptureStderr();
  cached_corpus(options);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("has format 99, from a newer Scoria"));
  EXPECT_EQ(read_file(cached), whole);
  std::filesystem::remove_all(cached.parent_path());
}

TEST_F(Prepare, AYamlListOfMergesPrefersTheEarlierMapping) {
  const auto values =
      read_flat_yaml(file("a.yaml", "a: &a {x: 1, z: 1}\nb: &b {x: 2, y: 2}\nc: {z: 3, <<: [*a, *b]}\n"));
  EXPECT_EQ(values.at("c.x").text, "1");
  EXPECT_EQ(values.at("c.y").text, "2");
  EXPECT_EQ(values.at("c.z").text, "3");
  EXPECT_THAT(error_of([&] { read_flat_yaml(file("b.yaml", "<<: [1]\n")); }), HasSubstr("merges only mappings"));
}

TEST_F(Prepare, TheStarterCorpusIsRealTextWithItsLicence) {
  const Corpus corpus(starter_corpus());
  EXPECT_GT(corpus.train().bytes(), 2'000'000);
  EXPECT_EQ(corpus.tokenizer().vocab_size(), 8192);
  EXPECT_THAT(read_file(starter_text().parent_path() / "LICENSE.rst"), HasSubstr("Kitware"));
}

TEST_F(Prepare, ParquetFromOtherWritersIsRead) {
  const auto data = test_data("");
  if (!data) GTEST_SKIP() << "SCORIA_TEST_DATA is not set";
  EXPECT_THAT(documents_in(*data / "parquet/datapage_v2.snappy.parquet", {.text_column = "a"}),
              ElementsAre("abc", "abc", "abc", "abc"));
  EXPECT_EQ(documents_in(*data / "parquet/delta_byte_array.parquet", {.text_column = "c_customer_id"}).size(), 1000);
  EXPECT_EQ(documents_in(*data / "parquet/rle-dict-snappy-checksum.parquet", {.text_column = "binary_field"}).size(),
            1000);
  EXPECT_EQ(documents_in(*data / "books/shard_06542.parquet").size(), 1471);
}

// The packing rule as it is specified, on a plain list.
std::vector<int32_t> packed_by_the_rule(const CorpusSplit& split, int64_t length, int rows) {
  std::vector<int64_t> pool;
  std::vector<int32_t> all;
  for (int64_t next = 0; std::ssize(all) < rows * length;) {
    while (pool.size() < 1000) {
      for (const int64_t end = split.chunk_end(next); next < end; ++next) pool.push_back(next);
      next %= split.documents();
    }
    const int64_t room = length - std::ssize(all) % length;
    const auto chosen = std::ranges::min_element(pool, {}, [&](int64_t document) {
      return split.document_length(document) <= room ? -split.document_length(document)
                                                     : split.document_length(document);
    });
    std::vector<int32_t> ids(std::min(room, split.document_length(*chosen)));
    split.read(*chosen, ids);
    all.insert(all.end(), ids.begin(), ids.end());
    pool.erase(chosen);
  }
  return all;
}

TEST_F(Prepare, PackingFollowsTheRuleAndResumesAnywhere) {
  const Corpus corpus = prepare(file("a.jsonl", json_lines(some_documents(1500))));
  constexpr int kLength = 300, kRows = 400;
  const std::vector<int32_t> expected = packed_by_the_rule(corpus.train(), kLength + 1, kRows);
  std::string position = Packer(corpus.train(), kLength).position();
  std::vector<int64_t> epochs;
  for (auto row = expected.begin(); row != expected.end(); row += kLength + 1) {
    Packer packer(corpus.train(), kLength);
    packer.restore(position);
    std::vector<int32_t> inputs(kLength), targets(kLength);
    packer.next_batch(inputs, targets);
    ASSERT_TRUE(std::equal(inputs.begin(), inputs.end(), row) && std::equal(targets.begin(), targets.end(), row + 1));
    position = packer.position();
    epochs.push_back(packer.epoch());
  }
  EXPECT_EQ(epochs.front(), 1);
  EXPECT_EQ(epochs.back(), 2);
  for (const char* damaged : {"-1", "5 -1", "5 5"})
    EXPECT_THAT(error_of([&] { Packer(corpus.train(), kLength).restore(damaged); }), HasSubstr("damaged")) << damaged;
}

TEST_F(Prepare, TheHalvesOfASplitShareNoDocumentAndRepeatNoneEarly) {
  std::vector<std::string> documents(300);
  for (int number = 0; number < 300; ++number) documents[number] = fmt::format("{0} and {0} and {0} and {0}", number);
  const Corpus corpus = prepare(file("a.jsonl", json_lines(documents)));
  const CorpusSplit& split = corpus.train();
  // A row is shorter than any document, so it holds the start of one.
  constexpr int kLength = 4;
  const auto rows_of = [&](Part part, int64_t count) {
    Packer packer(split, kLength, part);
    std::multiset<std::vector<int32_t>> rows;
    for (std::vector<int32_t> inputs(kLength), targets(kLength); std::ssize(rows) < count; rows.insert(inputs))
      packer.next_batch(inputs, targets);
    return rows;
  };
  const auto starts_of = [&](int64_t first, int64_t end) {
    std::multiset<std::vector<int32_t>> starts;
    for (std::vector<int32_t> ids(kLength); first < end; starts.insert(ids)) split.read(first++, ids);
    return starts;
  };
  const int64_t half = split.documents() / 2;
  EXPECT_EQ(rows_of(Part::first_half, half), starts_of(0, half));
  EXPECT_EQ(rows_of(Part::second_half, split.documents() - half), starts_of(half, split.documents()));
}

}  // namespace
}  // namespace scoria
