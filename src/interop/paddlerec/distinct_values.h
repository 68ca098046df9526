#pragma once

// Counts a column's different values in fixed memory, by keeping the least of their hashes (Bar-Yossef et al., 2002).
// Hashes are uniform, so if the k-th least is the share s of their range, there are about k / s values.

#include <cstdint>
#include <string_view>
#include <vector>

namespace scoria::paddlerec {

class DistinctValues {
 public:
  void add(std::string_view value);

  // Exact up to kKept. Beyond, the estimate less six of its deviations.
  double at_least() const;
  // Exact up to kKept values. Beyond, it may miss that fewer than one in 500 of them come again, far apart.
  bool has_repeats() const { return has_repeats_; }

 private:
  static constexpr size_t kKept = 4096;

  std::vector<uint64_t> least_;   // In order.
  std::vector<uint64_t> recent_;  // By their lowest bits, to catch a common value that is not among the least.
  bool has_repeats_ = false;
};

}  // namespace scoria::paddlerec
