#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "fleet/gpus.h"

namespace scoria::gpu {

// Where the vendors' libraries are sought, in order: SCORIA_GPU_LIBRARIES alone if it is set; otherwise ROCM_PATH and
// its like, LD_LIBRARY_PATH, the active Python environment's wheels, and the usual system folders.
std::vector<Path> library_folders();

// Those, after the folder of a GPU's runtime, since what lies beside it was built for it.
std::vector<Path> library_folders_for(const Path& runtime);
// The loader knows more folders, from ld.so.conf. It loads the library to find out.
bool is_known_to_loader(const char* name);

// The first folder's newest `name`.so.N with N at least `oldest`, or else its `name`.so. Nothing is loaded.
// The CUDA toolkit's `stubs`, which are only for linking, are passed over.
std::optional<Path> find_library(const std::string& name, int oldest, const std::vector<Path>& folders);

// HIP's or CUDA's, of any version, so that one which is too old can be named as that.
std::optional<Path> find_runtime(Vendor vendor);

// If `load_error` says that a library needs a newer C++ runtime than ours, and the system has one, starts this program
// again with that. Otherwise it returns.
void restart_if_runtime_is_too_old(const std::string& load_error);

}  // namespace scoria::gpu
