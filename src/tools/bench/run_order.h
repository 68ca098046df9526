#pragma once

#include "interop/milabench/suite.h"

namespace scoria::bench {

using namespace milabench;

// What a run is to do. Its folder keeps this, so that a resumed run does the same whatever became of the suite file.
// But people share that folder, so the values of `env` and other secrets stay in the suite file alone.
struct RunOrder {
  std::vector<Bench> benches;
  bool lacks_weighted = false;
  std::string size, device;
  int64_t gpus = 0, repeats = 1;
  std::string suite, environment_check;  // Stored only if some value is left out.
};

RunOrder without_secrets(RunOrder order);
void save_order(const RunOrder& order, const Path& folder);
RunOrder load_order(const Path& folder);
// Reads the values that save_order left out. Refuses if they have changed.
void restore_secrets(RunOrder& order);

}  // namespace scoria::bench
