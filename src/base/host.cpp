#include "base/host.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "base/system_text.h"
#include "base/text.h"

namespace scoria::inline base {
namespace {

// The number at `position` among a file's words. "max" and -1, which mean no limit, give nothing.
std::optional<uint64_t> number_in(const Path& file, size_t position = 0) {
  const std::vector<std::string> words = split(system_text(file), ' ');
  return position < words.size() ? whole_number<uint64_t>(words[position]) : std::nullopt;
}

// This process's cgroup and its ancestors, whose limits all apply: version 2's, and version 1's for `controller`.
std::vector<Path> cgroup_folders(const Path& root, const std::string& controller) {
  std::vector<Path> folders;
  for (const std::string& line : split(system_text(root / "proc/self/cgroup"), '\n')) {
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
  const auto machine = system_fields(root / "proc/meminfo");
  if (machine.contains("MemAvailable")) cap(machine.at("MemAvailable") * 1024, 0);
  for (const Path& folder : cgroup_folders(root, "memory")) {
    // Page cache can be reclaimed, so only anonymous memory counts as used.
    const Path usage = folder / "memory.stat";
    if (const auto limit = number_in(folder / "memory.max")) cap(*limit, system_fields(usage)["anon"]);
    if (const auto limit = number_in(folder / "memory.limit_in_bytes")) cap(*limit, system_fields(usage)["total_rss"]);
  }
  rlimit address_space{};
  if (::getrlimit(RLIMIT_AS, &address_space) == 0 && address_space.rlim_cur != RLIM_INFINITY) {
    cap(address_space.rlim_cur, system_fields(root / "proc/self/status")["VmSize"] * 1024);
  }
  return available;
}

uint64_t peak_resident_bytes() { return system_fields("/proc/self/status")["VmHWM"] * 1024; }

uint64_t private_resident_bytes() { return system_fields("/proc/self/status")["RssAnon"] * 1024; }

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name")) return std::string(trimmed(line.substr(line.find(':') + 1)));
  }
  return "unknown";
}

std::string host_name() {
  utsname system{};
  ::uname(&system);
  return system.nodename;
}

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace scoria::inline base
