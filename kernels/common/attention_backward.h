#pragma once

// Flash attention, backward: the gradients of the keys and values. For one head, with a row for each query,
//
//   P  = exp(scale * Q K' - log_sum)        the weights, computed again            product 1
//   dV = P' dO                                                                     product 2
//   dP = dO V'                                                                     product 3
//   dS = P * (dP - delta)                   of the scaled scores
//   dK = scale * dS' Q                                                             product 4
//   dQ = scale * dS K                       in attention_query_gradient.h          product 5
//
// delta is the mean of a query's dP under its weights, which equals dO . out. The slope of log_sum in a score is that
// score's weight, so a gradient of log_sum is simply taken off delta.
//
// dK and dV sum over queries, and dQ over keys, so no workgroup can own all three, and adding to another's sums would
// take atomics. Here a workgroup owns keys, and may store dS for the launch that makes dQ.
//
// Two waves share the same keys. One holds K and sums dV, and the other holds V and sums dK. The first hands P over
// through shared memory. Each then has the registers for twice the keys that a wave with both sums could take, and so
// gets twice the work out of every operand that it reads. Both run the same products, on different tiles.

#include "common/attention_scratch.h"

// The first launch. A team of threads takes a query.
template <class T, Attention A, int Threads, int Team>
INLINE void attention_offsets(const Call& call) {
  constexpr int kRun = min(A.d_out.vector, A.out().vector), kTiles = QueryOffsets<A>::kPadded * Team / Threads;
  const AttentionOperands<T, A> operands{call, call.group / kTiles / A.heads};
  const int head = call.group / kTiles % A.heads, place = (call.group % kTiles * Threads + thread_index()) / Team;
  const int query = min(place, A.queries - 1);
  Sum<float, kRun> products;
  _Pragma("unroll 4") for (int first = 0; first < A.v.size; first += Team * kRun) {
    const int d = first + thread_index() % Team * kRun;
    if (A.v.size % (Team * kRun) == 0 || d < A.v.size)
      products.add(load<kRun, kRun>(operands.out(query, head) + d) * load<kRun, kRun>(operands.d_out(query, head) + d));
  }
  Sum<float, 1> delta;
  products.add_to(delta);
  share_in_wave<Team>(delta);
  if (thread_index() % Team != 0) return;
  const QueryOffsets<A> offsets(operands, head);
  offsets.of_scores[place] = -operands.log_sum(query, head) * kLog2E;
  offsets.of_d_weights[place] = operands.d_log_sum(query, head) - delta.value[0];
}

// One wave's part of products 1 to 4. A step is a tile of queries of one of the heads that share these keys.
template <class T, Attention A, AttentionTile Shape, bool StoresScores>
struct KeyGradients {
  using W = AttentionWave<T, A, Shape, Owned::keys>;
  using M = Unit<T>;
  using Blocks = ScoreBlocks<T, A>;
  static_assert(Shape.slice == Shape.rows && kScoreBlock % Shape.rows == 0);
  static_assert(!StoresScores || (W::kGroupColumns % kScoreBlock == 0 && kScoreBlock % Shape.columns == 0));
  static constexpr int kSize = max(A.k.size, A.v.size), kChannels = W::padded(kSize);
  static constexpr int kScores = W::kRowTiles * W::kOwn * M::kRows;  // In a lane.
  // On AMD, vectors would be copied at each branch between the two waves' work. On NVIDIA, they keep the compiler from
  // sharing store_scores()'s rounding.
  using Scores = Choice<requires { M::kReadsFragments; }, typename W::Scores, float[W::kRowTiles][W::kOwn][M::kRows]>;
  // The two waves of a pair have the same layout, so P goes from each lane to the same lane.
  struct Memory {
    typename W::template LaneMemory<W::kOwners, kScores> weights;
    typename W::Parking parking;
  };

