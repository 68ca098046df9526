#pragma once

// toml++ is slow to compile, so few files should include this.

#include <toml++/toml.h>

#include "base/files.h"

namespace scoria {

// However the file was saved. A syntax error is refused with its line.
toml::table read_toml(const Path& file);

}  // namespace scoria
