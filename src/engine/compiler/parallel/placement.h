#pragma once

// How a tensor lies across one group of ranks, and the exchanges that change that.

#include "engine/compiler/parallel/rank_rewriter.h"
#include "engine/compiler/split.h"

namespace scoria::inline compiler {

struct Placement {
  enum class Kind : uint8_t {
    replicated,
    sharded,  // The members share out the `units` of the dimension that `split` names.
    partial,  // The tensor is the sum of what the members hold.
  };
  Kind kind = Kind::replicated;
  Split split;
  int64_t units = 1;

  bool is_replicated() const { return kind == Kind::replicated; }
  bool is_sharded() const { return kind == Kind::sharded; }
  bool is_partial() const { return kind == Kind::partial; }
  bool operator==(const Placement&) const = default;
};

constexpr Placement kPartial{Placement::Kind::partial};

// One member's view of a group.
struct Membership {
  RankGroup group;
  int member = 0;
  // Each member has two of twice as many units, one from each end, which evens out causal attention's work.
  bool is_zigzag = false;

  // Replicated if the axis is shorter than the group.
  Placement along(const Dims& shape, int axis) const;
  // Ranges of units, in the order that the member holds them.
  std::vector<std::pair<int64_t, int64_t>> ranges(int64_t units, int of_member) const;
  Dims local_shape(Dims whole, const Placement& placement) const;
  // Of a part that is one range: its first index along the axis.
  int64_t start(const Placement& placement) const;
};

// `x` is this member's part, placed as `from`, of a tensor with the shape `whole`.
NodeId redistribute(RankRewriter& out, const Membership& members, NodeId x, const Dims& whole, const Placement& from,
                    const Placement& to);

}  // namespace scoria::inline compiler
