#include "engine/compiler/linear_layers.h"

#include <optional>
#include <set>
#include <tuple>

#include "engine/compiler/rewriter.h"

namespace scoria::inline compiler {
namespace {

using Kind = LinearProduct::Kind;

class Finder {
 public:
  explicit Finder(const Function& function) : function_(function) {}

  std::map<NodeId, LinearProduct> run() {
    std::vector<NodeId> weight_gradients;
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      const Node& node = function_.nodes[id];
      if (!node.is<ops::Matmul>() || node.stays_f32() || node.as<ops::Matmul>().batch_axes != 0) continue;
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
    if (is_view(node.op) || node.is<ops::Cast>()) return state_behind(function_.nodes[node.inputs[0]]);
    return node.is<ops::State>() ? std::optional(node.state()) : std::nullopt;
  }

  void note_product_with_weight(NodeId id) {
    const std::optional<int> left = state_behind(operand(id, 0)), right = state_behind(operand(id, 1));
    if (left.has_value() == right.has_value()) return;
    const bool is_forward = function_.nodes[id].origin.phase == Phase::forward;
    const LinearProduct product{is_forward ? Kind::output : Kind::input_gradient, left ? *left : *right, left ? 1 : 0};
    products_[id] = product;
    if (is_forward) layers_.emplace(base(id, product.flowing), product.weight);
  }

  // It multiplies the output's gradient by the input of a layer that has the weight.
  void match_weight_gradient(NodeId id) {
    const int weight = function_.nodes[id].origin.weight;
    for (const int flowing : {0, 1}) {
      if (layers_.contains({base(id, 1 - flowing), weight})) products_[id] = {Kind::weight_gradient, weight, flowing};
    }
  }

  const Function& function_;
  std::map<NodeId, LinearProduct> products_;
  std::set<std::pair<NodeId, int>> layers_;  // Each one's input and weight.
};

}  // namespace

std::map<NodeId, LinearProduct> find_linear_products(const Function& function) { return Finder(function).run(); }

}  // namespace scoria::inline compiler
