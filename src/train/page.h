#pragma once

#include "base/json.h"
#include "train/trace.h"

namespace scoria::inline train {

// A run's report, with curves from its file of events. `result` is the "end" event.
std::string page_of_run(const Path& events, const Json& result, const std::string& device, const Trace& trace);

}  // namespace scoria::inline train
