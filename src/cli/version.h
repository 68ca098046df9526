#pragma once

#include <string>

namespace scoria::cli {

// The version on its first line, and then what the program finds on this machine. No GPU's library is loaded.
std::string version_text();

}  // namespace scoria::cli
