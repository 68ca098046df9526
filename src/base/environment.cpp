#include "base/environment.h"

#include <fmt/chrono.h>
#include <pwd.h>
#include <unistd.h>

#include <cstdlib>
#include <random>
#include <sstream>

#include "base/error.h"

namespace scoria {
namespace {

// An installed program is in PREFIX/bin; a built one is in the prefix itself.
Path prefix() {
  const Path folder = program_path().parent_path();
  return folder.filename() == "bin" ? folder.parent_path() : folder;
}

}  // namespace

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::vector<Path> folders_in(const char* variable) {
  std::vector<Path> folders;
  std::istringstream list(environment_variable(variable).value_or(""));
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  return folders;
}

std::optional<Path> find_program(const std::string& name, const std::vector<Path>& others) {
  std::vector<Path> folders = folders_in("PATH");
  folders.insert(folders.end(), others.begin(), others.end());
  for (const Path& folder : folders) {
    if (::access((folder / name).c_str(), X_OK) == 0) return folder / name;
  }
  return std::nullopt;
}

Path scoria_home() {
  if (const auto home = environment_variable("SCORIA_HOME")) return std::filesystem::absolute(*home);
  if (const auto cache = environment_variable("XDG_CACHE_HOME")) return Path(*cache) / "scoria";
  if (const auto home = environment_variable("HOME")) return Path(*home) / ".cache/scoria";
  if (const passwd* user = ::getpwuid(::getuid())) return Path(user->pw_dir) / ".cache/scoria";
  refuse("HOME is not set; set SCORIA_HOME to a folder for corpora and kernels");
}

Path new_run_folder() {
  const auto now = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
  return fmt::format("{}/{:%Y%m%d-%H%M%S}-{:04x}", kRunsFolder, now, std::random_device()() & 0xffff);
}

Path program_path() {
  // Read once: the link changes if the program is rebuilt while it runs.
  static const Path path = std::filesystem::read_symlink("/proc/self/exe");
  return path;
}

Path share_directory() { return prefix() / "share/scoria"; }

Path module_directory() { return prefix() / "lib/scoria"; }

Path compiler_path() {
  if (const auto chosen = environment_variable("SCORIA_CXX")) return *chosen;
  if (std::filesystem::exists(SCORIA_BUILD_COMPILER)) return SCORIA_BUILD_COMPILER;
  const Path beside = prefix() / "bin/clang++";
  if (std::filesystem::exists(beside)) return beside;
  refuse(
      "something must be compiled, but the compiler {} is not there\nRun ./x build again, set SCORIA_CXX to a clang++ "
      "22, or make a bundle for this run with scoria plan --bundle.",
      SCORIA_BUILD_COMPILER);
}

double scaled_timeout(double seconds) {
  const auto text = environment_variable("SCORIA_TIMEOUT_SCALE");
  if (!text) return seconds;
  char* end = nullptr;
  const double scale = std::strtod(text->c_str(), &end);
  if (*end != '\0' || !(scale > 0)) refuse("SCORIA_TIMEOUT_SCALE is '{}'; it must be a positive number", *text);
  return seconds * scale;
}

}  // namespace scoria
