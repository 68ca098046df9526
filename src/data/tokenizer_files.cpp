#include "data/tokenizer_files.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/module.h"
#include "base/text.h"
#include "data/sentencepiece/sentencepiece.h"
#include "data/text_reader.h"

namespace scoria::inline data {
namespace {

constexpr int64_t kLlama3Ranks = 128000, kLlama4Ranks = 200000;

bool is_file(const Path& path) {
  std::error_code error;
  return std::filesystem::is_regular_file(path, error);
}

// Its protocol buffer begins with a piece, which begins with its text: two fields of number 1, each tagged 0x0a.
bool is_sentencepiece(const Path& file) {
  const MappedFile mapped(file);
  const std::string_view bytes = mapped.bytes();
  return bytes.size() > 2 && bytes[0] == '\n' && bytes[2] == '\n';
}

TokenizerSource read_sentencepiece(const Path& file) {
  const MappedFile mapped(file);
  if (std::cmp_greater(mapped.bytes().size(), kMostTokenizerBytes))
    refuse("{}: a tokenizer may have at most {}", file.string(), format_bytes(kMostTokenizerBytes));
  decltype(&scoria_read_sentencepiece) read = nullptr;
  Module(module_directory() / "sentencepiece.so").bind(read, "scoria_read_sentencepiece");
  SentencePieceRequest request{mapped.bytes()};
  read(request);
  if (!request.error.empty()) refuse("{}: {}", file.string(), request.error);
  return {.kind = TokenizerSource::Kind::huggingface,
          .text = std::move(request.tokenizer_json),
          .bos_id = request.bos_id,
          .eos_id = request.eos_id};
}

SortedJson listed_vocabulary(const Path& file) {
  if (file.extension() == ".json") return read_json(file, kMostTokenizerBytes);
  SortedJson ids = SortedJson::object();
  int64_t id = 0;
  for (const std::string& line : split(read_text(file, kMostTokenizerBytes), '\n')) {
    if (!trimmed(line).empty()) ids[std::string(trimmed(line))] = id;
    ++id;
  }
  return ids;
}

// These files do not say how text is split. As in torchtitan, it is GPT-2's way with merges, and not at all without.
std::string as_tokenizer_json(const Path& vocabulary) {
  const Path file = vocabulary.parent_path() / "merges.txt";
  if (!is_file(file)) {
    return SortedJson{
        {"version", "1.0"},
        {"added_tokens", SortedJson::array()},
        {"model", {{"type", "WordLevel"}, {"vocab", listed_vocabulary(vocabulary)}, {"unk_token", "[UNK]"}}}}
        .dump();
  }
  SortedJson merges = SortedJson::array();
  for (const std::string& line : split(read_text(file, kMostTokenizerBytes), '\n')) {
    if (!trimmed(line).empty() && !line.starts_with("#version")) merges.push_back(std::string(trimmed(line)));
  }
  const SortedJson byte_level{
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}, {"use_regex", true}};
  return SortedJson{{"version", "1.0"},
                    {"added_tokens", SortedJson::array()},
                    {"pre_tokenizer", byte_level},
                    {"decoder", byte_level},
                    {"model", {{"type", "BPE"}, {"vocab", listed_vocabulary(vocabulary)}, {"merges", merges}}}}
      .dump();
}

void read_companions(const Path& folder, TokenizerSource& source) {
  for (const char* name : kTokenizerCompanions) {
    const Path file = folder / name;
    if (!is_file(file)) continue;
    if (file.extension() == ".json" && !read_json(file).is_object()) refuse("{}: not a JSON object", file.string());
    source.companions[name] = read_text(file, kMostSettingsBytes, LineEnds::as_saved);
  }
  if (!is_file(folder / "config.json")) return;
  const SortedJson config = read_json(folder / "config.json");
  const auto id_at = [&](const char* key, int32_t otherwise) {
    const SortedJson given = config.contains(key) ? config[key] : SortedJson();
    const SortedJson id = given.is_array() && !given.empty() ? given[0] : given;
    return id.is_number_unsigned() && std::cmp_less(id.get<uint64_t>(), source.most_ids()) ? id.get<int32_t>()
                                                                                           : otherwise;
  };
  source.bos_id = id_at("bos_token_id", source.bos_id);
  source.eos_id = id_at("eos_token_id", source.eos_id);
}

}  // namespace

Path tokenizer_file_in(const Path& place) {
  if (is_file(place)) return place;
  for (const char* name : {"tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model", "original/tokenizer.model",
                           "tokenizer.tiktoken", "spiece.model", "sentencepiece.bpe.model"}) {
    if (is_file(place / name)) return place / name;
  }
  for (const char* name : {"tokenizer_config.json", "merges.txt", "tekken.json"}) {
    if (is_file(place / name))
      refuse("{}: it has a {}, but no vocabulary that can be read; put the model's tokenizer.json there",
             place.string(), name);
  }
  return {};
}

TokenizerSource read_lone_tokenizer(const Path& file) {
  if (file.extension() == ".model" && is_sentencepiece(file)) return read_sentencepiece(file);
  TokenizerSource source{.text = read_text(file, kMostTokenizerBytes)};
  const size_t first = source.text.find_first_not_of(" \t\n");
  if (first != std::string::npos && source.text[first] == '{') source.kind = TokenizerSource::Kind::huggingface;
  return source;
}

TokenizerSource read_tokenizer(const Path& file) {
  const bool is_listed = file.filename() == "vocab.json" || file.filename() == "vocab.txt";
  TokenizerSource source = is_listed ? TokenizerSource{TokenizerSource::Kind::huggingface, as_tokenizer_json(file)}
                                     : read_lone_tokenizer(file);
  if (source.kind == TokenizerSource::Kind::huggingface) {
    if (is_listed || file.stem() == "tokenizer") read_companions(file.parent_path(), source);
    return source;
  }
  const int64_t ranks = 1 + std::ranges::count(trimmed(source.text), '\n');
  if (ranks == kLlama4Ranks && file.extension() == ".model")
    refuse("{}: Llama 4's ranks do not say how text is split; use the model's tokenizer.json", file.string());
  // Meta's begin with "!", and a trained vocabulary with the byte 0.
  source.is_llama3 = file.extension() == ".model" || (ranks == kLlama3Ranks && source.text.starts_with("IQ== 0"));
  return source;
}

}  // namespace scoria::inline data
