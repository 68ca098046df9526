#pragma once

#include <string>

#include "base/files.h"

namespace scoria::inline train {

// The compiler's first errors, one for each line of the recipe, with the signatures that may have been meant or the
// header that has the name. `headers` is the folder of the public ones.
std::string explain_compile_errors(const std::string& diagnostics, const Path& headers);

}  // namespace scoria::inline train
