#include "support/programs.h"

#include <cmath>
#include <random>

namespace scoria {

Tensor input(const std::string& name, const Dims& shape, DType dtype) {
  return Recorder::current().input(name, shape, dtype);
}
void output(const std::string& name, Tensor value) { Recorder::current().output(name, value); }

Program record_main(const std::function<void()>& body, DType precision) {
  Recorder recorder({.precision = precision});
  recorder.record("main", body);
  return recorder.program();
}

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
  return std::sqrt(distance) / std::max(std::sqrt(norm), least_norm);
}

void expect_compiled_as_interpreted(const Program& program, Device& device, const Target& target, double tolerance) {
  Interpreter interpreter(program);
  Session session(compile(program, target), device);
  unsigned seed = 1000;
  for (const auto& [name, slot] : session.plan().state)
    write_values(session, slot, interpreter.state(name) = random_values(slot, seed++));
  for (const Function& function : program.functions) {
    const NamedValues inputs = random_inputs(function, seed++);
    const NamedValues actual = run_function(session, function.name, inputs);
    // Inputs are of size 1, so a result that has cancelled to far less is judged against that.
    for (const auto& [name, expected] : interpreter.run(function.name, inputs)) {
      EXPECT_LE(relative_error(actual.at(name), expected, 1), tolerance) << name << " of " << to_string(function);
    }
  }
  for (const auto& [name, slot] : session.plan().state) {
    EXPECT_LE(relative_error(read_values(session, slot), interpreter.state(name), 1), tolerance)
        << "the state " << name;
  }
}

}  // namespace scoria
