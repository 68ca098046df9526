#include "engine/graph/graph.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <boost/pfr.hpp>

#include "engine/graph/rules.h"
#include "engine/graph/scalar_ops.h"

namespace scoria {

const Function* Program::find(const std::string& name) const {
  const auto found = std::ranges::find(functions, name, &Function::name);
  return found == functions.end() ? nullptr : &*found;
}

std::string Program::in_phase(const std::string& function, size_t phase) const {
  return phase + 1 < phases.size() ? fmt::format("{}.{}", function, phase) : function;
}

std::string Program::place_of(const Origin& origin) const {
  return origin.file < 0 ? "" : fmt::format("{}:{}", files[origin.file], origin.line);
}

std::string name_of(const Node& node) {
  if (node.is<ops::Scalar>()) return scalar_op(node).name;
  if (node.is<ops::Reduce>()) return node.is_sum() ? "sum" : "amax";
  if (node.is_scatter_max()) return "scatter_max";
  return info_of(node.op).name;
}

std::unique_ptr<Rules> rules_of(const Function& function, const Node& node) {
  return std::visit([&](const auto& op) { return rules_for(op, function, node); }, node.op);
}

namespace {

template <class T>
std::string attribute_text(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return std::to_string(static_cast<int>(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    return fmt::format("of {} bytes", value.size());
  } else if constexpr (std::is_aggregate_v<T>) {
    std::vector<std::string> fields;
    boost::pfr::for_each_field_with_name(value, [&](std::string_view name, const auto& field) {
      fields.push_back(fmt::format("{} {}", name, attribute_text(field)));
    });
    return fields.empty() ? "" : fmt::format("{{{}}}", fmt::join(fields, ", "));
  } else {
    return fmt::format("{}", value);
  }
}

}  // namespace

std::string to_string(const Function& function) {
  std::string text = function.name + ":\n";
  for (size_t id = 0; id < function.nodes.size(); ++id) {
    const Node& node = function.nodes[id];
    text += fmt::format("  {} = {}({}) {}{}", id, name_of(node), fmt::join(node.inputs, ", "), name_of(node.dtype),
                        to_string(node.shape));
    const std::string attributes = std::visit([](const auto& op) { return attribute_text(op); }, node.op);
    if (!node.is<ops::Scalar>() && !attributes.empty()) text += " " + attributes;
    text += '\n';
  }
  for (const auto& [name, id] : function.outputs) text += fmt::format("  output {} = {}\n", name, id);
  for (const auto& [state, id] : function.assignments) text += fmt::format("  state {} = {}\n", state, id);
  return text;
}

}  // namespace scoria
