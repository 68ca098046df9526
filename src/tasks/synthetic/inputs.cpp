#include "tasks/synthetic/inputs.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "base/hash.h"
#include "engine/device/world.h"

namespace scoria::synthetic {
namespace {

// SplitMix64, which can start anywhere in its sequence.
uint64_t bits_at(uint64_t key, uint64_t index) {
  uint64_t x = key + index * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

uint32_t word_of(const SyntheticInput& input, uint64_t bits) {
  if (input.kind == SyntheticInput::Kind::ids) return static_cast<uint32_t>(bits % input.count);
  const auto fraction = [&](int shift) { return (static_cast<float>(bits >> shift & 0x7fffff) + 0.5F) * 0x1p-23F; };
  if (input.kind == SyntheticInput::Kind::uniform) return std::bit_cast<uint32_t>(fraction(0));
  return std::bit_cast<uint32_t>(std::sqrt(-2 * std::log(fraction(0))) *
                                 std::cos(2 * std::numbers::pi_v<float> * fraction(32)));
}

}  // namespace

void fill_inputs(const RecordedWorkload& workload, int64_t seed, Session& session) {
  const World& world = World::current();
  for (const auto& [function, plan] : session.plan().functions) {
    for (const auto& [name, slot] : plan.inputs) {
      if (!workload.inputs.contains(name)) continue;
      const SyntheticInput& input = workload.inputs.at(name);
      const int64_t rows = input.shape[0];
      const int64_t first =
          slot.shape[0] == rows ? 0 : part_start(rows, world.rank(), world.size()) * (product(input.shape) / rows);
      const uint64_t key = bits_at(hash64(name), seed);
      std::vector<uint32_t> words(product(slot.shape));
      for (size_t i = 0; i < words.size(); ++i) words[i] = word_of(input, bits_at(key, first + i));
      session.write(slot, words.data(), slot.bytes());
    }
  }
}

}  // namespace scoria::synthetic
