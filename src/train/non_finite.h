#pragma once

#include <cmath>
#include <span>

#include "engine/graph/graph.h"
#include "train/safetensors.h"

namespace scoria::inline train {

bool holds_nan(const TensorSource& tensor);

// A function that also gives the least and the largest of each float that it computes, as one more output.
class CheckedFunction {
 public:
  static constexpr const char* kOutput = "ranges";

  // The program must outlive it.
  CheckedFunction(const Program& program, const std::string& name);

  const Function& function() const { return checked_; }
  // From that output: where the loss, a gradient or a weight stopped being finite. Empty if none did, or if that was on
  // another rank.
  std::string explain(std::span<const float> ranges) const;

 private:
  struct Range {
    float least = 0, most = 0;

    bool has_nan() const { return std::isnan(most); }
    bool is_finite() const { return std::isfinite(least) && std::isfinite(most); }
  };

  Range range_of(NodeId id, std::span<const float> ranges) const;
  std::string describe(NodeId id, const char* made, std::span<const float> ranges) const;

  const Program& program_;
  Function plain_, checked_;
  std::map<NodeId, size_t> places_;  // In the output.
};

}  // namespace scoria::inline train