  Memory& memory;
  const W wave;
  const bool sums_keys = wave_index() >= W::kOwners;  // Otherwise values.
  const typename W::template Columns<A.k, (Shape.held > 0), A.v> owned{
      wave, sums_keys ? wave.operands.v(0, wave.head) : wave.operands.k(0, wave.head), &memory.parking, sums_keys};
  const float scale = wave.operands.scale() * kLog2E;
  // Of the first of the query heads.
  const int first_head = wave.head * A.group_size();
  T *const q = wave.operands.q(0, first_head), *const d_out = wave.operands.d_out(0, first_head);
  const QueryOffsets<A> all_offsets{wave.operands, first_head};
  typename M::Element* const blocks = Blocks::of_head(wave.operands, first_head);

  F<M::kRows> offsets[W::kRowTiles];
  typename W::template Result<kSize> sums = {};

  INLINE KeyGradients(const Call& call, Memory& memory)
      : memory(memory), wave(call, StoresScores ? kScoreBlock : Shape.rows) {
    fetch_offsets(0);
  }

  INLINE int steps() const { return wave.steps * A.group_size(); }
  INLINE int row_of(unsigned step) const { return wave.row_of(step / A.group_size()); }
  INLINE int row_to_load(unsigned step) const { return wave.row_to_load(step / A.group_size()); }
  static constexpr long head_of(unsigned step) { return step % A.group_size(); }  // From the first.

  // Loads a step's tiles of Q and dO, and calls meanwhile() while they are on their way.
  template <class QueryLoader, class DOutLoader>
  INLINE void load_tiles(unsigned step, auto& queries, auto& d_outs, auto meanwhile) const {
    QueryLoader of_queries;
    DOutLoader of_d_outs;
    of_queries.start_rows(queries, q + head_of(step) * A.q.head, row_to_load(step));
    of_d_outs.start_rows(d_outs, d_out + head_of(step) * A.d_out.head, row_to_load(step));
    meanwhile();
    of_queries.finish(queries);
    of_d_outs.finish(d_outs);
  }

  // P from a tile of Q, or dP - delta from one of dO. A barrier must follow.
  INLINE void first_half(int step, auto& tile, Scores& scores) const {
    if (!takes_part(step)) return;
    typename W::Scores product = {};
    owned.multiply(tile, 0, product);
    if (sums_keys) {
      return W::for_each_score([&](int t, int own, int r)
                                   INLINED { scores[t][own][r] = product[t][own][r] + offsets[t][r]; });
    }
    W::for_each_score([&](int t, int own, int r)
                          INLINED { scores[t][own][r] = fast_exp2(product[t][own][r] * scale + offsets[t][r]); });
    wave.hide(scores, row_of(step), 0);
    UNROLL
    for (int first = 0; first < kScores; first += 4) {
      const F<4> quad =
          each<4>([&](int i) -> float { return scores[tile_of(first)][own_of(first + i)][r_of(first + i)]; });
      memory.weights.put(wave_index(), first, bits<unsigned>(quad));
    }
  }

  // dV from a tile of dO, or dK from one of Q.
  INLINE void second_half(int step, auto& tile, Scores& scores) {
    fetch_offsets(step + 1);
    if (!takes_part(step)) return;
    if (sums_keys) {
      UNROLL
      for (int first = 0; first < kScores; first += 4) {
        const F<4> weights = bits<float>(memory.weights.get(wave_index() - W::kOwners, first));
        UNROLL
        for (int i = 0; i < 4; ++i) scores[tile_of(first)][own_of(first + i)][r_of(first + i)] *= weights[i];
      }
      if constexpr (StoresScores) store_scores(step, scores);
    }
    constexpr int kOfBoth = ceil_div(min(A.k.size, A.v.size), 16) * 16;
    // The branch comes first. Otherwise the compiler moves the other products behind it, away from their reads.
    if constexpr (kOfBoth < kSize) {
      if (sums_keys == (A.k.size == kSize)) W::template add_weighted<kSize, kOfBoth>(tile, 0, scores, sums);
    }
    W::template add_weighted<kOfBoth>(tile, 0, scores, sums);
  }

