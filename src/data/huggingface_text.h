#pragma once

// What a tokenizer.json does to text before any merging.

#include <nlohmann/json_fwd.hpp>

#include "data/vocabulary.h"

namespace scoria::inline data {

struct AddedToken {
  std::string content;
  int32_t id;
  bool single_word, strips_left, strips_right, is_normalized;
};

// How SentencePiece spells a space.
constexpr std::string_view kMetaspace = "\u2581";

bool has_byte_level_alphabet(const nlohmann::json& file);

// Finds the added tokens, normalizes the text between them, and cuts it into pieces.
std::function<void(std::string_view, const PieceSink&)> make_splitter(const nlohmann::json& file,
                                                                      const std::vector<AddedToken>& added);

}  // namespace scoria::inline data
