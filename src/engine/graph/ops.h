#pragma once

// The primitives, each with its attributes. An op's rules are in one file under ops/; see rules.h.

#include <array>
#include <string>
#include <variant>

#include "engine/graph/convolution_shape.h"
#include "engine/graph/types.h"

namespace scoria {

enum class ScalarOp : uint8_t;
enum class Marker : uint8_t { detach, assigned, transient };
enum class ReduceOp : uint8_t { sum, max };
enum class ScanKind : uint8_t { sum, max, linear };

// The ranks first, first + stride, and so on.
struct RankGroup {
  int first = 0, stride = 1, size = 1;

  int rank(int member) const { return first + member * stride; }
  int member(int of_rank) const { return (of_rank - first) / stride; }
  auto operator<=>(const RankGroup&) const = default;
};

enum class CollectiveKind : uint8_t {
  all_reduce,      // Sums. For this and the next, both operands may be the same memory.
  all_reduce_max,  // f32 or i32.
  all_gather,      // From each member's part to the whole.
  reduce_scatter,  // From a term of the whole to this member's part of the sum.
  shift,           // To the next member, and from the one before, in a ring.
  send,            // From member 0 to member 1 of two, whose stride may be negative. Both operands are the same.
  receive,
  // Two uneven all-to-alls. The members own equal runs of the experts, and the second input is i32 [members, experts]:
  // where each expert's rows end on each member.
  to_experts,    // From rows sorted by expert, to those of this member's experts: by expert, and then by sender.
  from_experts,  // The way back.
};

constexpr bool is_all_to_all(CollectiveKind kind) { return kind >= CollectiveKind::to_experts; }

// In place of an index into Program::state.
constexpr int kNoState = -1;

struct OpInfo {
  enum class Family : uint8_t {
    stored,       // It is in memory when the function starts.
    elementwise,  // An input is a scalar, or has the node's rank with each extent equal to the node's or 1.
    view,
    generated,  // Like those two, it becomes part of a generated kernel.
    library,    // A device supplies it.
  };
  const char* name;
  Family family;
};

namespace ops {

using enum OpInfo::Family;

struct Input {
  static constexpr OpInfo kInfo{"input", stored};
  int index = 0;  // Into Function::inputs.
};
struct State {
  static constexpr OpInfo kInfo{"state", stored};
  int index = 0;  // Into Program::state.
};
struct Constant {
  static constexpr OpInfo kInfo{"constant", generated};
  double value = 0;
};
// 0, 1, ... along its only axis.
struct Iota {
  static constexpr OpInfo kInfo{"iota", generated};
};
struct Scalar {
  static constexpr OpInfo kInfo{"scalar", elementwise};
  ScalarOp op{};
};
// To the input's own type, it is a copy.
struct Cast {
  static constexpr OpInfo kInfo{"cast", elementwise};
};
// Its input, unchanged.
struct Mark {
  static constexpr OpInfo kInfo{"marker", elementwise};
  Marker marker = Marker::detach;
  bool is_logits = false;
};
struct Reshape {
  static constexpr OpInfo kInfo{"reshape", view};
};
struct Permute {
  static constexpr OpInfo kInfo{"permute", view};
  Dims order;  // The input's axis for each of the node's.
};
// The input is as for an element-wise op.
struct Broadcast {
  static constexpr OpInfo kInfo{"broadcast", view};
};
struct Slice {
  static constexpr OpInfo kInfo{"slice", view};
  int64_t axis = 0, start = 0;
};
struct Concat {
  static constexpr OpInfo kInfo{"concat", generated};
  int64_t axis = 0;
};
// (table, ids): rows of the table.
struct Take {
  static constexpr OpInfo kInfo{"take", generated};
};
// (x, index).
struct Gather {
  static constexpr OpInfo kInfo{"gather", generated};
  int64_t axis = 0;
};
// The axes [first, last) stay, with extent 1.
struct Reduce {
  static constexpr OpInfo kInfo{"reduce", generated};
  ReduceOp op = ReduceOp::sum;
  int64_t first = 0, last = 0;
};
// (a [batch.., m.., k..], b [batch.., k.., n..], optional addend).
struct Matmul {
  static constexpr OpInfo kInfo{"matmul", library};
  int64_t batch_axes = 0, inner_axes = 1;
  bool stays_f32 = false;  // In every precision, and so do its gradients.
};
// (x [rows.., k], w [experts, k, n], ids [rows..]): each row times its expert's matrix. An id out of range is clamped.
// With `sums_rows`, (x [rows.., m], y [rows.., n], ids): for each expert, the sum over its rows of their outer product.
struct ExpertMatmul {
  static constexpr OpInfo kInfo{"expert_matmul", library};
  bool sums_rows = false;
  RankGroup owners;  // That share the experts out. The ids count all of them, and the matrices only this rank's.
};
// What a pass makes of that: the rows have one axis and are sorted, and the third input is i32 [experts], where each
// expert's rows end. Rows past the last end are neither read nor written. An addend may follow.
struct GroupedMatmul {
  static constexpr OpInfo kInfo{"grouped_matmul", library};
  bool sums_rows = false;
  int64_t usual_rows = 0;  // The last end, if the load is even.
};
// (its role's two operands, optional addend).
struct Convolution {
  static constexpr OpInfo kInfo{"convolution", library};
  ConvolutionRole role = ConvolutionRole::output;
  int64_t groups = 1, stride_down = 1, padding_down = 0, stride_across = 1, padding_across = 0;
};
// (ids, rows, optional addend): a table of zeros with the rows added, or one of minus infinity with their maximum.
struct ScatterAdd {
  static constexpr OpInfo kInfo{"scatter_add", library};
  ReduceOp op = ReduceOp::sum;
  int table = kNoState;  // That the result is a gradient or a change of. Ranks share its rows out alike.
};
// (ids [count]): for each, the position of the first that equals it.
struct FirstOccurrence {
  static constexpr OpInfo kInfo{"first_occurrence", library};
};
// (f32 or i32 keys): the first positions of those that sort the last axis. It is stable, and a NaN is the largest.
struct Argsort {
  static constexpr OpInfo kInfo{"argsort", library};
  bool descends = false;
};
// (x), or if it is linear (x, a): h[t] = a[t] h[t - 1] + x[t]. Reversed, it is the adjoint of that, so h[t] =
// a[t + 1] h[t + 1] + x[t]. A maximum is never reversed.
struct Scan {
  static constexpr OpInfo kInfo{"scan", library};
  ScanKind kind = ScanKind::sum;
  int64_t axis = 0;
  bool is_reversed = false;
};
// (ids [count], source, destination): the destination, with the source's slices in those places. The last id counts.
struct IndexCopy {
  static constexpr OpInfo kInfo{"index_copy", library};
  int64_t axis = 0;
};
// (first carries.., sequences [count, ..].., invariants..): one result of a loop. See engine/graph/loop_body.h.
struct Loop {
  static constexpr OpInfo kInfo{"loop", library};
  std::string body;
  int64_t count = 1;
  bool is_reversed = false;
  int carries = 0, sequences = 0;
  int output = 0;
};
// (q, k, v). Result 1 is the log of the sums. This and its gradient may end with the two bounds of a document mask, as
// engine/compiler/library_ops.h has them.
struct Attention {
  static constexpr OpInfo kInfo{"attention", library};
  bool causal = false;
  int64_t window = -1;
  double scale = 1;
};
// (q, k, v, out, log_sum, d_out, optional d_log_sum). Gives d_q, d_k, d_v.
struct AttentionBackward {
  static constexpr OpInfo kInfo{"attention_backward", library};
  Attention forward;
};
// Made only by the passes across ranks. It has one input, but an all-to-all has two and a receive none. It gathers and
// scatters along axis 0.
struct Collective {
  static constexpr OpInfo kInfo{"collective", library};
  CollectiveKind kind = CollectiveKind::all_reduce;
  RankGroup group;
  int64_t units = 1;  // Along axis 0.
  bool is_in_place = false;
};
// A further result of its input.
struct Result {
  static constexpr OpInfo kInfo{"result", library};
  int number = 1;
};

}  // namespace ops

using Op = std::variant<ops::Constant, ops::Input, ops::State, ops::Iota, ops::Scalar, ops::Cast, ops::Mark,
                        ops::Reshape, ops::Permute, ops::Broadcast, ops::Slice, ops::Concat, ops::Take, ops::Gather,
                        ops::Reduce, ops::Matmul, ops::ExpertMatmul, ops::GroupedMatmul, ops::Convolution,
                        ops::ScatterAdd, ops::FirstOccurrence, ops::Argsort, ops::Scan, ops::IndexCopy, ops::Loop,
                        ops::Attention, ops::AttentionBackward, ops::Collective, ops::Result>;

template <class... Ops>
const OpInfo& info_of(const std::variant<Ops...>& op) {
  static constexpr std::array kInfos{Ops::kInfo...};
  return kInfos[op.index()];
}

inline bool is_stored_source(const Op& op) { return info_of(op).family == ops::stored; }
inline bool is_elementwise(const Op& op) { return info_of(op).family == ops::elementwise; }
inline bool is_view(const Op& op) { return info_of(op).family == ops::view; }
inline bool is_library(const Op& op) { return info_of(op).family == ops::library; }

}  // namespace scoria
