#pragma once

// What the public operations and their gradients are built from.

#include "engine/graph/recorder.h"
#include "engine/graph/scalar_ops.h"

namespace scoria {

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> text, Args&&... args) {
  Recorder::current().reject(text, std::forward<Args>(args)...);
}

Tensor add_node(Op op, DType dtype, Dims shape, const std::vector<Tensor>& inputs, Dims ints = {}, double value = 0);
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
Tensor mark(Tensor x, Marker marker);
Tensor reduce(Tensor x, ReduceOp op, int first, int last);
// Undoes a broadcast from `shape`, by summing.
Tensor sum_to(Tensor x, const Dims& shape);
Tensor contract(Tensor a, Tensor b, int64_t batch_axes, int64_t inner_axes);
// The second result of the attention whose first is given.
Tensor log_sum_of(Tensor attended);

// The gradient of the scalar `loss` for every node up to it.
std::vector<NodeId> differentiate(Tensor loss);

}  // namespace scoria
