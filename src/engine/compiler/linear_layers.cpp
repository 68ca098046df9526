#include "engine/compiler/linear_layers.h"

#include <optional>
#include <set>
#include <tuple>

#include "engine/compiler/rewriter.h"

namespace scoria {
namespace {

using Kind = LinearProduct::Kind;

class Finder {
 public:
  explicit Finder(const Function& function) : function_(function) {}

  std::map<NodeId, LinearProduct> run() {
    std::vector<NodeId> weight_gradients;
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      const Node& node = function_.nodes[id];
      if (node.op != Op::matmul || node.ints[0] != 0) continue;
      if (node.origin.phase == Phase::weight_gradient) {
        weight_gradients.push_back(id);
      } else {
        note_product_with_weight(id);
      }
    }
    for (const NodeId id : weight_gradients) match_weight_gradient(id);
    return std::move(products_);
  }

 private:
  const Node& operand(NodeId matmul, int which) const { return function_.nodes[function_.nodes[matmul].inputs[which]]; }
  NodeId base(NodeId matmul, int which) const { return base_of(function_, function_.nodes[matmul].inputs[which]); }

  std::optional<int> state_behind(const Node& node) const {
    if (is_view(node.op) || node.op == Op::cast) return state_behind(function_.nodes[node.inputs[0]]);
    return node.op == Op::state ? std::optional(static_cast<int>(node.ints[0])) : std::nullopt;
  }

  void note_product_with_weight(NodeId id) {
    const std::optional<int> left = state_behind(operand(id, 0)), right = state_behind(operand(id, 1));
    if (left.has_value() == right.has_value()) return;
    const bool is_forward = function_.nodes[id].origin.phase == Phase::forward;
    const LinearProduct product{is_forward ? Kind::output : Kind::input_gradient, left ? *left : *right, left ? 1 : 0};
    products_[id] = product;
    if (is_forward) {
      layers_of_input_[base(id, product.flowing)].push_back(id);
    } else {
      gradients_reaching_.emplace(base(id, product.flowing), product.weight);
    }
  }

  // A weight's gradient does not read the weight, and several layers may read its input, as query, key and value do.
  // The output's gradient tells them apart. Where no input gradient is made, their order does, which backward reverses.
  void match_weight_gradient(NodeId id) {
    std::optional<std::tuple<bool, bool, NodeId, int>> best;
    for (const int flowing : {0, 1}) {
      for (const NodeId layer : layers_of_input_[base(id, 1 - flowing)]) {
        const LinearProduct& forward = products_.at(layer);
        if (operand(layer, 1 - forward.flowing).elements() != function_.nodes[id].elements()) continue;
        const bool shares_gradient = gradients_reaching_.contains({base(id, flowing), forward.weight});
        best = std::max(best, {{shares_gradient, !matched_.contains(layer), layer, flowing}});
      }
    }
    if (!best) return;
    const auto [shares_gradient, is_unmatched, layer, flowing] = *best;
    matched_.insert(layer);
    products_[id] = {Kind::weight_gradient, products_.at(layer).weight, flowing};
  }

  const Function& function_;
  std::map<NodeId, LinearProduct> products_;
  std::map<NodeId, std::vector<NodeId>> layers_of_input_;  // A layer is named by its forward matmul.
  std::set<std::pair<NodeId, int>> gradients_reaching_;    // An output's gradient, and a weight that multiplies it.
  std::set<NodeId> matched_;
};

}  // namespace

std::map<NodeId, LinearProduct> find_linear_products(const Function& function) { return Finder(function).run(); }

}  // namespace scoria
