#pragma once

// Reads /sys, /proc and /dev, where any file may be absent, unreadable or odd. SCORIA_SYSROOT stands for "/".

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/system_text.h"

namespace scoria::inline fleet {

Path system_root();
bool is_there(const Path& path);

// Entries named `prefix` and a number, by that number.
std::map<int, Path> numbered_entries(const Path& folder, const std::string& prefix = "");
// "0-3,8" as 0, 1, 2, 3 and 8.
std::vector<int> parse_cpu_list(const std::string& text);
std::string cpu_list_text(const std::vector<int>& cpus);

struct DeviceFile {
  // Unknown under a root with no dev folder. One that a container's rules withhold is missing.
  enum class Access : uint8_t { unknown, granted, missing, denied };
  Access access = Access::unknown;
  int64_t group = -1;
};
// `name` is as in "dri/renderD128".
DeviceFile device_file(const std::string& name);

}  // namespace scoria::inline fleet