  INLINE void await_offsets() const {
    UNROLL
    for (int t = 0; t < W::kRowTiles; ++t) await_load(offsets[t]);
  }

  template <class OfKeys, class OfValues>
  INLINE void finish(auto& spent, const OfKeys& of_keys, const OfValues& of_values) const {
    if constexpr (TakesRows<OfKeys> || TakesRows<OfValues>) barrier();
    const auto& operands = wave.operands;
    if (sums_keys)
      return wave.template finish_columns<A.d_k()>(operands.whole(kDk), sums, operands.scale(), spent, of_keys);
    wave.template finish_columns<A.d_v()>(operands.whole(kDv), sums, 1, spent, of_values);
  }

 private:
  // A stored block is read whole, so what the mask hides of it must be written too.
  INLINE bool takes_part(int step) const {
    return StoresScores ? Blocks::has(wave.first_column, row_of(step)) : wave.sees_any(row_of(step));
  }

  INLINE void fetch_offsets(int step) {
    float* first = (sums_keys ? all_offsets.of_d_weights : all_offsets.of_scores) +
                   head_of(step) * QueryOffsets<A>::kHeadFloats + row_to_load(step);
    UNROLL
    for (int t = 0; t < W::kRowTiles; ++t)
      offsets[t] = load<M::kRows, M::kRows>(first + W::tile_offset(t) + static_cast<unsigned>(W::lane_offset()));
  }

  // A lane's scores in the order of the unit's registers, which on NVIDIA have two rows of each of two columns.
  static constexpr int tile_of(int n) { return n / M::kRows / W::kOwn; }
  static constexpr int own_of(int n) { return n / (M::kRows * W::kLines) * W::kLines % W::kOwn + n / 2 % W::kLines; }
  static constexpr int r_of(int n) { return n / (2 * W::kLines) * 2 % M::kRows + n % 2; }

  // Rounded as for product 4, so that dK and dQ come from the same numbers. Sharing the rounding with that product
  // would ask NVIDIA's registers to lie in two orders at once, and ptxas would copy them for every use.
  INLINE void store_scores(int step, const Scores& scores) const {
    auto* corner = blocks + head_of(step) * Blocks::head_elements() + Blocks::offset(wave.first_column, row_of(step));
    const unsigned of_lane = (M::column_line(lane_index()) * kScoreBlock + W::lane_offset()) * sizeof(*corner);
    UNROLL
    for (int own = 0; own < W::kOwn; ++own) {
      UNROLL
      for (int chain = 0; chain < Shape.rows / kChain<M>; ++chain) {
        char* place =
            reinterpret_cast<char*>(corner + own * 16 / W::kLines * kScoreBlock + chain * kChain<M>) + of_lane;
        if constexpr (kIsSame<typename M::Element, float>) {
          write<4>(place, W::run_of(scores, chain, own));
        } else {
          write<4>(place, packed<T>(W::run_of(scores, chain, own)));
        }
      }
    }
  }
};

