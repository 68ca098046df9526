#include "base/environment.h"

#include <fmt/chrono.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <random>
#include <sstream>

#include "base/console.h"
#include "base/error.h"
#include "base/text.h"

namespace scoria::inline base {
namespace {

// An installed program is in PREFIX/bin; a built one is in the prefix itself.
Path prefix() {
  const Path folder = program_path().parent_path();
  return folder.filename() == "bin" ? folder.parent_path() : folder;
}

Path usual_home() {
  if (const auto cache = environment_variable("XDG_CACHE_HOME")) return std::filesystem::absolute(*cache) / "scoria";
  if (const auto home = environment_variable("HOME")) return std::filesystem::absolute(*home) / ".cache/scoria";
  const passwd* user = ::getpwuid(::getuid());
  return Path(user != nullptr ? user->pw_dir : "/nonexistent") / ".cache/scoria";
}

// Or in the folder above that would have to hold it.
bool can_write_in(Path folder) {
  while (::access(folder.c_str(), F_OK) != 0 && folder.has_relative_path()) folder = folder.parent_path();
  return ::access(folder.c_str(), W_OK | X_OK) == 0;
}

// Kernels are loaded from it, so nobody else may be able to write there.
Path spare_home(const Path& usual) {
  for (const Path parent : {environment_variable("TMPDIR").value_or("/var/tmp"), std::string("/tmp")}) {
    Path folder = std::filesystem::absolute(parent) / fmt::format("scoria-{}", ::geteuid());
    ::mkdir(folder.c_str(), 0700);
    struct stat status{};
    if (::lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != ::geteuid() ||
        (status.st_mode & (S_IWGRP | S_IWOTH)) != 0 || !can_write_in(folder))
      continue;
    note("{} cannot be written, so corpora and kernels go to {}; SCORIA_HOME chooses another folder", usual.string(),
         folder.string());
    // Children then need not say it again.
    ::setenv("SCORIA_HOME", folder.c_str(), 1);
    return folder;
  }
  refuse("{}: cannot write there; set SCORIA_HOME to a folder for corpora and kernels", usual.string());
}

}  // namespace

std::string release_version() { return SCORIA_VERSION; }

std::string release_commit() {
  const std::string commit(trimmed(read_tail(share_directory() / "commit", PATH_MAX)));
  return commit.empty() ? "unknown" : commit;
}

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
  Path usual = usual_home();
  if (can_write_in(usual)) return usual;
  static const Path spare = spare_home(usual);
  return spare;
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

Path toolchain_directory() {
  const std::string named = read_tail(module_directory() / "toolchain", PATH_MAX);
  return named.empty() ? prefix() : Path(trimmed(named));
}

Path compiler_path() {
  if (const auto chosen = environment_variable("SCORIA_CXX")) return *chosen;
  Path compiler = toolchain_directory() / "bin/clang++";
  if (::access(compiler.c_str(), X_OK) == 0) return compiler;
  refuse(
      "something must be compiled, but the compiler {} is not there\nBuild or install Scoria again, set SCORIA_CXX to "
      "a clang++ 22, or make a bundle for this run with scoria plan --bundle.",
      compiler.string());
}

std::vector<std::string> own_arguments() {
  std::vector<std::string> arguments = split(read_file("/proc/self/cmdline"), '\0');
  if (!arguments.empty()) arguments.pop_back();
  return arguments;
}

double scaled_timeout(double seconds) {
  const auto text = environment_variable("SCORIA_TIMEOUT_SCALE");
  if (!text) return seconds;
  char* end = nullptr;
  const double scale = std::strtod(text->c_str(), &end);
  if (*end != '\0' || !(scale > 0)) refuse("SCORIA_TIMEOUT_SCALE is '{}'; it must be a positive number", *text);
  return seconds * scale;
}

}  // namespace scoria::inline base
