#pragma once

// The ways in which a tokenizer lies on disk.

#include "base/files.h"
#include "data/vocabulary.h"

namespace scoria::inline data {

// These lie beside a tokenizer.json, and travel with it unchanged.
constexpr std::array kTokenizerCompanions{"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                                          "chat_template.jinja", "chat_template.json"};

// `place` itself if it is a file, or else that folder's file of tokens. Empty if it has no trace of a tokenizer.
Path tokenizer_file_in(const Path& place);

// Of a tiktoken file, a tokenizer.json or a SentencePiece .model, without regard to its folder.
TokenizerSource read_lone_tokenizer(const Path& file);
// With all that its folder says of it.
TokenizerSource read_tokenizer(const Path& file);

}  // namespace scoria::inline data
