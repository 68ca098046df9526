#pragma once

#include "interop/torchtitan/config.h"

namespace scoria::torchtitan {

// The values of the job that torchtitan's --module and --config name. Of two for one key, the first counts. Refuses
// another name, with those that there are.
std::vector<Override> named_job(const std::string& module, const std::string& config);

}  // namespace scoria::torchtitan
