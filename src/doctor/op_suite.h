#pragma once

#include "graph/graph.h"

namespace scoria {

struct OpCheck {
  std::string name;
  Program (*record)();
  double tolerance;  // Of the relative L2 error against fp64.
};

// Small programs that between them reach every kind of kernel, and each way of reading operands.
const std::vector<OpCheck>& op_suite();

}  // namespace scoria
