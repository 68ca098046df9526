#pragma once

// Flash attention's backward pass by wgmma, in the terms of common/attention_backward.h, whose first launch it shares.
//
// A warpgroup has the registers for both dK and dV of its 64 keys. Its scores have a row for each key, so P and dS
// become the first operands of products 2 and 4 without leaving their lanes.

#include "hopper/attention_tiles.h"

// A lane has two neighbouring queries out of every eight. It stores four such pairs of dS side by side, in one access,
// so within each 32 queries the number of the pair and that of the lane change places. This undoes itself.
constexpr int stored_query(int query) { return (query & ~30) | (query >> 2 & 6) | (query << 2 & 24); }

// The tensor maps are those of Q, K, V and dO. `StoredBlocks` is as for attention_key_gradients().
template <class T, Attention A, int SharedBytes, int StoredBlocks>
INLINE void warpgroup_key_gradients(auto& call, const auto& of_keys, const auto& of_values) {
  constexpr int kRows = kScoreBlock, kStages = 3;
  using W = OwningWave<T, A, Owned::keys, kRows>;
  using Blocks = ScoreBlocks<T, A>;
  if constexpr (StoredBlocks > 0) static_assert(StoredBlocks == Blocks::count());
  struct OwnedTiles {
    HeadTile<A.k, kOwnedPositions> keys;
    HeadTile<A.v, kOwnedPositions> values;
  };
  struct Stage {
    HeadTile<A.q, kRows> queries;
    HeadTile<A.d_out, kRows> d_outs;
    float of_scores[kRows], of_d_weights[kRows];
  };
  struct Memory {
    OwnedTiles owned[1];
    Stage stages[kStages];
    HeadSlabs<T, max(A.k.size, A.v.size)> slabs;
    RingBarriers<1> of_owned;
    RingBarriers<kStages> of_stages;
  };
  LARGE_SHARED(Memory, memory, SharedBytes);
  if (thread_index() == 0) {
    memory.of_owned.set_up(1, kOwningWaves);
    memory.of_stages.set_up(1, kOwningWaves);
  }
  Ring owned(memory.owned, memory.of_owned);
  Ring stages(memory.stages, memory.of_stages);

  // A step is a tile of queries of one of the heads that share these keys.
  const auto for_each_step = [](const W& wave, auto visit) INLINED {
    const unsigned steps = wave.steps * A.group_size();
    _Pragma("nounroll") for (unsigned step = 0; step < steps; ++step)
        visit(wave.row_of(step / A.group_size()), wave.head * A.group_size() + step % A.group_size());
  };
  const auto start_copies = [&]() INLINED {
    _Pragma("nounroll") for (unsigned round = 0; call.move_to(round); ++round) {
      const W wave(call);
      const long batch = wave.operands.batch;
      owned.load(sizeof(OwnedTiles), [&](OwnedTiles& tiles, Mbarrier* landed) INLINED {
        tiles.keys.load(call.maps + 1, batch, wave.group_column, wave.head, landed);
        tiles.values.load(call.maps + 2, batch, wave.group_column, wave.head, landed);
      });
      for_each_step(wave, [&](int row, int head) INLINED {
        constexpr unsigned kOfOffsets = sizeof(Stage::of_scores);
        stages.load(sizeof(Stage::queries) + sizeof(Stage::d_outs) + 2 * kOfOffsets,
                    [&](Stage& stage, Mbarrier* landed) INLINED {
                      const QueryOffsets<A> offsets(wave.operands, head);
                      stage.queries.load(call.maps, batch, row, head, landed);
                      stage.d_outs.load(call.maps + 3, batch, row, head, landed);
                      bulk_load(stage.of_scores, offsets.of_scores + row, kOfOffsets, landed);
                      bulk_load(stage.of_d_weights, offsets.of_d_weights + row, kOfOffsets, landed);
                    });
      });
    }
  };
  const auto own = [&](unsigned own_wave) INLINED {
    const unsigned warpgroup = own_wave / kWavesInWarpgroup;
    _Pragma("nounroll") for (unsigned round = 0; call.move_to(round); ++round) {
      const W wave(call);
      const auto& operands = wave.operands;
      const float scale = operands.scale() * kLog2E;
      const int first_key = wave.group_column + 64 * warpgroup;
      const OwnedTiles& tiles = owned.take();
      float d_keys[kPaddedSize<A.k> / 2] = {}, d_values[kPaddedSize<A.v> / 2] = {};
      const auto take_step = [&](Stage& stage, int row, int head) INLINED {
        float scores[kRows / 2], d_scores[kRows / 2];
        U<4> weights[kRows / 16], d_rounded[kRows / 16];
        const auto offset = [](float* of_queries, int i)
                                INLINED { return load<2, 2>(of_queries + i / 4 * 8 + lane_index() % 4 * 2)[i % 2]; };
        start_scores<T>(scores, tiles.keys, warpgroup, stage.queries);
        start_scores<T>(d_scores, tiles.values, warpgroup, stage.d_outs);
        wgmma_wait<1>();
        pin(scores);
        UNROLL
        for (int i = 0; i < kRows / 2; ++i) scores[i] = fast_exp2(scores[i] * scale + offset(stage.of_scores, i));
        wave.hide(scores, row, 0);
        round_weights<T>(weights, scores);
        start_weighted<T>(d_values, weights, stage.d_outs);
        wgmma_wait<1>();
        pin(d_scores);
        UNROLL
        for (int i = 0; i < kRows / 2; ++i) d_scores[i] = scores[i] * (d_scores[i] + offset(stage.of_d_weights, i));
        round_weights<T>(d_rounded, d_scores);
        start_weighted<T>(d_keys, d_rounded, stage.queries);
        if constexpr (StoredBlocks > 0) {
          T* const place = Blocks::of_head(operands, head) + Blocks::offset(first_key, row) +
                           (wave.column(0) % kScoreBlock * kScoreBlock + lane_index() % 4 * 8);
          UNROLL
          for (int i = 0; i < 4; ++i) {
            const int half = i / 2, first = i % 2 * 2;
            write<4>(place + 8 * half * kScoreBlock + 16 * first,
                     each<4>([&](int pair) -> unsigned { return d_rounded[first + pair / 2][pair % 2 * 2 + half]; }));
          }
        }
        wgmma_wait<0>();
        pin(d_keys);
        pin(d_values);
      };
      for_each_step(wave, [&](int row, int head) INLINED {
        Stage& stage = stages.take();
        // A stored block is read whole, so what the mask hides of it must be written too.
        const bool takes_part =
            StoredBlocks > 0 ? Blocks::has(first_key, row)
                             : row + kRows - 1 - first_key >= W::kLowest && row - (first_key + 63) <= W::kHighest;
        if (takes_part) take_step(stage, row, head);
        stages.release();
      });
      owned.release();
      wave.template finish<A.d_v()>(operands.whole(kDv), d_values, 1, memory.slabs[own_wave], of_values);
      wave.template finish<A.d_k()>(operands.whole(kDk), d_keys, operands.scale(), memory.slabs[own_wave], of_keys);
    }
  };
  share_out_jobs(own, start_copies);
}

