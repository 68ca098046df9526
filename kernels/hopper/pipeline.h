#pragma once

// What Hopper's kernels share. A workgroup fills its multiprocessor and stays there, taking one piece of work after
// another. Its warpgroups have different jobs, and hand tiles to each other through rings in shared memory. So the next
// piece's operands arrive while this one is finished.

#include "nvidia/hopper.h"

// The call of each piece of work in turn. An instance of the operation has `Pieces` of them, and `Maps` tensor maps.
template <unsigned Pieces, int Entries, int Instances, int Maps>
struct PersistentCall : Call {
  const long* table;
  const TensorMap *all_maps, *maps = nullptr;

  INLINE PersistentCall(char* arena, const long* table, const TensorMaps<Instances * Maps>& of_all)
      : Call{arena, table, 0}, table(table), all_maps(of_all.each) {}

  // False if this workgroup has no piece in that round. Each round is dealt out from another workgroup on: under a
  // causal mask the pieces' lengths repeat, and some workgroups would always get the long ones.
  INLINE bool move_to(unsigned round, auto renumbered) {
    const unsigned number = round * group_count() + (group_index() + round) % group_count();
    if (number >= Pieces * Instances) return false;
    const unsigned instance = Instances == 1 ? 0 : renumbered(number) / Pieces;
    entries = table + instance * Entries;
    maps = all_maps + instance * Maps;
    group = renumbered(number) - instance * Pieces;
    return true;
  }
  INLINE bool move_to(unsigned round) {
    return move_to(round, [](unsigned number) { return number; });
  }
};

// Of 16-bit elements, as the TMA writes it and wgmma reads it. Columns are contiguous, in blocks of at most 128 bytes.
// Both swizzle the 16-byte chunks of each eight rows by their addresses, which is why the tile is so aligned.
template <int Rows, int Columns>
struct alignas(1024) SwizzledTile {
  static constexpr int kBlock = min(Columns, 64), kBlocks = Columns / kBlock, kRowBytes = 2 * kBlock;
  char blocks[kBlocks][Rows][kRowBytes];

  // Of the part that begins there. Its fields count 16 bytes: the address, the distance between blocks, and that
  // between groups of eight rows. The top bits name the swizzle.
  INLINE unsigned long descriptor(unsigned row, unsigned column) const {
    constexpr unsigned kHigh = (8 * kRowBytes / 16) | (kRowBytes == 128 ? 1u : 2u) << 30;
    const unsigned offset = (column / kBlock * Rows + row) * (kRowBytes / 16) + column % kBlock / 8;
    const unsigned low = shared_address(this) / 16 + (Rows * kRowBytes / 16 << 16) + offset;
    return __builtin_bit_cast(unsigned long, U<2>{low, kHigh});
  }
};

// A stage is full once its producers have arrived and their copies have landed, and empty once its consumers have left.
// Both count waves.
template <int Stages>
struct RingBarriers {
  Mbarrier full[Stages], empty[Stages];

  // For one thread. A barrier() must follow.
  INLINE void set_up(unsigned producers, unsigned consumers) {
    UNROLL
    for (int stage = 0; stage < Stages; ++stage) {
      mbarrier_init(full + stage, producers);
      mbarrier_init(empty + stage, consumers);
    }
  }
};

// One wave's view of a ring. It either fills the stages in turn, or takes and releases them in turn.
template <class Stage, int Stages>
class Ring {
 public:
  INLINE Ring(Stage (&stages)[Stages], RingBarriers<Stages>& barriers) : stages_(stages), barriers_(barriers) {}

  // One lane calls start(stage, barrier), whose copies must come to `bytes`.
  INLINE void load(unsigned bytes, auto start) {
    mbarrier_wait(barriers_.empty + next_, parity_ ^ 1);
    if (is_elected()) {
      mbarrier_arrive_expecting(barriers_.full + next_, bytes);
      start(stages_[next_], barriers_.full + next_);
    }
    advance();
  }
  // All lanes call write(stage).
  INLINE void fill(auto write) {
    mbarrier_wait(barriers_.empty + next_, parity_ ^ 1);
    write(stages_[next_]);
    arrive(barriers_.full + next_);
    advance();
  }

  INLINE Stage& take() {
    mbarrier_wait(barriers_.full + next_, parity_);
    Stage& stage = stages_[next_];
    advance();
    return stage;
  }
  // The stage that was taken last, or with `Later`, so many before it.
  template <unsigned Later = 0>
  INLINE void release() {
    arrive(barriers_.empty + (next_ > Later ? next_ - Later - 1 : next_ + Stages - Later - 1));
  }

 private:
  static INLINE void arrive(Mbarrier* at) {
    wave_barrier();
    if (is_elected()) mbarrier_arrive(at);
  }
  INLINE void advance() {
    parity_ ^= next_ == Stages - 1 ? 1 : 0;
    next_ = next_ == Stages - 1 ? 0 : next_ + 1;
  }

  Stage* stages_;
  RingBarriers<Stages>& barriers_;
  unsigned next_ = 0, parity_ = 0;
};

// Writes the columns from First to End of a wave's 16 rows of sums. `rows` is the place of its first row's column
// First.
template <int First, int End, int Stride, class Held, int N>
INLINE void put_sums(Held* rows, const float (&sums)[N], F<2> factors = 1) {
  Held* const own = rows + lane_index() / 4 * Stride + lane_index() % 4 * 2;
  UNROLL
  for (int i = First / 2; i < End / 2; i += 2) {
    const int half = i / 2 % 2;
    store_rounded(own + 8 * half * Stride + (i / 4 * 8 - First), F<2>{sums[i], sums[i + 1]} * factors[half]);
  }
}
