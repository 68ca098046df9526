#pragma once

#include <optional>

#include "data/token_stream.h"

namespace scoria::inline data {

// Where `number` goes in the order of `count` things that the key decides.
int64_t shuffled(int64_t number, int64_t count, const std::string& key);

// Rows from several streams, each taken in order or shuffled. Any row can be found from its number alone, so that ranks
// share nothing but that, and a run resumes under any layout.
class RowMix {
 public:
  struct Source {
    TokenStream stream;
    double weight = 1;  // Positive.
  };
  // With a seed, each pass over a stream has an order of its own.
  explicit RowMix(std::vector<Source> sources, std::optional<uint64_t> seed = {})
      : sources_(std::move(sources)), seed_(seed) {}

  const TokenStream& first() const { return sources_[0].stream; }
  // The row that follows `position` tokens of the mix.
  void read(int64_t position, std::span<int32_t> row) const;

 private:
  std::vector<Source> sources_;
  std::optional<uint64_t> seed_;
};

}  // namespace scoria::inline data
