#include "data/tokenizer.h"

#include <queue>

#include "base/console.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/text.h"
#include "data/row_text.h"
#include "data/tokenizer_files.h"
#include "data/unicode.h"

namespace scoria::inline data {
namespace {

constexpr size_t kMostKnownPieces = 1 << 17;
constexpr size_t kLongestKnownPiece = 64;

bool is_ranks(const TokenizerSource& source) { return source.kind == TokenizerSource::Kind::ranks; }

int32_t unknown_word(const Vocabulary& vocabulary, std::string_view piece) {
  // The library would make one token of it all, and so of every document.
  if (trimmed(piece).find_first_of(" \t\n") != std::string_view::npos) {
    refuse(
        "the tokenizer is a list of words with no pre-tokenizer, so a text of several words would be one unknown "
        "token\nPut its merges.txt beside it, or use a tokenizer.json.");
  }
  if (vocabulary.unknown_word == kNoToken)
    refuse("the tokenizer has neither its unknown token nor the word {}", quoted_excerpt(piece));
  return vocabulary.unknown_word.value_or(kNoToken);
}

}  // namespace

Tokenizer::Tokenizer(TokenizerSource source)
    : source_(std::make_shared<TokenizerSource>(std::move(source))),
      vocabulary_(std::make_shared<Vocabulary>(is_ranks(*source_) ? vocabulary_from_ranks(*source_)
                                                                  : vocabulary_from_huggingface(*source_))) {}

Tokenizer Tokenizer::load(const Path& place, const std::string& pattern, const std::string& bos_token) {
  const Path file = tokenizer_file_in(place);
  if (std::error_code error; file.empty())
    refuse("{}: {}", place.string(),
           std::filesystem::is_directory(place, error)
               ? "there is no tokenizer.json, vocab.json or tokenizer.model here"
               : "there is no such file or folder");
  TokenizerSource source = read_tokenizer(file);
  source.pattern = pattern;
  source.bos_token = bos_token;
  if (!is_ranks(source) && !pattern.empty())
    refuse("{}: a tokenizer.json has its own pattern; leave out --pattern", file.string());
  try {
    return Tokenizer(std::move(source));
  } catch (const Error& error) {
    refuse("{}: {}", file.string(), error.what());
  }
}

std::string Tokenizer::stored() const {
  SortedJson json{{"kind", is_ranks(*source_) ? "ranks" : "huggingface"},
                  {"text", source_->text},
                  {"pattern", source_->pattern},
                  {"bos_token", source_->bos_token}};
  // Left out where they say nothing, since digests of this text are stored.
  if (source_->is_llama3) json["llama3"] = true;
  if (!source_->companions.empty()) json["companions"] = source_->companions;
  if (source_->bos_id != kNoToken) json["bos_id"] = source_->bos_id;
  if (source_->eos_id != kNoToken) json["eos_id"] = source_->eos_id;
  return json.dump();
}

Tokenizer Tokenizer::from_stored(const std::string& text) try {
  const SortedJson json = parse_sorted_json(text);
  return Tokenizer({json.at("kind") == "ranks" ? TokenizerSource::Kind::ranks : TokenizerSource::Kind::huggingface,
                    json.at("text"), json.at("pattern"), json.at("bos_token"), json.value("llama3", false),
                    json.value("companions", std::map<std::string, std::string>()), json.value("bos_id", kNoToken),
                    json.value("eos_id", kNoToken)});
} catch (const Json::exception&) {
  refuse("the stored tokenizer is damaged");
}

std::vector<Path> Tokenizer::export_to(const Path& folder) const {
  std::vector<Path> files{folder / "tokenizer.json"};
  write_file(files[0], is_ranks(*source_) ? ranks_as_huggingface(*source_) : source_->text);
  if (is_ranks(*source_)) write_file(files.emplace_back(folder / "tokenizer.tiktoken"), source_->text);
  // Only these names, since a stranger's checkpoint may hold any.
  for (const char* name : kTokenizerCompanions) {
    if (source_->companions.contains(name)) write_file(files.emplace_back(folder / name), source_->companions.at(name));
  }
  return files;
}

std::string Tokenizer::digest() const { return scoria::digest(stored()); }

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  if (!is_utf8(text)) refuse("the text is not valid UTF-8");
  std::vector<int32_t> ids;
  Encoder(*this).append(text, ids);
  return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  std::string bytes;
  for (const int32_t id : ids) bytes += vocabulary_->tokens.at(id);
  return bytes;
}

