#include "tools/bench/workload/observer.h"

#include "base/console.h"
#include "train/agreement.h"

namespace scoria::bench {

void tell(const Json& event) {
  if (is_first_rank()) print_result(to_text(event) + "\n");
}

double Observer::fraction_done() const {
  if (observations_ > 0 && is_late()) return 1;
  return static_cast<double>(observations_) / static_cast<double>(duration_.observations);
}

void Observer::add_step(double items, double seconds) {
  // A short limit cuts the warm-up too, but never its first step, which loads kernels and touches the memory.
  const bool is_warm = steps_ >= duration_.warmup || (steps_ > 0 && is_late());
  ++steps_;
  seconds_ += seconds;
  if (!is_warm) return;
  tell({{"task", "train"}, {"rate", items / seconds}, {"units", units_}});
  tell({{"progress", {++observations_, duration_.observations}}});
}

}  // namespace scoria::bench
