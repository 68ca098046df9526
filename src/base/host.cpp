#include "base/host.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

namespace scoria {
namespace {

// The number at `position` among a file's words. "max" and -1, which mean no limit, give nothing.
std::optional<uint64_t> number_in(const Path& file, int position = 0) {
  std::ifstream stream(file);
  int64_t value = -1;
  for (int i = 0; i <= position; ++i) stream >> value;
  if (!stream || value < 0) return std::nullopt;
  return value;
}

// The number after `key` in a file of "key value" lines.
std::optional<uint64_t> field_in(const Path& file, const std::string& key) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    std::istringstream words(line);
    std::string name;
    uint64_t value = 0;
    if (words >> name >> value && name == key) return value;
  }
  return std::nullopt;
}

// This process's cgroup and its ancestors, whose limits all apply: version 2's, and version 1's for `controller`.
std::vector<Path> cgroup_folders(const Path& root, const std::string& controller) {
  std::vector<Path> folders;
  std::ifstream stream(root / "proc/self/cgroup");
  for (std::string line; std::getline(stream, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    Path folder = root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller);
    folders.push_back(folder);
    for (const Path& part : Path(line.substr(second + 1)).relative_path()) folders.push_back(folder /= part);
  }
  return folders;
}

}  // namespace

std::vector<int> allowed_cpus() {
  std::vector<cpu_set_t> mask(16);  // 16,384 processors.
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (::sched_getaffinity(0, bytes, mask.data()) != 0) return {0};
  std::vector<int> cpus;
  for (int cpu = 0; cpu < static_cast<int>(8 * bytes); ++cpu) {
    if (CPU_ISSET_S(cpu, bytes, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

int usable_cpus(const Path& root) {
  uint64_t cpus = allowed_cpus().size();
  for (const Path& folder : cgroup_folders(root, "cpu")) {
    const bool version2 = std::filesystem::exists(folder / "cpu.max");
    const auto quota = number_in(folder / (version2 ? "cpu.max" : "cpu.cfs_quota_us"));
    const auto period = version2 ? number_in(folder / "cpu.max", 1) : number_in(folder / "cpu.cfs_period_us");
    // Rounded down: a throttled thread stalls the others at every barrier.
    if (quota && period && *period > 0) cpus = std::min(cpus, *quota / *period);
  }
  return static_cast<int>(std::max<uint64_t>(cpus, 1));
}

uint64_t available_memory(const Path& root) {
  uint64_t available = std::numeric_limits<uint64_t>::max();
  const auto cap = [&](uint64_t limit, uint64_t used) {
    available = std::min(available, limit - std::min(limit, used));
  };
  if (const auto kilobytes = field_in(root / "proc/meminfo", "MemAvailable:")) cap(*kilobytes * 1024, 0);
  for (const Path& folder : cgroup_folders(root, "memory")) {
    // Page cache can be reclaimed, so only anonymous memory counts as used.
    const Path usage = folder / "memory.stat";
    if (const auto limit = number_in(folder / "memory.max")) cap(*limit, field_in(usage, "anon").value_or(0));
    if (const auto limit = number_in(folder / "memory.limit_in_bytes"))
      cap(*limit, field_in(usage, "total_rss").value_or(0));
  }
  rlimit address_space{};
  if (::getrlimit(RLIMIT_AS, &address_space) == 0 && address_space.rlim_cur != RLIM_INFINITY) {
    cap(address_space.rlim_cur, field_in(root / "proc/self/status", "VmSize:").value_or(0) * 1024);
  }
  return available;
}

uint64_t peak_resident_bytes() { return field_in("/proc/self/status", "VmHWM:").value_or(0) * 1024; }

uint64_t private_resident_bytes() { return field_in("/proc/self/status", "RssAnon:").value_or(0) * 1024; }

std::string host_name() {
  utsname system{};
  ::uname(&system);
  return system.nodename;
}

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace scoria
