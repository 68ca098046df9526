#pragma once

// Files of the times that jobs have taken.

#include "tools/jobs/history.h"

namespace scoria::jobs {

// PyTorch's test-times.json, of which `key` chooses a part as in "linux-rocm/default"; a plain {name: seconds}; or a
// run's folder or results.
Times read_times(const Path& file, const std::string& key);
// In the plain form.
void write_times(const Path& file, const Times& times);

}  // namespace scoria::jobs
