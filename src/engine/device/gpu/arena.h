#pragma once

#include "engine/device/gpu/probes.h"

namespace scoria::gpu {

// A plan's memory: on the GPU, but for state that the plan keeps on the host, which is pinned there.
class Arena {
 public:
  // All but the workspace starts as zeros.
  Arena(const Plan& plan, Stream& stream, Probes& probes);

  // Offsets are the plan's.
  char* at(int64_t offset) const;
  void write(int64_t offset, const void* data, int64_t bytes);
  void read(int64_t offset, void* data, int64_t bytes);

  // Kernels add 64-bit offsets to one address, so they reach the host's part from there too.
  void* base() const { return on_gpu_.get(); }
  Launch with_offsets_from_base(Launch launch) const;

 private:
  Stream& stream_;
  int64_t host_bytes_;
  int64_t first_on_gpu_;  // Rounded down, so that offsets keep their alignment.
  Owned on_host_, on_gpu_;
};

}  // namespace scoria::gpu
