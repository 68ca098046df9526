#include <algorithm>

#include "engine/graph/build.h"
#include "engine/graph/convolution.h"

namespace scoria {
namespace {

// The order that turns [batch.., x.., y..] into [batch.., y.., x..].
Axes swap_order(int rank, int64_t batch_axes, int64_t x_axes) {
  Axes order;
  for (int64_t axis = 0; axis < batch_axes; ++axis) order.push_back(axis);
  for (int64_t axis = batch_axes + x_axes; axis < rank; ++axis) order.push_back(axis);
  for (int64_t axis = batch_axes; axis < batch_axes + x_axes; ++axis) order.push_back(axis);
  return order;
}

Tensor swap_groups(Tensor x, int64_t batch_axes, int64_t x_axes) {
  return x.permute(swap_order(x.dim(), batch_axes, x_axes));
}

bool is_weight(Tensor x) {
  Node node = node_of(x);
  while (is_view(node.op) || node.op == Op::cast) node = node_of(input_of(node, 0));
  return node.op == Op::state || node.is_marker(Marker::assigned);
}

// Reverse-mode differentiation. Every gradient is f32, whatever the type that its tensor is stored in.
class Backward {
 public:
  explicit Backward(Tensor loss)
      : recorder_(Recorder::current()), gradients_(loss.node() + 1), varies_(loss.node() + 1) {
    for (NodeId id = 0; id <= loss.node(); ++id) {
      const Node& node = recorder_.function().nodes[id];
      const bool is_leaf = is_stored_source(node.op) || node.op == Op::marker;
      varies_[id] = is_float(node.dtype) &&
                    (is_leaf || std::ranges::any_of(node.inputs, [&](NodeId input) -> bool { return varies_[input]; }));
    }
    const Origin caller = recorder_.origin();
    gradients_.back() = full(loss.shape(), 1.0);
    for (NodeId id = loss.node(); id >= 0; --id) {
      const Node node = recorder_.function().nodes[id];
      recorder_.origin() = node.origin;
      recorder_.origin().phase = Phase::backward;
      join_slices(id, node.shape);
      if (d_log_sums_.contains(id) && !gradients_[id].defined()) gradients_[id] = full(to_shape(node.shape), 0.0);
      if (gradients_[id].defined() && varies_[id]) propagate(node, recorder_.handle(id), gradients_[id]);
    }
    recorder_.origin() = caller;
  }

  std::vector<NodeId> result() const {
    std::vector<NodeId> ids;
    ids.reserve(gradients_.size());
    for (const Tensor gradient : gradients_) ids.push_back(gradient.defined() ? gradient.node() : kNoNode);
    return ids;
  }

 private:
  struct SliceGradient {
    int axis;
    int64_t start;
    Tensor gradient;
  };

  static void add_to(Tensor& total, Tensor term) { total = total.defined() ? total + term : term; }
  void add(NodeId id, Tensor gradient) { add_to(gradients_[id], gradient); }

  // Calls `make` only if the input needs a gradient.
  template <class Make>
  void give(const Node& node, size_t input, Make make) {
    if (varies_[node.inputs[input]]) add(node.inputs[input], make());
  }

  // Disjoint slices share one concatenation, where padding each would cost the whole tensor each time.
  void join_slices(NodeId id, const Dims& shape) {
    std::vector<SliceGradient> waiting = std::move(slices_[id]);
    std::ranges::stable_sort(waiting, {}, &SliceGradient::start);
    while (!waiting.empty()) {
      const int axis = waiting[0].axis;
      std::vector<Tensor> pieces;
      std::vector<SliceGradient> later;
      int64_t end = 0;
      const auto pad_to = [&](int64_t position) {
        Dims gap = shape;
        gap[axis] = position - end;
        if (position > end) pieces.push_back(full(to_shape(gap), 0.0));
      };
      for (const SliceGradient& slice : waiting) {
        if (slice.axis != axis || slice.start < end) {
          later.push_back(slice);
          continue;
        }
        pad_to(slice.start);
        pieces.push_back(slice.gradient);
        end = slice.start + slice.gradient.size(axis);
      }
      pad_to(shape[axis]);
      add(id, cat(pieces.data(), static_cast<int>(pieces.size()), axis));
      waiting = std::move(later);
    }
  }

