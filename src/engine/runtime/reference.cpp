#include "engine/runtime/reference.h"

#include <cmath>
#include <random>

namespace scoria::inline runtime {

Values random_values(const TensorInfo& info, unsigned seed) {
  std::mt19937 random(seed);
  Values values(product(info.shape));
  for (double& value : values) {
    int64_t stored = 0;
    store_element(
        info.dtype, &stored, 0,
        is_float(info.dtype) ? static_cast<double>(random()) * 0x1p-31 - 1 : static_cast<double>(random() % 5));
    value = load_element(info.dtype, &stored, 0);
  }
  return values;
}

NamedValues random_inputs(const Function& function, unsigned seed) {
  NamedValues inputs;
  for (const TensorInfo& info : function.inputs) inputs[info.name] = random_values(info, seed++);
  return inputs;
}

void write_values(Session& session, const Slot& slot, const Values& values) {
  std::vector<char> bytes(slot.bytes());
  for (int64_t i = 0; i < product(slot.shape); ++i) store_element(slot.dtype, bytes.data(), i, values.at(i));
  session.write(slot, bytes.data(), slot.bytes());
}

Values read_values(Session& session, const Slot& slot) {
  std::vector<char> bytes(slot.bytes());
  session.read(slot, bytes.data(), slot.bytes());
  Values values(product(slot.shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = load_element(slot.dtype, bytes.data(), i);
  return values;
}

NamedValues run_function(Session& session, const std::string& function, const NamedValues& inputs) {
  const FunctionPlan& plan = session.plan().functions.at(function);
  for (const auto& [name, values] : inputs) write_values(session, plan.inputs.at(name), values);
  session.run(function);
  NamedValues outputs;
  for (const auto& [name, slot] : plan.outputs) outputs[name] = read_values(session, slot);
  return outputs;
}

double relative_error(const Values& actual, const Values& expected, double least_norm) {
  if (actual.size() != expected.size()) return INFINITY;
  double distance = 0, norm = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    distance += (actual[i] - expected[i]) * (actual[i] - expected[i]);
    norm += expected[i] * expected[i];
  }
  return std::isnan(distance) ? INFINITY : std::sqrt(distance) / std::max(std::sqrt(norm), least_norm);
}

Reference::Reference(const Program& program) {
  Interpreter interpreter(program);
  unsigned seed = 1000;
  for (const StateInfo& state : program.state)
    first_state_[state.name] = interpreter.state(state.name) = random_values(state, seed++);
  for (const Function& function : program.functions) {
    const NamedValues inputs = random_inputs(function, seed++);
    calls_.push_back({function.name, inputs, interpreter.run(function.name, inputs)});
  }
  for (const StateInfo& state : program.state) last_state_[state.name] = interpreter.state(state.name);
}

std::map<std::string, double> Reference::errors_of(Session& session) const {
  std::map<std::string, double> errors;
  for (const auto& [name, slot] : session.plan().state) write_values(session, slot, first_state_.at(name));
  // Inputs are of size 1, so a result that has cancelled to far less is judged against that.
  for (const Call& call : calls_) {
    for (const auto& [name, actual] : run_function(session, call.function, call.inputs))
      errors[name + " of " + call.function] = relative_error(actual, call.outputs.at(name), 1);
  }
  for (const auto& [name, slot] : session.plan().state)
    errors["the state " + name] = relative_error(read_values(session, slot), last_state_.at(name), 1);
  return errors;
}

}  // namespace scoria::inline runtime
