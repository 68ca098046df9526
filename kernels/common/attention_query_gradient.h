#pragma once

// Flash attention, backward: dQ = scale * dS K, in the terms of attention_backward.h. A workgroup owns queries, and
// sums over the keys in order. There are two ways to come by dS.
//
// Stored, it costs one write and one read of 2 bytes for each score, and the whole pass has five products. Summing dQ
// where dS is made would cost more: a workgroup has the registers for about 128 keys, and would read and write the f32
// sums of 128 channels once for each such tile, which is 8 bytes a score. But the memory grows with the square of the
// length, and a small head gains little.
//
// Recomputed, it takes no memory, and the pass has seven products.

#include "common/attention_scratch.h"

template <class T, Attention A, AttentionTile Shape, class Epilogue>
INLINE void query_gradient_from_stored(const Call& call, const Epilogue& epilogue) {
  using W = AttentionWave<T, A, Shape, Owned::queries>;
  using M = Unit<T>;
  using Blocks = ScoreBlocks<T, A>;
  using KeyLoader = typename W::template ChannelLoader<A.k>;
  using ScoreLoader =
      typename W::template AnyLoader<typename M::Element, Source{1, kScoreBlock, 8, false, W::kRaggedRows}, kScoreBlock,
                                     Shape.rows>;
  static_assert(W::kGroupColumns % kScoreBlock == 0 && kScoreBlock % Shape.rows == 0);
  constexpr int kBlocks = W::kGroupColumns / kScoreBlock, kTiles = ceil_div(A.k.size, 16);
  struct Memory {
    typename KeyLoader::Target keys[Shape.stages];
    typename ScoreLoader::Target scores[Shape.stages][kBlocks];
  };
  LARGE_SHARED(Memory, memory, Shape.shared_bytes);
  const W wave(call, kScoreBlock);
  const auto& operands = wave.operands;
  T* keys = operands.k(0, wave.head / A.group_size());
  auto* blocks = Blocks::of_head(operands, wave.head);
  typename W::template Result<A.k.size> sums = {};

  // Under a document mask, a block was written if its first query can see its last key.
  const auto first_key_of = [&](int query) INLINED {
    return A.has_documents ? uniform(operands.first_key(min(query & -kScoreBlock, A.queries - 1))) : 0;
  };
  const auto was_written = [&](int step, int query, int first_key) INLINED {
    return Blocks::has(wave.row_of(step), query) &&
           (!A.has_documents || first_key <= min(wave.row_of(step) | (kScoreBlock - 1), A.keys - 1));
  };
  const I<kBlocks> first_keys =
      each<kBlocks>([&](int block) INLINED { return first_key_of(wave.group_column + block * kScoreBlock); });
  const int own_first_key = first_key_of(wave.first_column);

  Pipeline<Shape.stages, Shape.prefetches, KeyLoader::kCopies + kBlocks * ScoreLoader::kCopies>::run(
      wave.steps,
      [&](int step, int stage, auto meanwhile) INLINED {
        KeyLoader of_keys;
        ScoreLoader of_scores[kBlocks];
        UNROLL
        for (int block = 0; block < kBlocks; ++block) {
          const int query = wave.group_column + block * kScoreBlock;
          // The waves of a block that was not written sit this step out, so any will do in its place.
          const bool is_needed = step < wave.steps && was_written(step, query, first_keys[block]);
          of_scores[block].start(memory.scores[stage][block],
                                 blocks + (is_needed ? Blocks::offset(wave.row_of(step), query) : 0), kScoreBlock,
                                 W::rows_from(wave.row_to_load(step)));
        }
        of_keys.start_rows(memory.keys[stage], keys, wave.row_to_load(step));
        meanwhile();
        UNROLL
        for (int block = 0; block < kBlocks; ++block) of_scores[block].finish(memory.scores[stage][block]);
        of_keys.finish(memory.keys[stage]);
      },
      [&](int step, int stage) INLINED {
        if (!was_written(step, wave.first_column, own_first_key)) return;
        const unsigned first = wave_index() * Shape.columns;
        auto& scores = memory.scores[stage][first / kScoreBlock];
        // Plain multiply-adds take too many steps to write out.
        constexpr int kSteps = Shape.rows / M::kDepth, kAtOnce = M::kDepth < 16 ? 1 : kSteps;
        _Pragma("nounroll") for (int round = 0; round < kSteps; round += kAtOnce) {
          U<M::kWords> columns[kAtOnce][W::kOwn / W::kLines][W::kLines];
          W::template read_ahead<kAtOnce * kTiles>(
              [&](int i, typename W::Operand& rows) INLINED {
                const int depth_step = round + i / kTiles;
                UNROLL
                for (int tile = 0; tile < W::kOwn / W::kLines && i % kTiles == 0; ++tile) {
                  scores.template read_fragment<M, Side::columns>(first % kScoreBlock, 16 * tile, depth_step,
                                                                  columns[i / kTiles][tile]);
                }
                memory.keys[stage].template read_fragment<M, Side::rows>(0, i % kTiles * 16, depth_step, rows);
              },
              [&](int i, const typename W::Operand& rows) INLINED {
                UNROLL
                for (int tile = 0; tile < W::kOwn / W::kLines; ++tile)
                  M::multiply(rows, columns[i / kTiles][tile], sums[i % kTiles] + tile * W::kLines);
              });
        }
      });
  if constexpr (TakesRows<Epilogue>) barrier();
  wave.template finish_columns<A.d_q()>(operands.whole(kDq), sums, operands.scale(), memory, epilogue);
}

