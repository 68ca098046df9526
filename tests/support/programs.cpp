#include "support/programs.h"

namespace scoria {

Tensor input(const std::string& name, const Dims& shape, DType dtype) {
  return Recorder::current().input(
      name, shape, dtype,
      shape.size() > 1 ? std::vector{AxisRole::batch, AxisRole::position} : std::vector<AxisRole>());
}
void output(const std::string& name, Tensor value) { Recorder::current().output(name, value); }

Program record_main(const std::function<void()>& body, DType precision) {
  Recorder recorder({.precision = precision});
  recorder.record("main", body);
  return recorder.program();
}

void expect_compiled_as_interpreted(const Program& program, Device& device, const Target& target, double tolerance) {
  Session session(compile(program, target), device);
  for (const auto& [name, error] : Reference(program).errors_of(session)) EXPECT_LE(error, tolerance) << name;
}

}  // namespace scoria
