#pragma once

// The environment as the vendors' runtimes read it. Unlike Scoria, most of them take an empty variable for a value.
// AMD's rules are those of ROCm's clr, ROCR-Runtime and libhsakmt; NVIDIA's are from its manuals and NCCL's source.

#include <optional>
#include <string>
#include <vector>

#include "fleet/gpus.h"

namespace scoria::inline fleet {

// Nothing only if it is unset.
std::optional<std::string> raw_variable(const std::string& name);

// HIP's flags go through atoi, so an empty one is false and not the default.
std::optional<bool> hip_switch(const char* name);
// Empty stands for unset. So that the two can be told apart, an empty value becomes a space.
std::string hip_text(const char* name);

struct VariableFault {
  std::string name, value, effect;
  bool stops_gpus = false;  // Otherwise it slows them, or breaks only a library.

  // "NAME='value' effect".
  std::string text() const;
};

// Of this process, for that vendor's GPUs. The masks are not among them: see visibility.h.
std::vector<VariableFault> variable_faults(Vendor vendor);

// The target that a value of HSA_OVERRIDE_GFX_VERSION names, or an empty one for 0.0.0. Nothing if it is malformed.
std::optional<std::string> gfx_override(const std::string& value);

}  // namespace scoria::inline fleet