  void propagate(const Node& node, Tensor y, Tensor dy) {
    if (node.inputs.empty() || node.is_marker(Marker::detach) || node.is_marker(Marker::assigned)) return;
    const Tensor x = input_of(node, 0);
    switch (node.op) {
      case Op::scalar:
        return through_scalar(node, y, dy);
      case Op::cast:
      case Op::marker:
        return give(node, 0, [&] { return dy; });
      case Op::reshape:
        return give(node, 0, [&] { return dy.reshape(x.shape()); });
      case Op::broadcast:
        return give(node, 0, [&] { return sum_to(dy, dims_of(x)); });
      case Op::permute: {
        Axes inverse;
        for (int axis = 0; axis < node.rank(); ++axis)
          inverse.push_back(std::ranges::find(node.ints, axis) - node.ints.begin());
        return give(node, 0, [&] { return dy.permute(inverse); });
      }
      case Op::slice:
        return slices_[x.node()].push_back({static_cast<int>(node.ints[0]), node.ints[1], dy});
      case Op::concat:
        return through_concat(node, dy);
      case Op::take:
        return give(node, 0,
                    [&] { return add_node(Op::scatter_add, DType::f32, dims_of(x), {input_of(node, 1), dy}); });
      case Op::scatter_add:
        return give(node, 1,
                    [&] { return node.is_scatter_max() ? scatter_max_gradient(node, y, dy) : embedding(x, dy); });
      case Op::gather:
        return give(node, 0, [&] { return gather_gradient(node, dy); });
      case Op::reduce:
        return give(node, 0, [&] { return reduce_gradient(node, y, dy); });
      case Op::matmul:
        return through_matmul(node, dy);
      case Op::convolution:
        return through_convolution(node, dy);
      case Op::attention:
        return through_attention(node, y, dy);
      case Op::result:
        if (node_of(x).op == Op::attention) return add_to(d_log_sums_[x.node()], dy);
        [[fallthrough]];
      case Op::attention_backward:
        reject("grad: attention has no second derivative; compose it from matmul and softmax");
      default:
        reject("grad: {} has no derivative", name_of(node));
    }
  }

  void through_scalar(const Node& node, Tensor y, Tensor dy) {
    const auto gradient = scalar_op(node).gradient;
    if (gradient == nullptr) return;
    const auto operand = [&](int index) { return index < std::ssize(node.inputs) ? input_of(node, index) : Tensor(); };
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      give(node, i,
           [&] { return sum_to(gradient({operand(0), operand(1), operand(2), y, dy, i}), dims_of(operand(i))); });
    }
  }

  void through_concat(const Node& node, Tensor dy) {
    const int axis = static_cast<int>(node.ints[0]);
    int64_t start = 0;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const int64_t length = input_of(node, i).size(axis);
      give(node, i, [&] { return dy.narrow(axis, start, length); });
      start += length;
    }
  }

  // A comparison with every position, which fuses into its consumers and needs no scatter.
  static Tensor gather_gradient(const Node& node, Tensor dy) {
    const int axis = static_cast<int>(node.ints[0]);
    const Tensor index = input_of(node, 1);
    Dims line(node.rank(), 1);
    line[axis] = input_of(node, 0).size(axis);
    const Tensor positions = arange(line[axis]).reshape(to_shape(line));
    if (node.shape[axis] == 1) return where(positions == index, dy, 0);
    return where(positions.unsqueeze(axis) == index.unsqueeze(axis + 1), dy.unsqueeze(axis + 1), 0).sum(axis);
  }

  static Tensor reduce_gradient(const Node& node, Tensor y, Tensor dy) {
    const Tensor x = input_of(node, 0);
    if (node.is_sum()) return dy.expand(x.shape());
    const Tensor is_largest = x == y;
    return where(is_largest, dy / sum_to(is_largest.to(DType::f32), node.shape), 0);
  }

