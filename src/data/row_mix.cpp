#include "data/row_mix.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "base/hash.h"

namespace scoria::inline data {

// A Feistel network permutes the numbers below a power of four. One that lands at `count` or above goes through it
// again, which leaves a permutation of those below (Black and Rogaway, 2002).
int64_t shuffled(int64_t number, int64_t count, const std::string& key) {
  constexpr int kRounds = 4;
  const int half = (std::bit_width(static_cast<uint64_t>(count - 1)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  auto x = static_cast<uint64_t>(number);
  do {
    for (int round = 0; round < kRounds; ++round)
      x = (x & mask) << half | (((x >> half) ^ hash64(fmt::format("{} {} {}", key, round, x & mask))) & mask);
  } while (std::cmp_greater_equal(x, count));
  return static_cast<int64_t>(x);
}

// Of the first n rows, a source has floor(n w), where w is its share beside the later sources. Those divide the rest
// among themselves in the same way, so every stretch of rows is near the weights.
void RowMix::read(int64_t position, std::span<int32_t> row) const {
  if (sources_.size() == 1 && !seed_) return first().read(position, row);
  const int64_t length = std::ssize(row);
  int64_t number = position / length;
  size_t source = 0;
  for (; source + 1 < sources_.size(); ++source) {
    double rest = 0;
    for (const Source& later : std::span(sources_).subspan(source)) rest += later.weight;
    const auto own_among = [&](int64_t rows) {
      return static_cast<int64_t>(static_cast<double>(rows) * sources_[source].weight / rest);
    };
    const int64_t before = own_among(number);
    const bool is_own = own_among(number + 1) > before;
    number = is_own ? before : number - before;
    if (is_own) break;
  }
  const TokenStream& stream = sources_[source].stream;
  const int64_t rows = (stream.tokens() + length - 1) / length;
  if (seed_) number = shuffled(number % rows, rows, fmt::format("{} {} {}", *seed_, source, number / rows));
  stream.read(number * length, row);
}

}  // namespace scoria::inline data