// dQ = scale * dS K, from the stored blocks, at the speed at which memory gives them. The tensor maps are those of K,
// and of the blocks, whose axes are query, key, block and head.
template <class T, Attention A, int SharedBytes>
INLINE void warpgroup_query_gradient(auto& call, const auto& epilogue) {
  constexpr int kRows = kScoreBlock, kStages = 6;
  using W = OwningWave<T, A, Owned::queries, kRows>;
  using Blocks = ScoreBlocks<T, A>;
  using Block = SwizzledTile<kScoreBlock, kScoreBlock>;
  struct Stage {
    Block scores[2];
    HeadTile<A.k, kRows> keys;
  };
  struct Memory {
    Stage stages[kStages];
    HeadSlabs<T, A.k.size> slabs;
    RingBarriers<kStages> of_stages;
  };
  LARGE_SHARED(Memory, memory, SharedBytes);
  if (thread_index() == 0) memory.of_stages.set_up(1, kOwningWaves);
  Ring stages(memory.stages, memory.of_stages);

  // Under a document mask, a block was written if its first query can see its last key.
  const auto was_written = [](const W& wave, int key, int query) INLINED {
    return Blocks::has(key, query) && wave.operands.first_key(query) <= min(key + kScoreBlock, A.keys) - 1;
  };
  const auto start_copies = [&]() INLINED {
    _Pragma("nounroll") for (unsigned round = 0; call.move_to(round); ++round) {
      const W wave(call);
      const int batch = wave.operands.batch;
      _Pragma("nounroll") for (int step = 0; step < wave.steps; ++step) {
        const int key = wave.row_of(step);
        const bool has[]{was_written(wave, key, wave.group_column), was_written(wave, key, wave.group_column + 64)};
        stages.load(
            sizeof(Stage::keys) + (has[0] + has[1]) * sizeof(Block), [&](Stage& stage, Mbarrier* landed) INLINED {
              UNROLL
              for (int i = 0; i < 2; ++i) {
                const int block = Blocks::offset(key, wave.group_column + 64 * i) / (kScoreBlock * kScoreBlock);
                if (has[i])
                  tma_load(stage.scores + i, call.maps + 1, I<4>{0, 0, block, batch * A.heads + wave.head}, landed);
              }
              stage.keys.load(call.maps, batch, key, wave.head / A.group_size(), landed);
            });
      }
    }
  };
  const auto own = [&](unsigned own_wave) INLINED {
    const unsigned warpgroup = own_wave / kWavesInWarpgroup;
    _Pragma("nounroll") for (unsigned round = 0; call.move_to(round); ++round) {
      const W wave(call);
      float sums[kPaddedSize<A.k> / 2] = {};
      _Pragma("nounroll") for (int step = 0; step < wave.steps; ++step) {
        const Stage& stage = stages.take();
        if (was_written(wave, wave.row_of(step), wave.group_column + 64 * warpgroup)) {
          pin(sums);
          wgmma_fence();
          UNROLL
          for (int k = 0; k < kRows; k += 16) {
            wgmma<T, Major::mn, Major::mn>(sums, stage.scores[warpgroup].descriptor(k, 0), stage.keys.descriptor(k, 0),
                                           true);
          }
          wgmma_commit();
          wgmma_wait<0>();
          pin(sums);
        }
        stages.release();
      }
      wave.template finish<A.d_q()>(wave.operands.whole(kDq), sums, wave.operands.scale(), memory.slabs[own_wave],
                                    epilogue, [](int query) { return stored_query(query); });
    }
  };
  share_out_jobs(own, start_copies);
}
