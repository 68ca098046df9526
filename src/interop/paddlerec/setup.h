#pragma once

#include "interop/paddlerec/commands.h"
#include "interop/paddlerec/config.h"
#include "tasks/rows/setup.h"

namespace scoria::paddlerec {

using namespace rows;
using rows::Part;

// The task's settings as a config gives them, with its model recorded.
class Setup : public rows::Setup {
 public:
  // `usual_precision` is what auto stands for.
  Setup(const ModelOptions& options, DType usual_precision, int ranks, bool keeps_gradients = false)
      : Setup(Config(options.config, options.overrides), options, usual_precision, ranks, keeps_gradients) {}

  // `flags` has what the command line gives of it.
  RunSpec spec(RunSpec flags) const;

  Config config;

 private:
  Setup(Config read, const ModelOptions& options, DType usual_precision, int ranks, bool keeps_gradients);
};

// Does nothing unless PaddleRec has saved there.
void refuse_pickles_in(const Path& checkpoint);

}  // namespace scoria::paddlerec
