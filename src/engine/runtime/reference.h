#pragma once

// Compares a device with the fp64 interpreter.

#include "engine/graph/interpreter.h"
#include "engine/runtime/session.h"

namespace scoria::inline runtime {

// Floats lie between -1 and 1, and integers between 0 and 4. All are exact in their type.
Values random_values(const TensorInfo& info, unsigned seed);
NamedValues random_inputs(const Function& function, unsigned seed);

void write_values(Session& session, const Slot& slot, const Values& values);
Values read_values(Session& session, const Slot& slot);
NamedValues run_function(Session& session, const std::string& function, const NamedValues& inputs);

// The L2 distance over the L2 norm of `expected`, or over `least_norm` if that is larger. A NaN gives infinity.
double relative_error(const Values& actual, const Values& expected, double least_norm = 1e-30);

// What a program's functions give when run in turn, from random state and inputs.
class Reference {
 public:
  explicit Reference(const Program& program);

  // Runs the same on a session of the whole program. Gives the error of every output and all state, by name.
  std::map<std::string, double> errors_of(Session& session) const;

 private:
  struct Call {
    std::string function;
    NamedValues inputs, outputs;
  };

  NamedValues first_state_, last_state_;
  std::vector<Call> calls_;
};

}  // namespace scoria::inline runtime