// With transposing reads, one tile of Q and one of dO serve both halves of a step, and go round a ring.
template <class G, Attention A, AttentionTile Shape>
INLINE void key_gradients_multistage(const Call& call, const auto&... epilogues) {
  using QueryLoader = typename G::W::template RowLoader<A.q, G::kChannels>;
  using DOutLoader = typename G::W::template RowLoader<A.d_out, G::kChannels>;
  using Ring = Pipeline<Shape.stages, Shape.prefetches, QueryLoader::kCopies + DOutLoader::kCopies>;
  struct Memory {
    typename QueryLoader::Target tiles[Shape.stages][2];
    typename G::Memory of_lanes;
  };
  LARGE_SHARED(Memory, memory, Shape.shared_bytes);
  G gradients(call, memory.of_lanes);
  Ring::run(
      gradients.steps(),
      [&](int step, int stage, auto meanwhile) INLINED {
        auto& tiles = memory.tiles[stage];
        gradients.template load_tiles<QueryLoader, DOutLoader>(step, tiles[0], tiles[1], meanwhile);
      },
      [&](int step, int stage) INLINED {
        typename G::Scores scores;
        gradients.first_half(step, memory.tiles[stage][gradients.sums_keys ? 1 : 0], scores);
        Ring::barrier_in_step();
        gradients.second_half(step, memory.tiles[stage][gradients.sums_keys ? 0 : 1], scores);
      },
      gradients.owned);
  gradients.finish(memory, epilogues...);
}

// Without them, each half has its own tiles, which load during the other half. With one stage, they take turns in the
// same memory, at the price of two more barriers.
template <class G, Attention A, AttentionTile Shape>
INLINE void key_gradients_double_buffered(const Call& call, const auto&... epilogues) {
  using W = typename G::W;
  using QueryRows = typename W::template RowLoader<A.q, G::kChannels>;
  using DOutRows = typename W::template RowLoader<A.d_out, G::kChannels>;
  using QueryChannels = typename W::template ChannelLoader<A.q, G::kChannels>;
  using DOutChannels = typename W::template ChannelLoader<A.d_out, G::kChannels>;
  static_assert(Shape.stages <= 2 && QueryRows::kCopies + DOutRows::kCopies == 0);
  union Stage {
    typename QueryRows::Target rows[2];
    typename QueryChannels::Target channels[2];
  };
  struct Memory {
    Stage stages[Shape.stages];
    typename G::Memory of_lanes;
  };
  LARGE_SHARED(Memory, memory, Shape.shared_bytes);
  G gradients(call, memory.of_lanes);
  auto& rows = memory.stages[0].rows;
  auto& channels = memory.stages[Shape.stages - 1].channels;
  gradients.template load_tiles<QueryRows, DOutRows>(0, rows[0], rows[1], []() INLINED {});
  gradients.owned.await();
  _Pragma("nounroll") for (int step = 0; step < gradients.steps(); ++step) {
    typename G::Scores scores;
    gradients.await_offsets();
    barrier();
    load_during<Shape.prefetches>(
        [&](auto meanwhile) INLINED {
          gradients.template load_tiles<QueryChannels, DOutChannels>(step, channels[1], channels[0], meanwhile);
        },
        [&]() INLINED {
          gradients.first_half(step, rows[gradients.sums_keys ? 1 : 0], scores);
          if constexpr (Shape.stages == 1) barrier();
        });
    barrier();
    load_during<Shape.prefetches>(
        [&](auto meanwhile)
            INLINED { gradients.template load_tiles<QueryRows, DOutRows>(step + 1, rows[0], rows[1], meanwhile); },
        [&]() INLINED {
          gradients.second_half(step, channels[gradients.sums_keys ? 1 : 0], scores);
          if constexpr (Shape.stages == 1) barrier();
        });
  }
  gradients.finish(memory, epilogues...);
}

// `StoredBlocks` is the number of each head's blocks of dS that the scratch has room for, or 0.
template <class T, Attention A, AttentionTile Shape, int StoredBlocks>
INLINE void attention_key_gradients(const Call& call, const auto& of_keys, const auto& of_values) {
  using G = KeyGradients<T, A, Shape, (StoredBlocks > 0)>;
  if constexpr (StoredBlocks > 0) static_assert(StoredBlocks == ScoreBlocks<T, A>::count());
  if constexpr (G::W::kReadsTransposed) {
    key_gradients_multistage<G, A, Shape>(call, of_keys, of_values);
  } else {
    key_gradients_double_buffered<G, A, Shape>(call, of_keys, of_values);
  }
}
