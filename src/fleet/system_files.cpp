#include "fleet/system_files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/text.h"

namespace scoria::inline fleet {

Path system_root() { return environment_variable("SCORIA_SYSROOT").value_or("/"); }

bool is_there(const Path& path) {
  std::error_code error;
  return std::filesystem::exists(path, error);
}

std::map<int, Path> numbered_entries(const Path& folder, const std::string& prefix) {
  std::map<int, Path> entries;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix)) continue;
    if (const auto number = whole_number<int>(name.substr(prefix.size()))) entries[*number] = entry.path();
  }
  return entries;
}

std::vector<int> parse_cpu_list(const std::string& text) {
  constexpr int kMostCpus = 1 << 14;
  std::vector<int> cpus;
  for (const std::string& range : split(text, ',')) {
    const auto first = whole_number<int>(range.substr(0, range.find('-'))),
               last = whole_number<int>(range.substr(range.find('-') + 1));
    for (int cpu = first.value_or(kMostCpus); cpu <= last.value_or(-1) && cpu < kMostCpus; ++cpu) cpus.push_back(cpu);
  }
  return cpus;
}

std::string cpu_list_text(const std::vector<int>& cpus) {
  std::string text;
  for (size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    text +=
        fmt::format("{}{}{}", first > 0 ? "," : "", cpus[first], last > first ? fmt::format("-{}", cpus[last]) : "");
  }
  return text;
}

DeviceFile device_file(const std::string& name) {
  using enum DeviceFile::Access;
  const Path file = system_root() / "dev" / name;
  struct stat status{};
  if (::stat(file.c_str(), &status) != 0) {
    // A simulator's files exist only for those who open them.
    if (Descriptor(::open(file.c_str(), O_RDWR | O_CLOEXEC)).get() >= 0) return {granted};
    return {is_there(system_root() / "dev") ? missing : unknown};
  }
  if (copy_forbids(file, S_IROTH | S_IWOTH)) return {denied, status.st_gid};
  // This consults a container's device rules too, and unlike opening the file does not wake the GPU.
  if (::access(file.c_str(), R_OK | W_OK) == 0) return {granted, status.st_gid};
  return {errno == EPERM ? missing : denied, status.st_gid};
}

}  // namespace scoria::inline fleet
