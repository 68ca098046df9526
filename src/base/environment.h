#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace scoria::inline base {

// As in "0.1.0".
std::string release_version();
// That of the build, or "unknown".
std::string release_commit();

// An empty variable counts as unset.
std::optional<std::string> environment_variable(const char* name);

// Those of a variable such as PATH.
std::vector<Path> folders_in(const char* variable);
// On the PATH, or else in one of `others`.
std::optional<Path> find_program(const std::string& name, const std::vector<Path>& others = {});

// SCORIA_HOME, or `scoria` under the XDG cache folder, or a temporary folder if that is read-only. Holds corpora
// and kernels.
Path scoria_home();

constexpr const char* kRunsFolder = "runs";
// A name in that folder that no other run has.
Path new_run_folder();

Path program_path();
// With the program's name first.
std::vector<std::string> own_arguments();
// Files installed with the program: share/scoria and lib/scoria.
Path share_directory();
Path module_directory();
// The prefix of the compiler, Open MPI and the libraries that came with the program.
Path toolchain_directory();

// The clang++ that builds recipes and kernels: SCORIA_CXX, or the one installed with the program.
Path compiler_path();

// `seconds` times SCORIA_TIMEOUT_SCALE.
double scaled_timeout(double seconds);

}  // namespace scoria::inline base
