#include "engine/graph/graph.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "engine/graph/scalar_ops.h"

namespace scoria {

const Function* Program::find(const std::string& name) const {
  const auto found = std::ranges::find(functions, name, &Function::name);
  return found == functions.end() ? nullptr : &*found;
}

std::string Program::place_of(const Origin& origin) const {
  return origin.file < 0 ? "" : fmt::format("{}:{}", files[origin.file], origin.line);
}

std::string name_of(const Node& node) {
  if (node.op == Op::scalar) return scalar_op(node).name;
  if (node.op == Op::reduce) return node.is_sum() ? "sum" : "amax";
  if (node.is_scatter_max()) return "scatter_max";
  constexpr std::array kNames{
      "input",      "state",   "constant",    "iota",        "scalar",           "cast",      "marker",
      "reshape",    "permute", "broadcast",   "slice",       "concat",           "take",      "gather",
      "reduce",     "matmul",  "convolution", "scatter_add", "first_occurrence", "attention", "attention_backward",
      "collective", "result"};
  static_assert(kNames.size() == static_cast<size_t>(Op::result) + 1);
  return kNames.at(static_cast<size_t>(node.op));
}

std::string to_string(const Function& function) {
  std::string text = function.name + ":\n";
  for (size_t id = 0; id < function.nodes.size(); ++id) {
    const Node& node = function.nodes[id];
    text += fmt::format("  {} = {}({}) {}{}", id, name_of(node), fmt::join(node.inputs, ", "), name_of(node.dtype),
                        to_string(node.shape));
    if (node.op == Op::constant) text += fmt::format(" {}", node.value);
    if (node.op != Op::scalar && !node.ints.empty()) text += fmt::format(" {{{}}}", fmt::join(node.ints, ", "));
    text += '\n';
  }
  for (const auto& [name, id] : function.outputs) text += fmt::format("  output {} = {}\n", name, id);
  for (const auto& [state, id] : function.assignments) text += fmt::format("  state {} = {}\n", state, id);
  return text;
}

}  // namespace scoria
