#pragma once

// Low-rank adapters (Hu et al., 2021): a linear layer's W x becomes W x + (alpha / rank) B A x, and only A and B train.

#include <algorithm>
#include <string>
#include <vector>

namespace scoria {

constexpr std::string_view kAdapterIn = ".lora_A.weight", kAdapterOut = ".lora_B.weight";

inline bool is_adapter(std::string_view parameter) {
  return parameter.ends_with(kAdapterIn) || parameter.ends_with(kAdapterOut);
}

// A weight's name without its ".weight".
inline std::string layer_of(const std::string& weight) {
  return weight.ends_with(".weight") ? weight.substr(0, weight.rfind('.')) : weight;
}

struct Adapters {
  int64_t rank = 0;  // 0 for none.
  double alpha = 0;
  std::vector<std::string> layers;  // The ends of their names, as peft matches them. With none, all in the blocks.
  bool are_transposed = false;      // The weights are [inputs, outputs], as GPT-2's.

  double scale() const { return alpha / static_cast<double>(rank); }
  bool freezes(std::string_view parameter) const { return rank > 0 && !is_adapter(parameter); }
  static bool is_named(const std::string& layer, const std::string& end) { return ("." + layer).ends_with("." + end); }
  bool adapts(const std::string& layer, bool is_in_block) const {
    return layers.empty() ? is_in_block : std::ranges::any_of(layers, [&](auto& end) { return is_named(layer, end); });
  }
  bool operator==(const Adapters&) const = default;
};

}  // namespace scoria
