#pragma once

#include "bench/suite.h"

namespace scoria::bench {

// What a run is to do. Its folder keeps this, so that a resumed run does the same whatever became of the suite file.
struct RunOrder {
  std::vector<Bench> benches;
  bool lacks_weighted = false;
  std::string size, device;
  int64_t gpus = 0, repeats = 1;
};

void save_order(const RunOrder& order, const Path& folder);
RunOrder load_order(const Path& folder);

}  // namespace scoria::bench
