#pragma once

// The interface of the module sentencepiece.so, which reads that library's model files.

#include <string>
#include <string_view>

namespace scoria::inline data {

struct SentencePieceRequest {
  std::string_view model;

  // Results.
  std::string tokenizer_json;  // It gives the same ids.
  int bos_id = -1, eos_id = -1;
  std::string error;
};

extern "C" __attribute__((visibility("default"))) void scoria_read_sentencepiece(SentencePieceRequest& request);

}  // namespace scoria::inline data
