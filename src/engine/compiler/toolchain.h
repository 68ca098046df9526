#pragma once

#include <string>
#include <vector>

#include "engine/compiler/plan.h"
#include "fleet/process.h"

namespace scoria::inline compiler {

// Builds a shared library, with `flags` besides those that every module has.
Command module_build_command(const Path& source, const Path& library, const std::vector<std::string>& flags);

// Holds the headers that kernels include.
Path kernel_headers();
// A file of kernels is the preamble and then their definitions. On a GPU, `header` is theirs.
std::string kernel_preamble(const Target& target, std::string_view header = "library.h");
std::string kernel_definition(const KernelSource& kernel, const std::string& symbol);

// Builds such a file into a shared library, an AMD code object or PTX.
Command kernel_build_command(const Target& target, const Path& source, const Path& result);
std::string kernel_extension(const Target& target);
// A digest of the flags, the definition and the headers that it reaches. SCORIA_CXX is not part of it.
std::string kernel_key(const KernelSource& kernel, const Target& target);

}  // namespace scoria::inline compiler
