#pragma once

#include "fleet/slots.h"
#include "tools/bench/hosts.h"
#include "tools/bench/run_order.h"

namespace scoria::bench {

// Runs, one bench after another, whatever has no whole files in `folder`, until an interrupt or for at most `seconds`.
// A bench that has failed is not tried again, since that would hide a flaky machine.
void run_benches(const RunOrder& order, const Slots& slots, const Hosts& hosts, const Path& folder, double seconds);

}  // namespace scoria::bench
