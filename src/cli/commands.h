#pragma once

#include "cli/flags.h"

namespace scoria {

// One function a command, each defined in the file of its name.

}  // namespace scoria
