#pragma once

#include "base/files.h"
#include "engine/runtime/session.h"
#include "report/table.h"

namespace scoria::inline train {

// Time by kernel, over all steps but the first of several, which also pays for touching memory.
class Trace {
 public:
  // For Session::run to fill during one step.
  std::vector<LaunchTiming>* begin_step();
  void end_step();

  // Slowest first.
  Table by_kernel() const;
  // With the sums.
  std::string table() const;
  // The last step, in Chrome's trace event format.
  void write(const Path& file) const;

 private:
  struct Total {
    double seconds = 0, flops = 0, bytes = 0;
    int64_t launches = 0;
    std::string place;
  };

  double steps_counted() const { return static_cast<double>(std::max<int64_t>(steps_ - 1, 1)); }

  std::vector<LaunchTiming> timings_;
  std::map<std::string, Total> totals_;
  int64_t steps_ = 0;
};

}  // namespace scoria::inline train
