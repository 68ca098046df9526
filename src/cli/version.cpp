#include "cli/version.h"

#include <fmt/ranges.h>
#include <scoria/recipe.h>

#include "base/environment.h"
#include "base/formats.h"
#include "engine/device/gpu/libraries.h"
#include "fleet/ranks.h"
#include "report/table.h"

namespace scoria::cli {
namespace {

// Links are followed, since the real name has the whole version.
std::string found_file(const std::optional<Path>& file) {
  std::error_code error;
  const Path real = file ? std::filesystem::canonical(*file, error) : Path();
  return real.empty() ? "not found" : real.string();
}

std::optional<Path> found_compiler() try {
  const Path chosen = compiler_path();
  return chosen.has_parent_path() ? chosen : find_program(chosen);
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

std::string version_text() {
  Table table;
  table.rows = {{"commit", release_commit()},
                {"compiler", found_file(found_compiler())},
                {"mpirun", find_mpirun().value_or("not found").string()},
                {"git", found_file(find_program("git"))}};
  const std::vector<Path> own{toolchain_directory() / "lib"}, vendors = gpu::library_folders();
  for (const auto& [title, name] : {std::pair{"oneDNN", "libdnnl"},
                                    {"Parquet", "libparquet"},
                                    {"Open MPI", "libmpi"},
                                    {"SQLite", "libsqlite3"},
                                    {"curl", "libcurl"}})
    table.rows.push_back({title, found_file(gpu::find_library(name, 0, own))});
  table.rows.push_back({"HIP", found_file(gpu::find_runtime(Vendor::amd))});
  table.rows.push_back({"CUDA driver", found_file(gpu::find_runtime(Vendor::nvidia))});
  for (const auto& [title, name] : {std::pair{"hipBLASLt", "libhipblaslt"},
                                    {"rocBLAS", "librocblas"},
                                    {"RCCL", "librccl"},
                                    {"cuBLASLt", "libcublasLt"},
                                    {"NCCL", "libnccl"},
                                    {"NVML", "libnvidia-ml"}})
    table.rows.push_back({title, found_file(gpu::find_library(name, 0, vendors))});
  std::vector<std::string> formats{fmt::format("recipe API {}", kRecipeApiVersion)};
  for (const StoredFormat& format : kStoredFormats) formats.push_back(fmt::format("{} {}", format.noun, format.number));
  table.rows.push_back({"formats", fmt::format("{}", fmt::join(formats, ", "))});
  return fmt::format("scoria {}\n{}", release_version(), table.text());
}

}  // namespace scoria::cli
