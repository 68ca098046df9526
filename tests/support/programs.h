#pragma once

// Small recorded programs, run by the interpreter and by a device.

#include <scoria/nn.h>

#include <functional>

#include "engine/graph/recorder.h"
#include "engine/runtime/reference.h"
#include "support/support.h"

namespace scoria {

// For use while recording. An input of several axes begins with the batch and the positions.
Tensor input(const std::string& name, const Dims& shape, DType dtype = DType::f32);
void output(const std::string& name, Tensor value);

// A program with the one function "main".
Program record_main(const std::function<void()>& body, DType precision = DType::f32);

// Runs each function in turn, from random state and inputs, and compares every output and all state.
void expect_compiled_as_interpreted(const Program& program, Device& device, const Target& target, double tolerance);

}  // namespace scoria
