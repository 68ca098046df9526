#include "engine/compiler/gpu/cards.h"

#include <utility>

namespace scoria::gpu {
namespace {

struct Product {
  std::string_view target, mark;  // The mark is a part of the driver's name for it.
  Card card;
  bool is_flagship = false;
};

// From the vendors' sheets. An MI250 is two devices, and this is one of them. Its fp32 peak is that of the matrix unit.
constexpr Product kProducts[] = {
    {"gfx90a", "MI250", {"Instinct MI250X (one die)", 110, 191.5e12, 47.9e12, 1.64e12, 64}, true},
    {"gfx90a", "MI250", {"Instinct MI250 (one die)", 104, 181e12, 45.3e12, 1.64e12, 64}},
    {"gfx90a", "MI210", {"Instinct MI210", 104, 181e12, 45.3e12, 1.64e12, 64}},
    {"gfx942", "MI300X", {"Instinct MI300X", 304, 1307e12, 163.4e12, 5.3e12, 192}, true},
    {"gfx942", "MI325X", {"Instinct MI325X", 304, 1307e12, 163.4e12, 6e12, 256}},
    {"gfx942", "MI300A", {"Instinct MI300A", 228, 980.6e12, 122.6e12, 5.3e12, 128}},
    {"gfx950", "MI355X", {"Instinct MI355X", 256, 2500e12, 157.3e12, 8e12, 288}, true},
    {"gfx950", "MI350X", {"Instinct MI350X", 256, 2310e12, 144.2e12, 8e12, 288}},
    {"gfx1030", "RX 6900 XT", {"Radeon RX 6900 XT", 80, 23e12, 23e12, 0.512e12, 16}, true},
    {"gfx1100", "RX 7900 XTX", {"Radeon RX 7900 XTX", 96, 123e12, 61.4e12, 0.96e12, 24}, true},
    {"gfx1100", "RX 7900 XT", {"Radeon RX 7900 XT", 84, 103e12, 51.6e12, 0.8e12, 20}},
    {"gfx1201", "RX 9070 XT", {"Radeon RX 9070 XT", 64, 195e12, 48.7e12, 0.64e12, 16}, true},
    {"gfx1201", "RX 9070", {"Radeon RX 9070", 56, 145e12, 36.1e12, 0.64e12, 16}},
    {"sm_80", "A100", {"A100 SXM 80 GB", 108, 312e12, 19.5e12, 2.039e12, 80}, true},
    {"sm_80", "A100 80GB PCIe", {"A100 PCIe 80 GB", 108, 312e12, 19.5e12, 1.94e12, 80}},
    {"sm_80", "-40GB", {"A100 40 GB", 108, 312e12, 19.5e12, 1.555e12, 40}},
    {"sm_89", "L40S", {"L40S", 142, 362e12, 91.6e12, 0.864e12, 48}},
    {"sm_90", "H100", {"H100 SXM", 132, 989e12, 67e12, 3.35e12, 80}, true},
    {"sm_90", "H100 PCIe", {"H100 PCIe", 114, 756e12, 51e12, 2e12, 80}},
    {"sm_90", "H100 NVL", {"H100 NVL", 132, 835e12, 60e12, 3.9e12, 94}},
    {"sm_90", "H200", {"H200 SXM", 132, 989e12, 67e12, 4.8e12, 141}},
    {"sm_90", "H200 NVL", {"H200 NVL", 132, 835e12, 60e12, 4.8e12, 141}},
    {"sm_90", "H20", {"H20", 78, 148e12, 44e12, 4e12, 96}},
    {"sm_100", "B200", {"B200", 148, 2250e12, 75e12, 7.7e12, 180}},
};

}  // namespace

std::optional<Card> flagship_of(std::string_view target) {
  for (const Product& product : kProducts) {
    if (product.target == target && product.is_flagship) return product.card;
  }
  return std::nullopt;
}

std::optional<Card> card_of(std::string_view target, std::string_view product, int compute_units) {
  std::optional<Card> card;
  // The longest mark wins, so that an H200 is no H20. Some drivers call every card "AMD Radeon Graphics".
  std::pair<size_t, bool> best_fit;
  for (const Product& known : kProducts) {
    const std::pair fit(product.find(known.mark) != std::string_view::npos ? known.mark.size() : 0,
                        known.card.compute_units == compute_units);
    if (known.target != target || fit <= best_fit) continue;
    best_fit = fit;
    card = known.card;
  }
  if (!card || compute_units >= card->compute_units) return card;
  const double share = static_cast<double>(compute_units) / card->compute_units;
  for (double* peak : {&card->bf16_flops, &card->f32_flops, &card->bytes_per_second}) *peak *= share;
  return card;
}

}  // namespace scoria::gpu
