#include "interop/paddlerec/distinct_values.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/hash.h"

namespace scoria::paddlerec {

void DistinctValues::add(std::string_view value) {
  const uint64_t hash = hash64(value);
  if (least_.size() == kKept) {
    recent_.resize(kKept);
    has_repeats_ |= std::exchange(recent_[hash % kKept], hash) == hash;
    if (hash > least_.back()) return;
  }
  const auto place = std::ranges::lower_bound(least_, hash);
  if (place != least_.end() && *place == hash) {
    has_repeats_ = true;
    return;
  }
  least_.insert(place, hash);
  if (least_.size() > kKept) least_.pop_back();
}

double DistinctValues::at_least() const {
  const auto kept = static_cast<double>(least_.size());
  if (least_.size() < kKept) return kept;
  return (1 - 6 / std::sqrt(kept)) * kept / (static_cast<double>(least_.back()) * 0x1p-64);
}

}  // namespace scoria::paddlerec
