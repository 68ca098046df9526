#include "engine/device/gpu/libraries.h"

#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <span>

#include "base/environment.h"
#include "base/error.h"
#include "base/module.h"
#include "base/text.h"
#include "fleet/ranks.h"

namespace scoria::gpu {
namespace {

const std::vector<Path> kSystemFolders{"/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"};

// Later versions sort later, so the matches are added in reverse.
void add_matches(std::vector<Path>& folders, const Path& root, const std::string& pattern) {
  std::string escaped;
  for (const char c : root.string())
    escaped += std::string_view("*?[]{}\\").find(c) == std::string::npos ? std::string{c} : std::string{'\\', c};
  glob_t matches{};
  if (::glob((escaped + "/" + pattern).c_str(), GLOB_BRACE | GLOB_ONLYDIR, nullptr, &matches) == 0) {
    const std::span found(matches.gl_pathv, matches.gl_pathc);
    folders.insert(folders.end(), found.rbegin(), found.rend());
  }
  ::globfree(&matches);
}

void add_wheels(std::vector<Path>& folders, const Path& prefix) {
  for (const char* package : {"_rocm_sdk_core", "_rocm_sdk_libraries*", "nvidia/cu*", "nvidia/nccl"})
    add_matches(folders, prefix, std::string("lib/python3*/{site,dist}-packages/") + package + "/lib");
}

}  // namespace

std::vector<Path> library_folders() {
  if (environment_variable("SCORIA_GPU_LIBRARIES")) return folders_in("SCORIA_GPU_LIBRARIES");
  std::vector<Path> folders;
  for (const char* variable : {"ROCM_PATH", "HIP_PATH", "CUDA_HOME"}) {
    if (const auto root = environment_variable(variable)) add_matches(folders, *root, "{lib64,lib}");
  }
  for (const Path& folder : folders_in("LD_LIBRARY_PATH")) folders.push_back(folder);
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    const auto prefix = environment_variable(variable);
    if (prefix) add_wheels(folders, *prefix);
    if (prefix) folders.push_back(Path(*prefix) / "lib");
  }
  for (const char* pattern :
       {"opt/rocm/lib", "opt/rocm/core*/lib", "opt/rocm-*/lib", "{usr/local,opt}/cuda/lib64", "usr/lib/wsl/lib"})
    add_matches(folders, "", pattern);
  folders.insert(folders.end(), kSystemFolders.begin(), kSystemFolders.end());
  if (const auto home = environment_variable("HOME")) add_wheels(folders, Path(*home) / ".local");
  if (const auto python = find_program("python3")) add_wheels(folders, python->parent_path().parent_path());
  add_wheels(folders, "/usr/local");
  return folders;
}

std::vector<Path> library_folders_for(const Path& runtime) {
  std::vector<Path> folders = library_folders();
  folders.insert(folders.begin(), runtime.parent_path());
  return folders;
}

bool is_known_to_loader(const char* name) {
  return !environment_variable("SCORIA_GPU_LIBRARIES") && Module::can_load(name);
}

std::optional<Path> find_library(const std::string& name, int oldest, const std::vector<Path>& folders) {
  const std::string stem = name + ".so.";
  for (const Path& folder : folders) {
    if ((folder / "").parent_path().filename() == "stubs") continue;
    std::error_code error;
    int newest = -1;
    for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
      const std::string file = entry.path().filename();
      if (!file.starts_with(stem)) continue;
      int version = -1;
      const char* end = file.data() + file.size();
      if (std::from_chars(file.data() + stem.size(), end, version).ptr == end) newest = std::max(newest, version);
    }
    if (newest >= oldest) return folder / (stem + std::to_string(newest));
    if (newest < 0 && std::filesystem::exists(folder / (name + ".so"), error)) return folder / (name + ".so");
  }
  return std::nullopt;
}

std::optional<Path> find_runtime(Vendor vendor) {
  std::vector<Path> folders = library_folders();
  if (vendor == Vendor::amd) return find_library("libamdhip64", 1, folders);
  // Every driver has this name. A libcuda.so without it is the stub, wherever it was copied to.
  std::erase_if(folders, [](const Path& folder) {
    std::error_code error;
    return !std::filesystem::exists(folder / "libcuda.so.1", error);
  });
  return find_library("libcuda", 1, folders);
}

// A process has one libstdc++, and ours is loaded first. A newer one serves both.
void restart_if_runtime_is_too_old(const std::string& load_error) {
  const std::string preloaded = environment_variable("LD_PRELOAD").value_or("");
  const size_t start = std::min(load_error.find("GLIBCXX_"), load_error.find("CXXABI_"));
  if (start == std::string::npos || preloaded.find("libstdc++") != std::string::npos) return;
  const std::string version = load_error.substr(start, load_error.find('\'', start) - start) + '\0';
  for (const Path& folder : library_folders()) {
    const Path runtime = folder / "libstdc++.so.6";
    if (std::error_code error;
        !std::filesystem::exists(runtime, error) || MappedFile(runtime).bytes().find(version) == std::string::npos)
      continue;
    // A rank cannot join its job twice.
    if (is_launched_rank())
      refuse("the GPU's libraries need a newer C++ runtime; start the ranks with LD_PRELOAD={}", runtime.string());
    std::vector<std::string> words = own_arguments();
    std::vector<char*> arguments(words.size() + 1);
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
    ::setenv("LD_PRELOAD", (preloaded + " " + runtime.string()).c_str(), 1);
    ::execv(program_path().c_str(), arguments.data());
  }
}

}  // namespace scoria::gpu
