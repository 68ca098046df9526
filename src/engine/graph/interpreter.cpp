#include "engine/graph/interpreter.h"

#include "base/error.h"
#include "engine/graph/rules.h"

namespace scoria {
namespace {

double rounded(DType dtype, double value) {
  if (dtype == DType::f32) return value;
  int64_t stored = 0;
  store_element(dtype, &stored, 0, value);
  return load_element(dtype, &stored, 0);
}

}  // namespace

std::vector<Array> evaluate_nodes(const Function& function, const std::function<Values(const Node&)>& source) {
  std::vector<Array> results(function.nodes.size());
  for (size_t id = 0; id < results.size(); ++id) {
    const Node& node = function.nodes[id];
    if (is_stored_source(node.op)) {
      results[id] = {node.shape, source(node)};
      continue;
    }
    Array& out =
        results[id] = {node.shape, node.addend() != kNoNode ? results[node.addend()].values : Values(node.elements())};
    Arrays operands;
    for (const NodeId input : node.inputs) operands.push_back(&results[input]);
    rules_of(function, node)->evaluate(operands, out);
    for (double& value : out.values) value = rounded(node.dtype, value);
  }
  return results;
}

Interpreter::Interpreter(Program program) : program_(std::move(program)) {
  for (const StateInfo& info : program_.state) state_[info.name].resize(product(info.shape));
}

NamedValues Interpreter::run(const std::string& name, const NamedValues& inputs) {
  const Function* function = program_.find(name);
  if (function == nullptr) fail("the program has no function '{}'", name);
  const std::vector<Array> results = evaluate_nodes(*function, [&](const Node& node) {
    if (node.is<ops::State>()) return state(program_.state[node.state()].name);
    const auto given = inputs.find(function->inputs[node.as<ops::Input>().index].name);
    if (given == inputs.end()) return Values(node.elements());
    if (std::ssize(given->second) != node.elements()) fail("the input '{}' has the wrong size", given->first);
    return given->second;
  });
  for (const auto& [index, id] : function->assignments) state(program_.state[index].name) = results[id].values;
  NamedValues outputs;
  for (const auto& [output, id] : function->outputs) outputs[output] = results[id].values;
  return outputs;
}

}  // namespace scoria
