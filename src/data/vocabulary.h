#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace scoria::inline data {

struct TextHash {
  using is_transparent = void;
  size_t operator()(std::string_view text) const { return std::hash<std::string_view>()(text); }
};
// Looked up by string_view.
template <class T>
using TextMap = std::unordered_map<std::string, T, TextHash, std::equal_to<>>;

constexpr int32_t kNoToken = -1;
constexpr uint64_t pair_key(int32_t left, int32_t right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

struct Merge {
  int32_t priority;  // The lowest goes first.
  int32_t token;
};

// Takes a piece of text, or an added token that was found in it.
using PieceSink = std::function<void(std::string_view piece, int32_t added_token)>;

// A tokenizer's contents, whichever kind of file they came from.
struct Vocabulary {
  std::vector<std::string> tokens;  // The bytes of each id. Empty for special and unused ones.
  // A corpus needs a token before each document, so a tokenizer that has only an EOS has that as its BOS too.
  int32_t bos = kNoToken;
  int32_t eos = kNoToken;          // None if its files name one token as both.
  bool names_its_framing = false;  // Its files, or its kind, say which those two are.
  bool begins_prompts = true;      // Whether BOS goes before a prompt.
  std::map<int32_t, std::string> special_names;
  std::array<int32_t, 256> byte_tokens{};
  TextMap<int32_t> characters;  // With byte fallback, merging starts from these, and from bytes only for the rest.
  std::unordered_map<uint64_t, Merge> merges;
  TextMap<int32_t> whole_pieces;  // These become their token without any merging.
  // Of a list of words, which merges nothing: what any other piece becomes, or kNoToken.
  std::optional<int32_t> unknown_word;
  std::function<void(std::string_view text, const PieceSink&)> split;
};

// What a vocabulary is built from, and what is stored.
struct TokenizerSource {
  enum class Kind : uint8_t { ranks, huggingface } kind = Kind::ranks;
  std::string text;                               // tiktoken's lines of base64 and rank, or a tokenizer.json.
  std::string pattern;                            // For ranks. Empty: the usual one for their number.
  std::string bos_token;                          // Empty: the usual one.
  bool is_llama3 = false;                         // For ranks: they have Llama 3's pattern and special tokens.
  std::map<std::string, std::string> companions;  // The texts of kTokenizerCompanions, by name.
  int32_t bos_id = kNoToken, eos_id = kNoToken;   // From the model's config.json.

  // Unused ids take memory too, so a short text may not leave many.
  int64_t most_ids() const { return std::clamp<int64_t>(std::ssize(text), 1 << 18, 1 << 24); }
};

constexpr std::array kUsualEndTokens{"<|end_of_text|>", "</s>", "<|eos|>"};
constexpr int kReservedTokens = 4;
constexpr std::string_view kTrainedPattern =
    R"('(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,2}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+)";

Vocabulary vocabulary_from_ranks(const TokenizerSource& source);
Vocabulary vocabulary_from_huggingface(const TokenizerSource& source);

std::string ranks_text(const std::vector<std::string>& tokens);
// A tokenizer.json that gives the same ids.
std::string ranks_as_huggingface(const TokenizerSource& source);
// Bytes in the alphabet of Hugging Face's byte-level tokenizers.
std::string byte_level_text(std::string_view bytes);

}  // namespace scoria::inline data
