#include "engine/compiler/spare_rows.h"

#include <set>

#include "engine/compiler/rewriter.h"

namespace scoria::inline compiler {
namespace {

// The grouped matmul that the node is made from row by row, or null.
const Node* product_behind(const Function& function, NodeId id, std::set<NodeId>& seen) {
  id = base_of(function, id);
  const Node& node = function.nodes[id];
  if (node.is<ops::GroupedMatmul>()) return &node;
  if (!node.has_spare_rows || !seen.insert(id).second) return nullptr;
  for (const NodeId input : node.inputs) {
    if (const Node* product = product_behind(function, input, seen)) return product;
  }
  return nullptr;
}

}  // namespace

std::optional<UsedRows> used_rows_of(const Function& function, const Group& group) {
  const Node* common = nullptr;
  for (const Statement* statement : group.statements) {
    std::set<NodeId> seen;
    const Node* product =
        function.nodes[statement->target].has_spare_rows ? product_behind(function, statement->target, seen) : nullptr;
    if (product == nullptr || (common != nullptr && product->inputs[2] != common->inputs[2])) return std::nullopt;
    common = product;
  }
  return UsedRows{common->inputs[2], common->shape[0], common->as<ops::GroupedMatmul>().usual_rows};
}

}  // namespace scoria::inline compiler
