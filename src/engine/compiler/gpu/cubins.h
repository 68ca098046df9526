#pragma once

// NVIDIA's machine code. PTX runs on every later GPU, but the driver must compile it first, which takes a minute for a
// bundle. So where ptxas is installed, a bundle also has a cubin beside each module of PTX, for the one target.

#include <map>
#include <optional>
#include <set>

#include "base/files.h"
#include "engine/compiler/gpu/architecture.h"

namespace scoria::gpu {

struct Assembly {
  std::string cubin;
  std::string report;  // What ptxas says of each kernel's registers and memory.
};

// Empty without ptxas. Results are cached under scoria_home(). The modules must be the kernel cache's.
std::map<Path, Assembly> assemble(const std::set<Path>& modules, const Architecture& gpu, int jobs);

// Beside those modules that have none. If ptxas fails, it warns and leaves them as they are.
void add_cubins(std::set<Path> modules, const Architecture& gpu, int jobs);
// Nothing if there is none, or it is damaged.
std::optional<std::string> cubin_beside(const Path& module, const Architecture& gpu);

}  // namespace scoria::gpu
