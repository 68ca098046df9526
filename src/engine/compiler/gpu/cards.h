#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace scoria::gpu {

// A product's published peaks, without sparsity.
struct Card {
  std::string_view name;
  int compute_units = 0;
  double bf16_flops = 0, f32_flops = 0, bytes_per_second = 0;
  int64_t gigabytes = 0;
};

// The card that plans for a target assume, if it has one.
std::optional<Card> flagship_of(std::string_view target);

// By the name that its driver gives, or failing that by its compute units. A partition gets its share of the peaks.
std::optional<Card> card_of(std::string_view target, std::string_view product, int compute_units);

}  // namespace scoria::gpu
