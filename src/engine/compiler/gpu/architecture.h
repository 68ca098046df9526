#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/compiler/gpu/cards.h"

namespace scoria::inline compiler {
struct Target;
}

namespace scoria::gpu {

// GPUs that share a header in kernels/, and so a matrix unit.
struct Family {
  std::string_view name;  // Of that header.
  bool has_matrix_unit = false;
  bool has_f32_matrix_unit = false;
  bool has_float8_matrix_unit = false;
  bool has_tf32_matrix_unit = false;
};

// Kernels depend on this alone, never on the card at hand, so that they can be built where there is no GPU.
struct Architecture {
  std::string name;  // "gfx942", "sm_90".
  Family family;
  int wave = 32;
  int compute_units = 0;            // Of a typical card, for deciding how far to split work.
  std::optional<Card> card;         // The flagship, or on a device the card at hand. Only for figures.
  int64_t shared_bytes = 64 << 10;  // That one workgroup may have.
  bool has_async_copy = false;      // As kernels/common/loaders.h has it. Such a GPU has transposing reads too.
  bool has_warpgroups = false;      // It runs the kernels of kernels/hopper.

  bool is_amd() const { return name.starts_with("gfx"); }
};

// Refuses a name that is no GPU target. An AMD one that it has never heard of gets plain multiply-adds.
Target target_named(const std::string& name);

}  // namespace scoria::gpu
