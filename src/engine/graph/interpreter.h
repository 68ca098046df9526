#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/graph/graph.h"

namespace scoria {

using Values = std::vector<double>;
using NamedValues = std::map<std::string, Values>;

// The definition of every operation, in fp64 and in plain loops. Only a cast to a narrower type than f32 rounds.
class Interpreter {
 public:
  // State starts as zeros.
  explicit Interpreter(Program program);

  // An input that is not given is zeros. Returns the outputs.
  NamedValues run(const std::string& name, const NamedValues& inputs = {});
  Values& state(const std::string& name) { return state_.at(name); }

 private:
  Program program_;
  NamedValues state_;
};

}  // namespace scoria
