#pragma once

// Small recorded programs, run by the interpreter and by a device.

#include <scoria/nn.h>

#include <functional>

#include "graph/interpreter.h"
#include "graph/recorder.h"
#include "runtime/session.h"
#include "support/support.h"

namespace scoria {

// For use while recording.
Tensor input(const std::string& name, const Dims& shape, DType dtype = DType::f32);
void output(const std::string& name, Tensor value);

// A program with the one function "main".
Program record_main(const std::function<void()>& body, DType precision = DType::f32);

// Floats lie between -1 and 1, and integers between 0 and 4. All are exact in their type.
Values random_values(const TensorInfo& info, unsigned seed);
NamedValues random_inputs(const Function& function, unsigned seed);

void write_values(Session& session, const Slot& slot, const Values& values);
Values read_values(Session& session, const Slot& slot);
NamedValues run_function(Session& session, const std::string& function, const NamedValues& inputs);

// The L2 distance over the L2 norm of `expected`, or over `least_norm` if that is larger.
double relative_error(const Values& actual, const Values& expected, double least_norm = 1e-30);

// Runs each function in turn, from random state and inputs, and compares every output and all state.
void expect_compiled_as_interpreted(const Program& program, Device& device, const Target& target, double tolerance);

}  // namespace scoria
