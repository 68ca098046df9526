#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "base/files.h"

namespace scoria::inline base {

// `root` stands for "/", so that tests can supply /proc and /sys.

// Those in the affinity mask.
std::vector<int> allowed_cpus();
// Processors in the affinity mask, capped by the cgroup's quota.
int usable_cpus(const Path& root = "/");
// Bytes that can still be allocated: the least of the machine's, the cgroup's and the address-space limit's.
uint64_t available_memory(const Path& root = "/");
uint64_t peak_resident_bytes();
// Now, without mapped files and shared memory.
uint64_t private_resident_bytes();
std::string host_name();
std::string processor_name();
// Seconds since 1970.
double unix_time();

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace scoria::inline base
