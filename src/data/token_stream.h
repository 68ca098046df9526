#pragma once

#include "data/corpus.h"

namespace scoria {

// A split's documents in a row, over and over. Any place can be read at once, so ranks need share only one number.
class TokenStream {
 public:
  // Each document is followed by `eos`, unless that is kNoToken. The split must outlive the stream.
  TokenStream(const Split& split, int32_t eos) : split_(&split), eos_(eos) {}

  // Of one pass.
  int64_t tokens() const { return split_->tokens() + ends_before(split_->documents()); }
  void read(int64_t position, std::span<int32_t> ids) const;

 private:
  int64_t ends_before(int64_t document) const { return eos_ == kNoToken ? 0 : document; }
  int64_t start_of(int64_t document) const { return split_->tokens_before(document) + ends_before(document); }

  const Split* split_;
  int32_t eos_;
};

}  // namespace scoria
