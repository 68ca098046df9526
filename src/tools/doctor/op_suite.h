#pragma once

#include "engine/compiler/plan.h"

namespace scoria::inline doctor {

struct OpCheck {
  std::string name;
  Program (*record)();
  double tolerance;           // Of the relative L2 error against fp64.
  bool is_in_float8 = false;  // Then all its state is the weights of such layers.

  Program program_for(const Target& target) const;
};

// Small programs that between them reach every kind of kernel, and each way of reading operands.
const std::vector<OpCheck>& op_suite();

}  // namespace scoria::inline doctor