  // Equal rows share the gradient, as in amax.
  static Tensor scatter_max_gradient(const Node& node, Tensor y, Tensor dy) {
    const Tensor ids = input_of(node, 0), is_largest = input_of(node, 1) == embedding(ids, y);
    const Tensor ties = add_node(Op::scatter_add, DType::f32, node.shape, {ids, is_largest.to(DType::f32)});
    return where(is_largest, embedding(ids, dy / ties), 0);
  }

  void through_matmul(const Node& node, Tensor dy) {
    const Tensor a = input_of(node, 0), b = input_of(node, 1);
    const int64_t batch = node.ints[0], k = node.ints[1], m = a.dim() - batch - k, n = b.dim() - batch - k;
    recorder_.origin().phase = is_weight(b) ? Phase::weight_gradient : Phase::backward;
    give(node, 1, [&] {
      const Node right = node_of(b);
      if (right.op != Op::permute || right.ints != to_dims(swap_order(b.dim(), batch, n))) {
        return contract(swap_groups(a, batch, m), dy, batch, m);
      }
      // b is a transposed weight: its gradient is made in the weight's own layout, and the two swaps cancel.
      return swap_groups(contract(swap_groups(dy, batch, m), a, batch, m), batch, n);
    });
    recorder_.origin().phase = is_weight(a) ? Phase::weight_gradient : Phase::backward;
    give(node, 0, [&] { return contract(dy, swap_groups(b, batch, k), batch, n); });
  }

  void through_convolution(const Node& node, Tensor dy) {
    for (const int i : {1, 0}) {
      recorder_.origin().phase = is_weight(input_of(node, i)) ? Phase::weight_gradient : Phase::backward;
      give(node, i, [&] { return convolution_gradient(node, i, dy); });
    }
  }

  void through_attention(const Node& node, Tensor y, Tensor dy) {
    const Tensor q = input_of(node, 0), k = input_of(node, 1), v = input_of(node, 2);
    std::vector<Tensor> inputs{q, k, v, y, log_sum_of(y), dy};
    if (d_log_sums_.contains(y.node())) inputs.push_back(d_log_sums_[y.node()]);
    for (size_t i = node.float_inputs(); i < node.inputs.size(); ++i)
      inputs.push_back(recorder_.handle(node.inputs[i]));
    const Tensor dq = add_node(Op::attention_backward, DType::f32, dims_of(q), inputs, node.ints, node.value);
    give(node, 0, [&] { return dq; });
    for (const int i : {1, 2})
      give(node, i, [&] { return add_node(Op::result, DType::f32, dims_of(input_of(node, i)), {dq}, {i}); });
  }

  Recorder& recorder_;
  std::vector<Tensor> gradients_;
  std::vector<bool> varies_;  // Whether the node depends on anything that can have a gradient.
  std::map<NodeId, std::vector<SliceGradient>> slices_;
  std::map<NodeId, Tensor> d_log_sums_;  // By attention's node.
};

}  // namespace

std::vector<NodeId> differentiate(Tensor loss) {
  if (loss.numel() != 1 || !is_float(loss.dtype())) {
    reject("grad: the loss must be one float, not {}{}; take its mean", name_of(loss.dtype()),
           to_string(dims_of(loss)));
  }
  return Backward(loss).result();
}

Tensor grad(Tensor loss, Tensor x, Site site) {
  const At at(site);
  Recorder& recorder = Recorder::current();
  const std::vector<NodeId>& gradients = recorder.gradients_of(loss);
  if (x.node() < std::ssize(gradients) && gradients[x.node()] != kNoNode) return recorder.handle(gradients[x.node()]);
  // Silent zeros would hide that a view or a constant was folded away.
  if (const Node node = node_of(x); !is_stored_source(node.op) && node.op != Op::marker) {
    reject("grad: no gradient reaches this tensor; compute the loss from its detach(), and ask for that one's");
  }
  return full(x.shape(), 0.0);
}

}  // namespace scoria
