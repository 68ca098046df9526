#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "engine/device/gpu/driver_api.h"
#include "fleet/gpus.h"

namespace scoria::gpu {

struct GpuInfo {
  Vendor vendor = Vendor::amd;
  int ordinal = 0;
  std::string product, architecture;
  int compute_units = 0;
  uint64_t memory_bytes = 0;
  bool is_integrated = false;
  std::string address;  // On the PCI bus.

  // "hip:0".
  std::string name() const;
};

// A call into the driver has failed.
struct DriverError : Error {
  DriverError(const std::string& message, int status) : Error(ExitStatus::failed, message), code(status) {}
  int code;
};

// The HIP runtime or the CUDA driver, loaded and started.
class Driver : public DriverApi {
 public:
  // Throws an Error that says why it cannot be had. One that has no GPU to offer is no error.
  static const Driver& of(Vendor vendor);

  Vendor vendor() const { return vendor_; }
  const Path& library() const { return library_; }
  // "HIP 6.3.42134".
  const std::string& release() const { return release_; }
  const std::vector<GpuInfo>& gpus() const { return gpus_; }

  // Later calls of this thread go to that GPU.
  void select(int ordinal) const;
  // Lets the selected GPU reach the peer's memory. False if the two cannot do that.
  bool enable_peer(int selected, int peer) const;
  // Fails with the driver's words unless the status is success. `action` completes "cannot ...".
  void check(int status, std::string_view action) const;

 private:
  explicit Driver(Vendor vendor);
  void bind();
  void bind_for_hopper();
  void read_release();
  int device_of(int ordinal) const;
  Handle context_of(int ordinal) const;
  GpuInfo describe(int ordinal) const;

  Vendor vendor_;
  Path library_;
  std::string release_;
  std::vector<GpuInfo> gpus_;
};

// "hip" or "cuda".
const char* kind_of(Vendor vendor);

}  // namespace scoria::gpu