std::vector<int32_t> Tokenizer::byte_lengths(ByteCounting counting) const {
  std::vector<int32_t> lengths;
  for (const std::string& token : vocabulary_->tokens) {
    lengths.push_back(static_cast<int32_t>(counting == ByteCounting::exact ? token.size() : repair_utf8(token).size()));
  }
  return lengths;
}

void Encoder::append(std::string_view text, std::vector<int32_t>& ids) {
  const Vocabulary& vocabulary = tokenizer_.vocabulary();
  vocabulary.split(text, [&](std::string_view piece, int32_t added_token) {
    if (added_token != kNoToken) return ids.push_back(added_token);
    if (const auto whole = vocabulary.whole_pieces.find(piece); whole != vocabulary.whole_pieces.end())
      return ids.push_back(whole->second);
    if (vocabulary.unknown_word) return ids.push_back(unknown_word(vocabulary, piece));
    if (const auto known = known_.find(piece); known != known_.end()) {
      ids.insert(ids.end(), known->second.begin(), known->second.end());
      return;
    }
    std::vector<int32_t> merged = merge(piece);
    ids.insert(ids.end(), merged.begin(), merged.end());
    if (known_.size() == kMostKnownPieces) known_.clear();
    if (piece.size() <= kLongestKnownPiece) known_.emplace(piece, std::move(merged));
  });
}

std::vector<int32_t> Encoder::first_tokens(std::string_view piece) {
  const Vocabulary& vocabulary = tokenizer_.vocabulary();
  std::vector<int32_t> ids;
  while (!piece.empty()) {
    const std::string_view unit = piece.substr(0, vocabulary.characters.empty() ? 1 : character_length(piece));
    piece.remove_prefix(unit.size());
    if (const auto known = vocabulary.characters.find(unit); known != vocabulary.characters.end()) {
      ids.push_back(known->second);
      continue;
    }
    for (const char byte : unit) {
      ids.push_back(vocabulary.byte_tokens[static_cast<unsigned char>(byte)]);
      if (ids.back() == kNoToken && !std::exchange(has_warned_, true))
        warn("the tokenizer has no token for the byte {:#04x}, and drops it", static_cast<unsigned char>(byte));
    }
  }
  std::erase(ids, kNoToken);
  return ids;
}

// A linked list and a heap, so that one very long piece takes n log n.
std::vector<int32_t> Encoder::merge(std::string_view piece) {
  const Vocabulary& vocabulary = tokenizer_.vocabulary();
  std::vector<int32_t> ids = first_tokens(piece);
  const auto count = std::ssize(ids);
  std::vector<int64_t> next(count), previous(count);
  const auto merge_at = [&](int64_t left) -> const Merge* {
    if (left < 0 || ids[left] == kNoToken || next[left] == count) return nullptr;
    const auto found = vocabulary.merges.find(pair_key(ids[left], ids[next[left]]));
    return found == vocabulary.merges.end() ? nullptr : &found->second;
  };
  std::priority_queue<std::pair<int32_t, int64_t>, std::vector<std::pair<int32_t, int64_t>>, std::greater<>> queue;
  const auto offer = [&](int64_t left) {
    if (const Merge* merge = merge_at(left)) queue.emplace(merge->priority, left);
  };
  for (int64_t i = 0; i < count; ++i) {
    next[i] = i + 1;
    previous[i] = i - 1;
    offer(i);
  }
  while (!queue.empty()) {
    const auto [priority, left] = queue.top();
    queue.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->priority != priority) continue;
    ids[left] = merge->token;
    ids[next[left]] = kNoToken;
    next[left] = next[next[left]];
    if (next[left] < count) previous[next[left]] = left;
    offer(previous[left]);
    offer(left);
  }
  std::erase(ids, kNoToken);
  return ids;
}

}  // namespace scoria::inline data
