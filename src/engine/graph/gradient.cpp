#include "engine/graph/gradient.h"

#include <algorithm>

#include "engine/graph/rules.h"

namespace scoria {

namespace {

Tensor seed_of(Tensor loss) {
  if (loss.numel() != 1 || !is_float(loss.dtype())) {
    reject("grad: the loss must be one float, not {}{}; take its mean", name_of(loss.dtype()),
           to_string(dims_of(loss)));
  }
  return full(loss.shape(), 1.0);
}

}  // namespace

Backward::Backward(Tensor loss) : Backward(Seeds{{loss, seed_of(loss)}}) {}

Backward::Backward(const Seeds& seeds) : recorder_(Recorder::current()) {
  NodeId last = 0;
  for (const auto& [value, gradient] : seeds) last = std::max(last, value.node());
  gradients_.resize(last + 1);
  varies_.resize(last + 1);
  for (NodeId id = 0; id <= last; ++id) {
    const Node& node = recorder_.function().nodes[id];
    const bool is_leaf = is_stored_source(node.op) || node.is<ops::Mark>();
    varies_[id] = is_float(node.dtype) &&
                  (is_leaf || std::ranges::any_of(node.inputs, [&](NodeId input) -> bool { return varies_[input]; }));
  }
  const Origin caller = recorder_.origin();
  for (const auto& [value, gradient] : seeds) add_to(gradients_[value.node()], gradient);
  for (NodeId id = last; id >= 0; --id) {
    if (!gradients_[id].defined() && !slices_.contains(id) && !of_further_results_.contains(id)) continue;
    const Node node = recorder_.function().nodes[id];
    recorder_.origin() = node.origin;
    recorder_.origin().phase = Phase::backward;
    join_slices(id, node.shape);
    if (of_further_results_.contains(id) && !gradients_[id].defined()) gradients_[id] = full(to_shape(node.shape), 0.0);
    if (gradients_[id].defined() && varies_[id])
      rules_of(recorder_.function(), node)->differentiate(*this, recorder_.handle(id), gradients_[id]);
  }
  recorder_.origin() = caller;
}

std::vector<NodeId> Backward::result() const {
  std::vector<NodeId> ids;
  ids.reserve(gradients_.size());
  for (const Tensor gradient : gradients_) ids.push_back(gradient.defined() ? gradient.node() : kNoNode);
  return ids;
}

// Disjoint slices share one concatenation, where padding each would cost the whole tensor each time.
void Backward::join_slices(NodeId id, const Dims& shape) {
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
    add_to(gradients_[id], cat(pieces.data(), static_cast<int>(pieces.size()), axis));
    waiting = std::move(later);
  }
}

Tensor grad(Tensor loss, Tensor x, Site site) {
  const At at(site);
  Recorder& recorder = Recorder::current();
  const std::vector<NodeId>& gradients = recorder.gradients_of(loss);
  if (x.node() < std::ssize(gradients) && gradients[x.node()] != kNoNode) return recorder.handle(gradients[x.node()]);
  // Silent zeros would hide that a view or a constant was folded away.
  if (const Node node = node_of(x); !is_stored_source(node.op) && !node.is<ops::Mark>()) {
    reject("grad: no gradient reaches this tensor; compute the loss from its detach(), and ask for that one's");
  }
  return full(x.shape(), 0.0);
}

}  // namespace scoria
