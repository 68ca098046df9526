#pragma once

// C = A B by wgmma, in the terms of common/matmul.h. The tensor maps are A's and B's.
//
// Two warpgroups multiply. Each has 64 rows by up to 256 columns of sums, and one of their waves also starts the
// copies. When a tile is done they leave it in a slab of shared memory, and begin the next. One or two more
// warpgroups, the finishers, take it from there through the epilogue. At a depth of 512 that can take as long as the
// tile's products do.

#include "common/matmul.h"
#include "hopper/pipeline.h"

// One step's tile of an operand, as it lies in memory.
template <Source S, int Lines, int Depth>
struct OperandTile : Choice<S.is_transposed(), SwizzledTile<Depth, Lines>, SwizzledTile<Lines, Depth>> {
  static constexpr Major kMajor = S.is_transposed() ? Major::mn : Major::k;
  // A box has at most 256 rows.
  static constexpr int kBoxLines = S.is_transposed() ? Lines : min(Lines, 256);

  // A transposed operand's map has an axis for the blocks of 64 lines, so that one copy takes them all.
  INLINE void load(const TensorMap* map, int batch, int line, int k, Mbarrier* landed) {
    UNROLL
    for (int first = 0; first < Lines; first += kBoxLines) {
      const I<4> corner = S.is_transposed() ? I<4>{0, k, line / 64, batch} : I<4>{k, line + first, 0, batch};
      tma_load(this->blocks[0][first], map, corner, landed);
    }
  }
  INLINE unsigned long from(unsigned line, unsigned k) const {
    return S.is_transposed() ? this->descriptor(k, line) : this->descriptor(line, k);
  }
};

// Shape.waves_m and waves_n count the warpgroups that multiply. The sums pass through the slab in `Parts`.
template <class T, class Out, Product P, ProductTile Shape, int Parts, int Finishers>
struct WarpgroupMatmul {
  using Order = TileOrder<P, Shape>;
  using Held = Choice<(Shape.splits > 1), float, Out>;
  static constexpr int kWaves = 2 * kWavesInWarpgroup,
                       kThreads = Finishers * kWarpgroup;  // That multiply, and that finish.
  static constexpr int kWidth = Shape.n / Shape.waves_n, kPartWidth = Shape.n / Parts;
  // ptxas wants an instruction to fit the registers that a thread starts with, which are 128 among four warpgroups.
  static constexpr int kInstructionWidth = min(kWidth, Finishers == 1 ? 256 : 128);
  static constexpr int kStride = kPartWidth + kRowPadding;
  static constexpr int kSteps = ceil_div(P.k, Shape.k), kSplitSteps = ceil_div(kSteps, Shape.splits);
  static_assert(Shape.waves_m * Shape.waves_n == 2 && Shape.m == 64 * Shape.waves_m && P.vector == 8);
  static_assert(Parts == 1 || (Shape.waves_n == 1 && !Shape.owns_rows));

  struct Stage {
    OperandTile<P.a, Shape.m, Shape.k> a;
    OperandTile<P.b, Shape.n, Shape.k> b;
  };
  using Slab = Held[Shape.m][kStride];
  struct Memory {
    Stage stages[Shape.stages];
    Slab slab[1];
    RingBarriers<Shape.stages> of_stages;
    RingBarriers<1> of_slab;
  };

  struct Place {
    int batch = 0, split = 0, m = 0, n = 0, k = 0;
    int steps = 0;  // 0 if the workgroup has no more tiles.
  };
  static INLINE Place place_in(auto& call, unsigned round) {
    if (!call.move_to(round, [](unsigned number) { return Order::renumbered(number); })) return {};
    const int split = call.group / Order::kTiles % Shape.splits;
    return {.batch = static_cast<int>(call.group / Order::kTiles / Shape.splits),
            .split = split,
            .m = static_cast<int>(Order::row(call.group % Order::kTiles)),
            .n = static_cast<int>(Order::column(call.group % Order::kTiles)),
            .k = split * kSplitSteps * Shape.k,
            .steps = min(kSteps - split * kSplitSteps, kSplitSteps)};
  }

  static INLINE void multiply(Memory& memory, auto call, unsigned wave) {
    Ring stages(memory.stages, memory.of_stages), loading(memory.stages, memory.of_stages);
    Ring slab(memory.slab, memory.of_slab);
    auto call_ahead = call;
    Place ahead;
    unsigned rounds_ahead = 0;
    const auto load_next = [&]() INLINED {
      if (wave != kWaves - 1) return;
      if (ahead.steps == 0) ahead = place_in(call_ahead, rounds_ahead++);
      if (ahead.steps == 0) return;
      loading.load(sizeof(Stage), [&](Stage& stage, Mbarrier* landed) INLINED {
        stage.a.load(call_ahead.maps, P.a_batch == 0 ? 0 : ahead.batch, ahead.m, ahead.k, landed);
        stage.b.load(call_ahead.maps + 1, P.b_batch == 0 ? 0 : ahead.batch, ahead.n, ahead.k, landed);
      });
      ahead.k += Shape.k;
      --ahead.steps;
    };
    _Pragma("nounroll") for (int stage = 0; stage < Shape.stages; ++stage) load_next();

    const unsigned own = wave / kWavesInWarpgroup, m = own / Shape.waves_n * 64, n = own % Shape.waves_n * kWidth;
    _Pragma("nounroll") for (unsigned round = 0;; ++round) {
      const int steps = place_in(call, round).steps;
      if (steps == 0) return;
      float sums[kWidth / 2];
      _Pragma("nounroll") for (int step = 0; step < steps; ++step) {
        const Stage& stage = stages.take();
        wgmma_fence();
        UNROLL
        for (int k = 0; k < Shape.k; k += 16) {
          UNROLL
          for (int j = 0; j < kWidth; j += kInstructionWidth) {
            wgmma<T, decltype(stage.a)::kMajor, decltype(stage.b)::kMajor>(
                reinterpret_cast<float (&)[kInstructionWidth / 2]>(sums[j / 2]), stage.a.from(m, k),
                stage.b.from(n + j, k), step > 0 || k > 0);
          }
        }
        wgmma_commit();
        // The step before has ended by now, while this one keeps the matrix unit busy.
        wgmma_wait<1>();
        if (step == 0) continue;
        stages.template release<1>();
        load_next();
      }
      wgmma_wait<0>();
      pin(sums);
      stages.release();
      load_next();
      put_parts(slab, sums, m + wave % kWavesInWarpgroup * 16, n);
    }
  }