template <class T, Attention A, AttentionTile Shape, class Epilogue>
INLINE void query_gradient_by_recomputing(const Call& call, const Epilogue& epilogue) {
  using W = AttentionWave<T, A, Shape, Owned::queries>;
  using KeyLoader = typename W::template RowLoader<A.k>;
  using ValueLoader = typename W::template RowLoader<A.v>;
  using WeightedLoader = typename W::template WeightedLoader<A.k>;
  struct Memory {
    // With transposing reads, the first of these serves both products.
    union {
      typename KeyLoader::Target rows;
      typename WeightedLoader::Target weighted;
    } keys[Shape.stages][W::kReadsTransposed ? 1 : 2];
    typename ValueLoader::Target values[Shape.stages];
  };
  LARGE_SHARED(Memory, memory, Shape.shared_bytes);
  const auto weighted_keys = [&](int stage)
                                 INLINED -> auto& { return memory.keys[stage][W::kReadsTransposed ? 0 : 1].weighted; };
  const W wave(call);
  const auto& operands = wave.operands;
  const float scale = operands.scale() * kLog2E;
  const int key_head = wave.head / A.group_size();
  T *keys = operands.k(0, key_head), *values = operands.v(0, key_head);
  const QueryOffsets<A> offsets(operands, wave.head);
  const auto of_scores = each<W::kOwn>([&](int own) { return offsets.of_scores[wave.column_or_last(own)]; });
  const auto of_d_weights = each<W::kOwn>([&](int own) { return offsets.of_d_weights[wave.column_or_last(own)]; });
  const typename W::template Columns<A.q, (Shape.held > 0)> queries(wave, operands.q(0, wave.head));
  const typename W::template Columns<A.d_out, (Shape.held > 1)> d_outs(wave, operands.d_out(0, wave.head));
  typename W::template Result<A.k.size> sums = {};

  Pipeline<Shape.stages, Shape.prefetches, KeyLoader::kCopies + ValueLoader::kCopies>::run(
      wave.steps,
      [&](int step, int stage, auto meanwhile) INLINED {
        KeyLoader of_keys;
        ValueLoader of_values;
        WeightedLoader of_weighted;
        const int row = wave.row_to_load(step);
        of_keys.start_rows(memory.keys[stage][0].rows, keys, row);
        of_values.start_rows(memory.values[stage], values, row);
        if constexpr (!W::kReadsTransposed) of_weighted.start_rows(weighted_keys(stage), keys, row);
        meanwhile();
        of_keys.finish(memory.keys[stage][0].rows);
        of_values.finish(memory.values[stage]);
        if constexpr (!W::kReadsTransposed) of_weighted.finish(weighted_keys(stage));
      },
      [&](int step, int stage) INLINED {
        wave.for_each_slice(step, [&](int slice) INLINED {
          typename W::Scores scores = {}, gradients = {};
          queries.multiply(memory.keys[stage][0].rows, slice, scores);
          d_outs.multiply(memory.values[stage], slice, gradients);
          W::for_each_score([&](int tile, int own, int r) INLINED {
            const float weight = fast_exp2(scores[tile][own][r] * scale + of_scores[own]);
            gradients[tile][own][r] = weight * (gradients[tile][own][r] + of_d_weights[own]);
          });
          wave.hide(gradients, wave.row_of(step) + slice, 0);
          W::template add_weighted<A.k.size>(weighted_keys(stage), slice, gradients, sums);
        });
      },
      queries, d_outs);
  if constexpr (TakesRows<Epilogue>) barrier();
  wave.template finish_columns<A.d_q()>(operands.whole(kDq), sums, operands.scale(), memory, epilogue);
}
