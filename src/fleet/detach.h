#pragma once

#include <functional>
#include <span>

#include "base/files.h"

namespace scoria::inline fleet {

// Runs `work` in a copy of this process that is no child of it and has a session of its own, so that what ends the
// caller, its group or its terminal spares the work. The copy appends its messages to `log`, and
// closes all other descriptors but those named. The caller must have one thread.
void run_detached(const Path& log, std::span<const int> kept_descriptors, const std::function<void()>& work);

}  // namespace scoria::inline fleet
