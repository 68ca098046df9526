// STREAM's triad: two arrays are read and one is written. The full size is larger than any cache.
#include <scoria/workload.h>
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> megabytes{"megabytes", sized(32, 1024)};  // Of each array.
const Hyper<int> passes{"passes", sized(2, 20)};           // In a step.

void workload(Scope root) {
  count_items(3e-9 * 0x1p20 * megabytes * passes, "GB");
  const auto array = [&](const char* name) {
    return state(root / name, {int64_t{256} * megabytes, 1024}, uniform(-1, 1));
  };
  stage("triad", passes, [&](Tensor) { assign(array("c"), array("a") + 3 * array("b")); });
}

SCORIA_WORKLOAD(workload);
