// Text, tokenizers, corpora, rows, tables and weights.
#include <cstring>

#include "base/hash.h"
#include "data/corpus.h"
#include "data/documents.h"
#include "data/records.h"
#include "data/row_text.h"
#include "data/table_file.h"
#include "data/text_reader.h"
#include "data/unicode.h"
#include "data/word_rows.h"
#include "fuzz/readers.h"
#include "interop/paddlerec/commands.h"
#include "report/escape.h"
#include "tasks/text/run_folder.h"

namespace scoria::fuzz {
namespace {

using namespace std::string_literals;

constexpr const char* kLog =
    "when,user,item,tags,w,stars,y\n2026-03-01,a,i1,x|y,1,4.5,1\n2026-03-02 "
    "10:00,b,i2,y|z,2,1,0\n2026-03-03,a,i2,x,1,3,1\n"
    "2026-03-04,b,i1,z|x,0.5,2,1\n2026-03-05,a,i1,y,1,5,0\n2026-03-06,b,i2,x|y,1,2.5,1\n";

void read_all_documents(const Path& file) {
  read_documents(file, {.document_bytes = 16}, [](const Chunk& chunk) {
    for (const std::string& text : chunk) ensure(!text.empty() && is_utf8(text), "a document is not text");
    return true;
  });
}

void use_tokenizer(const Path& file) {
  const Tokenizer tokenizer = Tokenizer::load(file);
  for (const int32_t id : tokenizer.encode("The café's 12 crows,  <s> ab\n"))
    ensure(id >= 0 && id < tokenizer.vocab_size(), "an id is out of range");
}

std::string ranks_of_bytes() {
  std::vector<std::string> tokens;
  tokens.reserve(258);
  for (int byte = 0; byte < 256; ++byte) tokens.emplace_back(1, static_cast<char>(byte));
  tokens.insert(tokens.end(), {"ab", " ab"});
  return ranks_text(tokens);
}

// By the layout of docs/formats.md. Otherwise no change would get past the checksums.
void mend_checksums(std::string& bytes) {
  constexpr size_t kHeader = 40;
  if (bytes.size() < kHeader) return;
  uint32_t token_bytes = 0;
  uint64_t table = 0, chunks = 0;
  std::memcpy(&token_bytes, &bytes[12], 4);
  std::memcpy(&table, &bytes[16], 8);
  std::memcpy(&chunks, &bytes[24], 8);
  if (table < kHeader || table > bytes.size()) return;
  for (uint64_t at = table; chunks > 0 && at + sizeof(ChunkEntry) <= bytes.size(); at += sizeof(ChunkEntry), --chunks) {
    ChunkEntry entry{};
    std::memcpy(&entry, &bytes[at], sizeof entry);
    if (entry.offset > bytes.size()) continue;
    entry.checksum = hash64(bytes.substr(entry.offset, 4 * entry.documents + uint64_t{entry.tokens} * token_bytes));
    std::memcpy(&bytes[at], &entry, sizeof entry);
  }
  const uint64_t checksum = hash64(bytes.substr(0, 32)) ^ hash64(bytes.substr(table));
  std::memcpy(&bytes[32], &checksum, 8);
}

void read_corpus(const Path& file) {
  std::string bytes = read_file(file);
  mend_checksums(bytes);
  write_file(file, bytes, false);
  const Corpus corpus(file.parent_path());
  for (const CorpusSplit* split : {&corpus.train(), &corpus.validation()}) {
    for (int64_t document = 0; document < split->documents(); ++document) {
      std::vector<int32_t> ids(split->document_length(document));
      split->read(document, ids);
      corpus.tokenizer().decode(ids);
    }
  }
}

void drain(BatchSource& source, const RowShape& shape) {
  for (RowBatch batch; source.next(batch);) {
    ensure(std::ssize(batch.ids) == batch.count * shape.slots, "a row lacks ids");
    for (const int32_t id : batch.ids) ensure(id >= -1 && id < shape.ids, "an id is out of range");
    for (const float value : batch.dense) ensure(std::isfinite(value), "a value is not finite");
  }
}

std::function<void(const Path&)> rows_of(const RowShape& shape) {
  return [shape](const Path& file) { drain(*stream_rows({shape, {file}, 3}), shape); };
}

RowShape history_shape() { return {.slots = 4, .ids = 50, .negatives = 2}; }

void read_words(const Path& rows, const Path& dictionary) {
  const RowShape shape{.slots = 3, .ids = 50, .negatives = 2, .window = 2};
  const RowOptions options{
      .shape = shape, .files = {rows}, .batch = 3, .word_counts = dictionary, .word_ids = dictionary};
  drain(*stream_word_pairs(options), shape);
  drain(*stream_analogies(options), shape);
}

void read_dictionary(const Path& file) {
  write_file(file.parent_path() / "rows", "1 2 3 4\n", false);
  read_words(file.parent_path() / "rows", file);
}

void convert_log(const Path& file) {
  paddlerec::convert({.files = {file},
                      .out = file.parent_path() / "out",
                      .labels = {"y", "stars"},
                      .time = "when",
                      .user = "user",
                      .weight = "w",
                      .histories = {"item"},
                      .history_length = 3});
}

void convert_after_events(const Path& file) {
  const Path folder = file.parent_path(), log = folder / "log.csv";
  write_file(log, kLog, false);
  convert_log(log);
  std::filesystem::copy_file(file, folder / "out/events.jsonl", std::filesystem::copy_options::overwrite_existing);
  paddlerec::convert({.files = {log}, .out = folder / "later", .like = folder / "out"});
}

std::string stored_events() {
  const TemporaryDirectory folder;
  write_file(folder / "log.csv", kLog, false);
  convert_log(folder / "log.csv");
  return read_file(folder / "out/events.jsonl");
}

void read_weights(const Path& file) {
  const StoredTensors tensors(file);
  for (const std::string& name : tensors.names()) bytes_of(tensors.source(name, DType::f32));
}

std::string safetensors_of(const std::string& header) {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header + std::string(24, '\1');
}

void escape_everywhere(const Path& file) {
  const std::string text = read_file(file);
  ensure(xml_text(text).find_first_of("<>\"") == std::string::npos, "markup is left in HTML");
  for (const auto escape : {printable, one_line, xml_text, markdown_text, markdown_block, cell_text})
    ensure(is_utf8(escape(text)), "escaped text is not UTF-8");
  ensure(file_name_for(text).find('/') == std::string::npos, "a file's name has a slash");
}

}  // namespace

std::vector<Reader> data_readers() {
  const std::string gzip = "\x1f\x8b\x08\0\0\0\0\0\0\x03\x4b\xe4\x02\0\x07\xa1\xea\xdd\x02\0\0\0"s;
  const std::vector parquet{project_file("tests/fuzz/rows.parquet"), project_file("tests/fuzz/chat.parquet")};
  std::string criteo = "1";
  for (int cell = 0; cell < 39; ++cell) criteo += cell < 13 ? "\t5" : "\t68fd1e64";
  return {
      {"text", "text.txt",
       with_published({"\xef\xbb\xbfOne caf\xc3\xa9, and a longer line.\r\n\r\nTwo\n",
                       "\xff\xfeO\0n\0\x3d\xd8\0\xde\n\0"s, "caf\xe9\r", gzip},
                      "text", ".txt"),
       read_all_documents},
      {"json-lines",
       "text.jsonl",
       {R"({"text": "One \u00e9", "n": [1, {}]})"
        "\n\"Two\"\n{\"text\": null}\n"},
       read_all_documents},
      {"parquet-text", "text.parquet", parquet, read_all_documents},
      {"parquet-records", "rows.parquet", parquet,
       [](const Path& file) { for_each_record(file, [](const Json&) { return true; }); }},
      {"parquet-table", "rows.parquet", parquet,
       [](const Path& file) { open_table(file, "y")->for_each_row([](auto, int64_t) {}); }},
      {"json-array", "text.json", {R"([{"text": "One \ud83d,]", "n": [NaN, {}]}, "Two"])"}, read_all_documents},
      {"escapes", "text", {"<a href=\"x\">=1\t`|\n\x1b[1m\xc3\xa9\xff"}, escape_everywhere},
      {"tiktoken", "ranks", with_published({ranks_of_bytes()}, "torchtitan", ".model"), use_tokenizer},
      {"sentencepiece", "tokenizer.model", {project_file("tests/data/sentencepiece/tokenizer.model")}, use_tokenizer},
      {"tokenizer-json", "tokenizer.json",
       with_published({R"({"added_tokens": [{"id": 4, "content": "<s>", "special": true, "lstrip": true}],
"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Replace", "pattern": {"String": "x"}, "content": "y"}]},
"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true},
{"type": "Split", "pattern": {"Regex": "\\s+"}, "behavior": "Isolated", "invert": false}, {"type": "ByteLevel", "add_prefix_space": false}]},
"post_processor": {"single": [{"SpecialToken": {"id": "<s>"}}]},
"model": {"type": "BPE", "unk_token": "?", "vocab": {"a": 0, "b": 1, "ab": 2, "?": 3}, "merges": ["a b"]}})"},
                      "torchtitan", "/tokenizer.json"),
       use_tokenizer},
      {"corpus", "corpus.bin", {fixture_file("corpus/corpus.bin")}, read_corpus},
      {"slots",
       "rows",
       {"click:1 dense_feature:0.5 dense_feature:1e-3 1:7 2:49\n\nclick:0\t2:1 dense_feature:0 dense_feature:+2\r\n"},
       rows_of({2, 2, 50, {"click"}, true})},
      {"criteo", "rows", {criteo + "\n"}, rows_of({26, 13, 50, {"click"}})},
      {"numbers", "rows", {"0,1,0.5,-2\n1,1,3e2,4\n"}, rows_of({0, 2, 0, {"a", "b"}})},
      {"own-lines", "rows", with_published({"1 2 3;4;1\n5;6;0\n"}, "paddlerec/models/rank/din", ".txt"),
       rows_of({.slots = 4,
                .ids = 50,
                .labels = {"click"},
                .fields = {{"history", 50, 3, 1}, {"target", 50}},
                .line = "history;target;click"})},
      {"own-slots",
       "rows",
       {"7,1,0.5,2,a:3,a:4,b:5,sample_weight:2,group_id:x\n"},
       rows_of({.slots = 3,
                .dense = 2,
                .ids = 50,
                .labels = {"click"},
                .fields = {{"a", 50, 2}, {"b", 50}},
                .line = "skip,click,dense_feature,slots"})},
      {"words", "rows", {"1 2 3 4\n5 6 7 49\n"}, [](const Path& file) { read_words(file, {}); }},
      {"dictionary", "words", {"1 1\n2 2\n3 3\n4 4\n"}, read_dictionary},
      {"log", "log.csv", {kLog}, convert_log},
      {"stored-events", "events.jsonl", {stored_events()}, convert_after_events},
      {"histories",
       "rows",
       {"user_id:1 hist_item:5 hist_item:9 eval_item:7\n"},
       [](const Path& file) { drain(*stream_histories({history_shape(), {file}, 3}), history_shape()); }},
      {"interactions", "rows",
       with_published({"u,1,1\nu,2,2\nu,3,3.5\nu,4,4\nu,5,0\n"}, "paddlerec/models/recall/mind/data/train", ".txt"),
       [](const Path& file) { drain(*Interactions({history_shape(), {file}, 3}).sample(1, 2), history_shape()); }},
      {"table",
       "table.csv",
       {"shop,price,y\na,1.5,1\nb,\"1,200.5\",0\na,NA,0\nb,3,1\n\"c\"\"\",4,1\na,5,0\n",
        "Title\nY;x;id\n1;1,5;007\n0;2,5;008\n1;;007\n0;1;009\n1;2;008\n"},
       [](const Path& file) {
         paddlerec::convert({.files = {file}, .out = file.parent_path() / "out", .labels = {"y"}});
       }},
      {"safetensors",
       "model.safetensors",
       {safetensors_of(
            R"({"a":{"dtype":"F32","shape":[2,2],"data_offsets":[0,16]},"b":{"dtype":"F64","shape":[],"data_offsets":[16,24]}})"),
        safetensors_of(
            R"({"__metadata__":{"scoria.parts":"{\"a\":{\"whole\":[2,3],\"start\":[0,0]}}"},"a":{"dtype":"BF16","shape":[2,3],"data_offsets":[0,12]}})")},
       read_weights},
      {"checkpoint",
       "record",
       {SafetensorsFile(Path(SCORIA_SOURCE_DIR) / "tests/formats/1/run/checkpoint.safetensors")
            .metadata()
            .at("scoria.run")},
       [](const Path& file) {
         write_safetensors(text::checkpoint_file(file.parent_path()), {},
                           {{"scoria.format", "1"}, {"scoria.run", read_file(file)}});
         Tokenizer::from_stored(text::RunCheckpoint(file.parent_path()).record.tokenizer);
       }}};
}

}  // namespace scoria::fuzz
