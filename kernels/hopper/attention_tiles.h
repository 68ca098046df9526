#pragma once

// What attention's kernels for Hopper share. Two warpgroups each own 64 positions of one side, and one wave of a third
// starts the copies. The positions lie in the lanes as in common/attention_tiles.h, which calls them columns, though
// they are the rows of wgmma's sums. The other side's positions are in their natural order.
//
// Each head's tensor map has the axes channel, position, head and batch. Its box is 64 channels of a tile's positions.

#include "common/attention_scratch.h"
#include "hopper/pipeline.h"

constexpr int kOwnedPositions = 128, kOwningWaves = 2 * kWavesInWarpgroup;

// The TMA pads a smaller head with zeros.
template <Heads H>
constexpr int kPaddedSize = H.size <= 64 ? 64 : 128;

template <Heads H, int Positions>
struct HeadTile : SwizzledTile<Positions, kPaddedSize<H>> {
  INLINE void load(const TensorMap* map, long batch, int position, int head, Mbarrier* landed) {
    UNROLL
    for (int block = 0; block < this->kBlocks; ++block)
      tma_load(this->blocks[block], map, I<4>{64 * block, position, head, static_cast<int>(batch)}, landed);
  }
};

// Starts scores = the warpgroup's 64 positions of `owned` times the positions of `other`, over their channels.
template <class T, Heads H, Heads Other, int Positions>
INLINE void start_scores(float (&scores)[Positions / 2], const HeadTile<H, kOwnedPositions>& owned, unsigned warpgroup,
                         const HeadTile<Other, Positions>& other) {
  wgmma_fence();
  UNROLL
  for (int k = 0; k < H.size; k += 16)
    wgmma<T, Major::k, Major::k>(scores, owned.descriptor(64 * warpgroup, k), other.descriptor(0, k), k > 0);
  wgmma_commit();
}

template <class T, int N>
INLINE void round_weights(U<4> (&weights)[N / 8], const float (&scores)[N]) {
  UNROLL
  for (int i = 0; i < N / 8; ++i) weights[i] = packed<T>(each<8>([&](int e) { return scores[8 * i + e]; }));
}

// Starts sums += the weights times the tile, over its positions.
template <class T, Heads H, int Positions>
INLINE void start_weighted(float (&sums)[kPaddedSize<H> / 2], U<4> (&weights)[Positions / 16],
                           const HeadTile<H, Positions>& tile) {
  pin(weights);
  pin(sums);
  wgmma_fence();
  UNROLL
  for (int i = 0; i < Positions / 16; ++i) wgmma<T, Major::mn>(sums, weights[i], tile.descriptor(16 * i, 0), true);
  wgmma_commit();
}

// Where each owning wave turns its results into whole rows.
template <class T, int Size>
using HeadSlabs = T[kOwningWaves][16][Size + kRowPadding];

// A step has `Rows` of the other side's positions.
template <class T, Attention A, Owned Own, int Rows,
          class Wave =
              AttentionWave<T, A, AttentionTile{(Own == Owned::keys ? 2 : 1) * kOwningWaves, 16, Rows, Rows}, Own>>
struct OwningWave : Wave {
  INLINE explicit OwningWave(const Call& call) : Wave(call) {}

  // Replaces the scores that the mask hides, and those of positions beyond the end. Most steps have none.
  INLINE void hide(float (&scores)[Rows / 2], int row, float hidden) const {
    const bool is_whole = (!Wave::kRaggedRows || row + Rows <= Wave::kAllRows) &&
                          (!Wave::kRaggedColumns || this->first_column + 16 <= Wave::kAllColumns);
    const bool is_in_document =
        !A.has_documents || (Wave::kOwnsKeys ? row + Rows - 1 <= this->tightest_bound : row >= this->tightest_bound);
    if (is_whole && is_in_document && row - (this->first_column + 15) >= Wave::kLowest &&
        row + Rows - 1 - this->first_column <= Wave::kHighest)
      return;
    // A bit for each of the lane's scores, of which two are in every eight rows. One instruction tests seven bits.
    const auto bits_below = [&](int end) INLINED {
      const int rows = min(max<int>(end - row - lane_index() % 4 * 2, 0), Rows);
      return static_cast<unsigned>((1UL << (rows / 8 * 2 + min(rows % 8, 2))) - 1);
    };
    UNROLL
    for (int own = 0; own < 2; ++own) {
      int first = this->column(own) + Wave::kLowest, last = min(this->column(own) + Wave::kHighest, Wave::kAllRows - 1);
      if constexpr (A.has_documents && Wave::kOwnsKeys) last = min(last, this->bounds[own]);
      if constexpr (A.has_documents && !Wave::kOwnsKeys) first = max(first, this->bounds[own]);
      const unsigned seen = this->has_column(own) ? bits_below(last + 1) & ~bits_below(first) : 0;
      UNROLL
      for (int i = 0; i < Rows / 4; ++i) {
        float& score = scores[i / 2 * 4 + 2 * own + i % 2];
        score = (seen & 1u << i) != 0 ? score : hidden;
      }
    }
  }

  // Stores the wave's results in a dense tensor, or hands them to an epilogue. reordered(p) is the position whose
  // results lie where those of p would.
  template <Heads H, int Stride, class Epilogue>
  INLINE void finish(T* tensor, const auto& sums, F<2> factors, T (&slab)[16][Stride], const Epilogue& epilogue,
                     auto reordered) const {
    if constexpr (TakesRows<Epilogue>) {
      constexpr int kSpareRegisters = 80;
      put_sums<0, H.size, Stride>(slab[0], sums, factors);
      wave_barrier();
      finish_rows<16, kWave, kSpareRegisters>(epilogue, tensor, lane_index(), [&](int line) INLINED {
        const int own = reordered(this->first_column + line);
        const bool exists = !Wave::kRaggedColumns || own < Wave::kAllColumns;
        const long position = this->operands.batch * Wave::kAllColumns + (exists ? own : Wave::kAllColumns - 1);
        return HeldRow<T>{slab[line], position * Wave::kHeads + this->head, exists};
      });
      wave_barrier();
    } else {
      const auto only_stores = row_epilogue<RowShape{H.size, kPaddedSize<H> / 8}>(
          1, [](long, int, bool, T*, auto meanwhile) INLINED { meanwhile(); });
      finish<H>(tensor, sums, factors, slab, only_stores, reordered);
    }
  }
  template <Heads H>
  INLINE void finish(T* tensor, const auto& sums, F<2> factors, auto& slab, const auto& epilogue) const {
    finish<H>(tensor, sums, factors, slab, epilogue, [](int position) { return position; });
  }
};

// Calls own(wave) in the owning waves, and load() in one other.
INLINE void share_out_jobs(auto own, auto load) {
  barrier();
  const unsigned wave = uniform_wave_index();
  if (wave < kOwningWaves) {
    raise_registers<240>();
    own(wave);
  } else {
    lower_registers<24>();
    if (wave == kOwningWaves) load();
  }
}
