#pragma once

#include "data/corpus.h"

namespace scoria::inline data {

// The tokens before and after each document. Either may be kNoToken.
struct Framing {
  int32_t bos = kNoToken, eos = kNoToken;

  bool operator==(const Framing&) const = default;
};

Framing framing_of(const Tokenizer& tokenizer);

// A split's documents in a row, over and over. Any place can be read at once, so ranks need share only one number.
class TokenStream {
 public:
  // The framing takes the place of the corpus's own BOS, and has at least one token. The split must outlive the stream.
  TokenStream(const CorpusSplit& split, Framing framing) : split_(&split), framing_(framing) {}

  // Of one pass.
  int64_t tokens() const { return split_->tokens() + added_before(split_->documents()); }
  void read(int64_t position, std::span<int32_t> ids) const;

 private:
  int64_t added_before(int64_t document) const {
    return framing_.bos == kNoToken || framing_.eos == kNoToken ? 0 : document;
  }
  int64_t start_of(int64_t document) const { return split_->tokens_before(document) + added_before(document); }

  const CorpusSplit* split_;
  Framing framing_;
};

}  // namespace scoria::inline data
