#pragma once

// What the public operations and their gradients are built from.

#include "engine/graph/recorder.h"
#include "engine/graph/scalar_ops.h"

namespace scoria {

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> text, Args&&... args) {
  Recorder::current().reject(text, std::forward<Args>(args)...);
}

Tensor add_node(Op op, DType dtype, Dims shape, const std::vector<Tensor>& inputs);
inline Node node_of(Tensor x) { return Recorder::current().node(x); }
inline Tensor input_of(const Node& node, int index) { return Recorder::current().handle(node.inputs[index]); }

Dims dims_of(Tensor x);
inline Dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }
Shape to_shape(const Dims& dims);
// Refuses an extent below 1, or more elements than any machine holds.
void check_extents(const Dims& dims, const char* operation);
// From 0, for an axis that may count from the end.
int resolve_axis(int64_t axis, const Dims& shape, const char* operation);
Dims broadcast_shapes(const Dims& a, const Dims& b, const char* operation);

Tensor apply(ScalarOp op, std::initializer_list<Operand> operands, Site site);
// The state that `x` is a view or a cast of, or kNoState.
int state_behind(Tensor x);

Tensor mark(Tensor x, ops::Mark op);
Tensor reduce(Tensor x, ReduceOp op, int first, int last);
// Undoes a broadcast from `shape`, by summing.
Tensor sum_to(Tensor x, const Dims& shape);
Tensor as_ids(Tensor ids, const char* operation);
// The shape of the rows that such ids select.
Dims rows_selected(Dims ids, const Dims& table);
Tensor scatter(ops::ScatterAdd op, Tensor ids, Tensor rows, const Dims& table);
// Of a [batch.., m.., k..] and b [batch.., k.., n..].
Tensor contract(Tensor a, Tensor b, int64_t batch_axes, int64_t inner_axes, bool stays_f32 = false);
// As ops::ExpertMatmul.
Tensor multiply_by_experts(Tensor x, Tensor matrices, Tensor ids);
// Along the last axis.
Tensor first_sorted(Tensor keys, int64_t count, bool descends);
// `factors` only if it is linear.
Tensor prefix_scan(ops::Scan op, Tensor x, Tensor factors = {});
// Moved along an axis by one place, up or down, with zeros coming in.
Tensor shifted(Tensor x, int axis, bool is_down);
Tensor copy_at(Tensor x, int axis, Tensor ids, Tensor source);
Tensor slices_at(Tensor x, int axis, Tensor ids);
// From one axis to another place.
Tensor with_axis_moved(Tensor x, int from, int to);

}  // namespace scoria
