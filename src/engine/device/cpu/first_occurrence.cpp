#include <algorithm>
#include <bit>

#include "engine/device/cpu/kernels.h"

namespace scoria::cpu {

// A hash table of positions, with open addressing, at most a quarter full.
Kernel prepare(const FirstOccurrenceOp& op, Workshop& workshop) {
  const int bits = std::bit_width(static_cast<uint64_t>(op.count)) + 2;
  const uint64_t slots = uint64_t{1} << bits;
  workshop.reserve_scratch(static_cast<int64_t>(slots));
  return [op, bits, slots, &workshop](void* const* operands) {
    constexpr Word kEmpty = ~Word{0};
    const auto* ids = static_cast<const uint32_t*>(operands[0]);
    auto* first = static_cast<uint32_t*>(operands[1]);
    Word* table = workshop.scratch(0);
    std::fill_n(table, slots, kEmpty);
    for (uint32_t i = 0; i < op.count; ++i) {
      uint64_t slot = ids[i] * 0x9e3779b97f4a7c15ULL >> (64 - bits);
      while (table[slot] != kEmpty && ids[table[slot]] != ids[i]) slot = (slot + 1) & (slots - 1);
      first[i] = table[slot] = std::min(table[slot], i);
    }
  };
}

}  // namespace scoria::cpu
