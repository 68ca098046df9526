#pragma once

#include <map>
#include <vector>

#include "engine/graph/build.h"

namespace scoria {

// Reverse-mode differentiation. Every gradient is f32, whatever the type that its tensor is stored in.
class Backward {
 public:
  // Records the backward pass of the scalar `loss`.
  explicit Backward(Tensor loss);
  // That of several tensors, each with its own gradient.
  using Seeds = std::vector<std::pair<Tensor, Tensor>>;
  explicit Backward(const Seeds& seeds);
  // For every node up to the loss; kNoNode where that does not depend on it.
  std::vector<NodeId> result() const;

  // The rest is for the ops' rules. This calls `make` only if the input needs a gradient.
  template <class Make>
  void give(const Node& node, size_t input, const Make& make) {
    if (varies_[node.inputs[input]]) add_to(gradients_[node.inputs[input]], make());
  }
  // For an operand of a product. A weight's gradient is a phase of its own, which a pipeline may put off.
  template <class Make>
  void give_factor(const Node& node, size_t input, const Make& make) {
    Origin& origin = recorder_.origin();
    origin.weight = state_behind(recorder_.handle(node.inputs[input]));
    origin.phase = origin.weight != kNoState ? Phase::weight_gradient : Phase::backward;
    give(node, input, make);
  }
  void give_slice(NodeId whole, ops::Slice slice, Tensor gradient) {
    slices_[whole].push_back({static_cast<int>(slice.axis), slice.start, gradient});
  }
  void give_further_result(NodeId source, Tensor gradient) { add_to(of_further_results_[source], gradient); }
  // Undefined if the loss does not depend on it.
  Tensor of_further_result(NodeId source) { return of_further_results_[source]; }

 private:
  struct SliceGradient {
    int axis;
    int64_t start;
    Tensor gradient;
  };

  static void add_to(Tensor& total, Tensor term) { total = total.defined() ? total + term : term; }
  void join_slices(NodeId id, const Dims& shape);

  Recorder& recorder_;
  std::vector<Tensor> gradients_;
  std::vector<bool> varies_;  // Whether the node depends on anything that can have a gradient.
  std::map<NodeId, std::vector<SliceGradient>> slices_;
  std::map<NodeId, Tensor> of_further_results_;
};

}  // namespace scoria
