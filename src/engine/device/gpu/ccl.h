#pragma once

#include "engine/device/gpu/ccl_api.h"
#include "engine/device/gpu/driver.h"

namespace scoria::gpu {

// RCCL or NCCL, loaded.
class Ccl : public CclApi {
 public:
  // Refuses if it is missing or too old.
  explicit Ccl(const Driver& driver);

  // "RCCL 2.22.3".
  const std::string& release() const { return release_; }
  // Fails with the library's words unless the status is success. `action` completes "cannot ...".
  void check(int status, std::string_view action) const;

 private:
  std::string release_;
};

}  // namespace scoria::gpu
