#pragma once

#include <string>
#include <vector>

#include "fleet/process.h"

namespace scoria {

// Part of every cache key. The program is built with the clang that it later calls.
std::string toolchain_name();

// Builds a shared library, with `flags` besides those that every module has.
Command module_build_command(const Path& source, const Path& library, const std::vector<std::string>& flags);

}  // namespace scoria