  template <int Part = 0>
  static INLINE void put_parts(auto& slab, const auto& sums, unsigned row, unsigned column) {
    constexpr int kOwn = kWidth / Parts;
    slab.fill([&](Slab& part) INLINED { put_sums<Part * kOwn, (Part + 1) * kOwn, kStride>(part[row] + column, sums); });
    if constexpr (Part + 1 < Parts) put_parts<Part + 1>(slab, sums, row, column);
  }

  static constexpr bool is_inside(int row, int column) {
    return (!P.a.ragged_lines || row < P.m) && (!P.b.ragged_lines || column < P.n);
  }

  // With so few waves to hide the wait for memory, each thread has the loads of several vectors under way.
  static INLINE void finish_vectors(const Call& call, Slab& part, const Place& at, unsigned thread, auto epilogue) {
    constexpr int kAcross = kPartWidth / 8, kRowsInTurn = kThreads / kAcross;
    constexpr int kAtOnce = min(Shape.m / kRowsInTurn, 8 / Finishers);
    const int j = thread % kAcross * 8, column = at.n + j;
    _Pragma("nounroll") for (int first = 0; first < Shape.m; first += kAtOnce * kRowsInTurn) {
      nested<kAtOnce>([&](int turn, auto later_turns) INLINED {
        const int i = first + turn * kRowsInTurn + thread / kAcross;
        if (!is_inside(at.m + i, column)) return;  // Nor is any later one.
        const long row = at.batch * P.m + at.m + i;
        F<8> sum = load<8, 8>(&part[i][j]);
        if constexpr (Shape.splits > 1) {
          later_turns();
          store<8>(call.operand<float>(3) + (at.split * P.batch * P.m + row) * P.n + column, sum);
        } else {
          Out* c = call.operand<Out>(2) + row * P.n + column;
          if constexpr (P.accumulate) sum += load<8, 8>(c);
          epilogue(row, column / 8, sum, [&]() INLINED {
            later_turns();
            if constexpr (P.stores) store<8>(c, sum);
          });
        }
      });
    }
  }

  template <TakesRows Epilogue>
  static INLINE void finish_vectors(const Call& call, Slab& slab, const Place& at, unsigned thread, Epilogue epilogue) {
    constexpr int kLength = Epilogue::kLength, kAcross = min<long>(P.n, Shape.n) / kLength;
    constexpr int kSpareRegisters = Finishers == 1 ? 56 : 24;
    const long first = (at.batch * P.m + at.m) * (P.n / kLength) + at.n / kLength;
    finish_rows<Shape.m * kAcross, kThreads, kSpareRegisters>(
        epilogue, call.operand<Out>(2), thread, [&](unsigned own) INLINED {
          const int i = own / kAcross, j = own % kAcross * kLength;
          const bool exists = is_inside(at.m + i, at.n + j);
          return HeldRow<Out>{&slab[i][j], first + (exists ? i * static_cast<int>(P.n / kLength) + j / kLength : 0),
                              exists};
        });
  }

  // The epilogue refers to `call`.
  static INLINE void finish(Memory& memory, auto& call, auto epilogue) {
    Ring slab(memory.slab, memory.of_slab);
    _Pragma("nounroll") for (unsigned round = 0;; ++round) {
      Place at = place_in(call, round);
      if (at.steps == 0) return;
      _Pragma("nounroll") for (int part = 0; part < Parts; ++part, at.n += kPartWidth) {
        finish_vectors(call, slab.take(), at, thread_index() - kWaves * kWave, epilogue);
        slab.release();
      }
    }
  }
};

template <class A, class B, class Out, Product P, ProductTile Shape, int Parts, int Finishers>
INLINE void warpgroup_matmul(auto& call, auto epilogue) {
  using M = WarpgroupMatmul<A, Out, P, Shape, Parts, Finishers>;
  static_assert(kIsSame<A, B>);
  LARGE_SHARED(typename M::Memory, memory, Shape.shared_bytes);
  if (thread_index() == 0) {
    memory.of_stages.set_up(1, M::kWaves);
    memory.of_slab.set_up(M::kWaves, Finishers * kWavesInWarpgroup);
  }
  barrier();
  const unsigned wave = uniform_wave_index();
  if (wave < M::kWaves) {
    if constexpr (Finishers == 2) raise_registers<160>();
    M::multiply(memory, call, wave);
  } else {
    if constexpr (Finishers == 2) lower_registers<96>();
    M::finish(memory, call, epilogue);
  }
}
