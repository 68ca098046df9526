#pragma once

// What attention's tiled kernels share. A wave owns some positions of one side, queries or keys, as the columns of its
// products. The positions of the other side are the rows, and pass through shared memory a step at a time:
//
//   scores[rows, columns]       = tile[rows, channels] . owned[columns, channels]
//   result[channels, columns]  += transposed tile[channels, rows] . weights[rows, columns]
//
// A lane holds parts of the same columns in both. So scores become weights without leaving their registers, and what
// belongs to a column, such as its running maximum, is one value in a lane.

#include "common/attention_operands.h"
#include "common/attention_pipeline.h"
#include "common/row_epilogue.h"

struct AttentionTile {
  int waves;
  int columns, rows;  // Of one wave in one step; multiples of 16.
  int slice;          // Rows whose scores are in registers together.
  int held;           // How many owned operands stay in registers. Others are read again for every slice.
  int parked;         // The first channels of the one held operand, which wait in shared memory instead.
  int stages;
  bool prefetches;
  bool is_portable;  // It uses no asynchronous copy and no transposing load or read.
  int shared_bytes;
};

enum class Owned : unsigned char { queries, keys };

constexpr float kLog2E = 1.44269504f;

template <class T, Attention A, AttentionTile Shape, Owned Own>
struct AttentionWave {
  using M = Unit<T>;
  using Element = typename M::Element;
  using Operands = AttentionOperands<T, A>;
  static constexpr bool kOwnsKeys = Own == Owned::keys;
  // Keys are owned by pairs of waves, one from each half of the workgroup.
  static constexpr int kThreads = Shape.waves * kWave, kOwners = kOwnsKeys ? Shape.waves / 2 : Shape.waves;
  static constexpr int kGroupColumns = kOwners * Shape.columns;
  static constexpr int kAllColumns = kOwnsKeys ? A.keys : A.queries, kAllRows = kOwnsKeys ? A.queries : A.keys;
  static constexpr int kColumnTiles = ceil_div(kAllColumns, kGroupColumns), kHeads = kOwnsKeys ? A.key_heads : A.heads;
  // A row is seen if row - column lies between these.
  static constexpr int kLowest = kOwnsKeys ? A.nearest : -A.farthest, kHighest = kOwnsKeys ? A.farthest : -A.nearest;
  static constexpr int kRowTiles = Shape.slice / 16;
  static constexpr int kLines = M::kColumnLines, kOwn = Shape.columns / 16 * kLines;  // Columns in a lane.
  static constexpr bool kRaggedRows = kAllRows % Shape.rows != 0, kRaggedColumns = kAllColumns % kGroupColumns != 0;
  static constexpr bool kIsWide = max(A.k.size, A.v.size) > 128;
  // Then one tile serves both products.
  static constexpr bool kReadsTransposed = !Shape.is_portable && kHasTransposingRead<M>;

  // The channels of a tile in shared memory. Products leave the padding out.
  static constexpr int padded(int size) {
    int channels = 16 * kPerWord<Element>;
    while (channels < size) channels *= 2;
    return channels;
  }

  using Operand = U<M::kWords>[M::kRowLines];
  using Scores = F<M::kRows>[kRowTiles][kOwn];
  template <int Size>
  using Result = F<M::kRows>[ceil_div(Size, 16)][kOwn];

  template <class Stored, Source S, int Lines, int Depth, bool Chained = false>
  using AnyLoader = PipelineLoader<Shape.is_portable, Stored, S, Lines, Depth, kThreads, Chained>;
  // Each of these loads a step's rows, from `row` on, of the head that begins at `first`.
  template <Heads H, int Channels = padded(H.size)>
  struct RowLoader
      : AnyLoader<T, Source{H.position, 1, H.vector, kRaggedRows, H.size != Channels}, Shape.rows, Channels, true> {
    INLINE void start_rows(auto& tile, T* first, int row) {
      this->start(tile, first + row * H.position, rows_from(row), H.size);
    }
  };
  template <Heads H, int Channels = padded(H.size)>
  struct ChannelLoader
      : AnyLoader<T, Source{1, H.position, H.vector, H.size != Channels, kRaggedRows}, Channels, Shape.rows> {
    INLINE void start_rows(auto& tile, T* first, int row) {
      this->start(tile, first + row * H.position, H.size, rows_from(row));
    }
  };
  // For add_weighted().
  template <Heads H>
  using WeightedLoader = Choice<kReadsTransposed, RowLoader<H>, ChannelLoader<H>>;

  Operands operands;
  int head;
  int group_column, first_column;  // The first of the workgroup, and of this wave.
  int first_row, steps;            // Of the workgroup.
  int bounds[kOwn];                // Under a document mask: each column's first row, or if it is a key, its last.
  int tightest_bound = 0;          // Of all the wave's columns.

  // The workgroup's rows begin and end at multiples of `granule`, a power of two.
  INLINE explicit AttentionWave(const Call& call, int granule = Shape.rows) : operands{call, 0} {
    // Under a causal mask, the first keys and the last queries have the most work, and start first. Going backwards
    // also begins with what the kernel before wrote last, which may still be in a cache.
    constexpr unsigned kGroups = kColumnTiles * kHeads * A.batch;
    const unsigned group = kOwnsKeys ? by_die<kGroups>(call.group) : kGroups - 1 - by_die<kGroups>(call.group);
    operands.batch = group / kColumnTiles / kHeads;
    head = group / kColumnTiles % kHeads;
    group_column = group % kColumnTiles * kGroupColumns;
    first_column = group_column + wave_index() % kOwners * Shape.columns;
    int first = group_column + kLowest, end = group_column + kGroupColumns + kHighest;
    if constexpr (A.has_documents) {
      const auto bound = [&](int of) INLINED {
        return kOwnsKeys ? operands.last_query(min(of, kAllColumns - 1)) : operands.first_key(min(of, kAllColumns - 1));
      };
      UNROLL
      for (int own = 0; own < kOwn; ++own) bounds[own] = bound(column(own));
      tightest_bound = uniform(bound(kOwnsKeys ? first_column : first_column + Shape.columns - 1));
      if constexpr (kOwnsKeys) end = min(end, uniform(bound(group_column + kGroupColumns - 1)) + 1);
      if constexpr (!kOwnsKeys) first = max(first, uniform(bound(group_column)));
    }
    first_row = at_least_zero(first) & -granule;
    end = min((end + granule - 1) & -granule, kAllRows);
    steps = at_least_zero(end - first_row + Shape.rows - 1) / Shape.rows;
  }

  INLINE int row_of(int step) const { return first_row + step * Shape.rows; }
  // Beyond the last step, any rows that exist will do.
  INLINE int row_to_load(int step) const { return step < steps ? row_of(step) : 0; }
  static constexpr int rows_from(int row) { return kRaggedRows ? kAllRows - row : Shape.rows; }
  INLINE int column(int own) const { return first_column + M::column_line(lane_index()) + own * 16 / kLines; }
  INLINE bool has_column(int own) const { return !kRaggedColumns || column(own) < kAllColumns; }
  // A column beyond the end repeats the last one, and its results are dropped.
  INLINE int column_or_last(int own) const { return has_column(own) ? column(own) : kAllColumns - 1; }
  // A lane's scores of one tile are those of the rows from lane_offset() + tile_offset(tile) on, within the slice.
  static INLINE int lane_offset() { return M::group(lane_index()) * kChainRun<M>; }
  static constexpr int tile_offset(int tile) {
    return tile * 16 / kChain<M> * kChain<M> + tile % (kChain<M> / 16) * M::kRows;
  }
  // The lane's neighbouring scores among the slice's rows from chain * kChain on.
  static INLINE F<kChainRun<M>> run_of(const auto& scores, int chain, int own) {
    return each<kChainRun<M>>(
        [&](int e) -> float { return scores[chain * (kChain<M> / 16) + e / M::kRows][own][e % M::kRows]; });
  }

  // Of the slice that begins at `row`.
  INLINE bool sees_any(int row) const {
    const int distance = row - first_column;
    return distance + Shape.slice - 1 >= kLowest && distance - (Shape.columns - 1) <= kHighest;
  }
  // Calls visit(the slice's first row within the step) for those of a step's slices that the wave sees any of.
  template <class Visit>
  INLINE void for_each_slice(int step, Visit visit) const {
    UNROLL
    for (int slice = 0; slice < Shape.rows; slice += Shape.slice) {
      if (sees_any(row_of(step) + slice)) visit(slice);
    }
  }

  // Replaces the scores that the mask hides. Most slices have none.
  INLINE void hide(auto& scores, int row, float hidden) const {
    const bool is_whole = !kRaggedRows || row + Shape.slice <= kAllRows;
    const bool is_in_document =
        !A.has_documents || (kOwnsKeys ? row + Shape.slice - 1 <= tightest_bound : row >= tightest_bound);
    if (is_in_document && is_whole && row - (first_column + Shape.columns - 1) >= kLowest &&
        row + Shape.slice - 1 - first_column <= kHighest)
      return;
    // Counted from the lane's first row, its others are constants and take no registers.
    const int origin = row + lane_offset();
    for_each_score([&](int tile, int own, int r) INLINED {
      int first = column(own) + kLowest - origin, last = min(column(own) + kHighest, kAllRows - 1) - origin;
      if constexpr (A.has_documents && kOwnsKeys) last = min(last, bounds[own] - origin);
      if constexpr (A.has_documents && !kOwnsKeys) first = max(first, bounds[own] - origin);
      scores[tile][own][r] =
          tile_offset(tile) + r >= first && tile_offset(tile) + r <= last ? scores[tile][own][r] : hidden;
    });
  }

  // One at a time: in vector arithmetic, a scalar operand would be spread over as many registers for the whole loop.
  template <class Visit>
  static INLINE void for_each_score(Visit visit) {
    UNROLL
    for (int i = 0; i < kRowTiles * kOwn * M::kRows; ++i) visit(i / M::kRows / kOwn, i / M::kRows % kOwn, i % M::kRows);
  }

  // Reads operands from shared memory a few ahead of their use. Left alone, the compiler reads so many that it spills.
  template <int Count, class Read, class Use>
  static INLINE void read_ahead(Read read_one, Use use) {
    // An operand that serves two tiles of columns lasts twice as long, and a wide head leaves few registers.
    constexpr int kBytes = kOwn / kLines > 1 || kIsWide ? 32 : 64;
    constexpr int kAhead = max<int>(kBytes / sizeof(Operand), 1);
    Operand ring[kAhead + 1];
    UNROLL
    for (int i = -kAhead; i < Count; ++i) {
      if (i + kAhead < Count) read_one(i + kAhead, ring[(i + kAhead) % (kAhead + 1)]);
      keep_order();
      if (i >= 0) use(i, ring[i % (kAhead + 1)]);
      keep_order();
    }
  }

  // Words that each lane keeps in shared memory, four at a time. Lanes lie side by side, and so meet in no bank.
  template <int Waves, int Words>
  struct LaneMemory {
    U<4> quads[Waves][Words / 4][kWave];

    INLINE void put(unsigned wave, int word, U<4> x) { put_at(&quads[wave][word / 4][lane_index()], x); }
    INLINE U<4> get(unsigned wave, int word) const { return get_at(&quads[wave][word / 4][lane_index()]); }

   private:
    // `__restrict` is for the reason that Tile::read_chunk gives.
    static INLINE void put_at(U<4>* __restrict place, U<4> x) { *place = x; }
    static INLINE U<4> get_at(const U<4>* __restrict place) { return *place; }
  };
  static constexpr int kParkedSteps = Shape.parked / M::kDepth;
  using Parking = LaneMemory<Shape.waves, kParkedSteps * kOwn * M::kWords>;

  // The wave's columns of a head that lies as H does, or if the wave so chooses, as Other does.
  template <Heads H, bool Held, Heads Other = H>
  struct Columns {
    static constexpr int kRun = M::kWords * kPerWord<Element>, kSteps = ceil_div(max(H.size, Other.size), M::kDepth);
    static_assert(Shape.parked == 0 || (Held && kParkedSteps <= kSteps));
    T* lines[kOwn];
    int size;
    Parking* parking;
    U<M::kWords> held[Held ? kSteps : 1][kOwn];

    INLINE Columns(const AttentionWave& wave, T* first, Parking* parking = nullptr, bool is_other = false)
        : size(is_other ? Other.size : H.size), parking(parking) {
      UNROLL
      for (int own = 0; own < kOwn; ++own) {
        lines[own] = first + wave.column_or_last(own) * (is_other ? Other.position : H.position);
        UNROLL
        for (int step = 0; Held && step < kSteps; ++step) held[step][own] = fetch(step, own);
      }
      UNROLL
      for (int first_word = 0; first_word < kParkedSteps * kStepWords; first_word += 4) {
        parking->put(wave_index(), first_word, each<4>([&](int i) -> unsigned {
                       return held[first_word / kStepWords][own_of(first_word + i)][word_of(first_word + i)];
                     }));
      }
    }

    INLINE void await() const {
      UNROLL
      for (int i = kParkedSteps * kOwn; Held && i < kSteps * kOwn; ++i) await_load(held[i / kOwn][i % kOwn]);
    }

    // Parked words are in the order of the unit's registers, where the lines of a tile alternate.
    static constexpr int kStepWords = kOwn * M::kWords;
    static constexpr int own_of(int word) { return word % kStepWords / (kLines * M::kWords) * kLines + word % kLines; }
    static constexpr int word_of(int word) { return word / kLines % M::kWords; }

    INLINE void read_step(int step, U<M::kWords> (&columns)[kOwn]) const {
      if (kParkedSteps == 0 || step >= kParkedSteps) {
        UNROLL
        for (int own = 0; own < kOwn; ++own) columns[own] = Held ? held[step][own] : fetch(step, own);
        return;
      }
      UNROLL
      for (int word = 0; word < kStepWords; word += 4) {
        const U<4> quad = parking->get(wave_index(), step * kStepWords + word);
        UNROLL
        for (int i = 0; i < 4; ++i) columns[own_of(word + i)][word_of(word + i)] = quad[i];
      }
    }

    // In the order of Tile::read_fragment. ldmatrix deals the words of a line out to the lanes in turn.
    INLINE U<M::kWords> fetch(int step, int own) const {
      constexpr bool kIsDealt = requires { M::kReadsFragments; };
      // Only the constructor fetches steps beyond the wave's own size.
      constexpr bool kIsWhole =
          (H.size == Other.size || !Held) && H.size % M::kDepth == 0 && Other.size % M::kDepth == 0;
      constexpr int kPer = kPerWord<Element>, kVector = min(min(H.vector, Other.vector), kIsDealt ? kPer : kRun);
      const int first = step * M::kDepth + (kIsDealt ? M::group(lane_index()) : M::first_word(lane_index())) * kPer;
      return read_pieces<Element, kRun, kVector>([&](int i) INLINED {
        const int offset = kIsDealt ? i / kPer * 4 * kPer + i % kPer : i;
        return Piece<T>{lines[own] + first + offset, kIsWhole || first + offset < size};
      });
    }

    // scores += the tile's rows times these columns.
    INLINE void multiply(auto& tile, int slice, Scores& scores) const {
      constexpr int kOfBoth = ceil_div(min(H.size, Other.size), M::kDepth);
      multiply_steps<0, kOfBoth>(tile, slice, scores);
      if constexpr (kOfBoth < kSteps) {
        if (size > kOfBoth * M::kDepth) multiply_steps<kOfBoth, kSteps - kOfBoth>(tile, slice, scores);
      }
    }

    template <int First, int Count>
    INLINE void multiply_steps(auto& tile, int slice, Scores& scores) const {
      // Plain multiply-adds take too many steps to write out, and of a wide head the compiler would load all at once.
      constexpr int kAtOnce = Held || (Count <= 8 && !kIsWide) ? Count : 2 - Count % 2;
      _Pragma("nounroll") for (int round = 0; round < Count / kAtOnce; ++round) {
        U<M::kWords> columns[kAtOnce][kOwn];
        read_ahead<kAtOnce * kRowTiles>(
            [&](int i, Operand& rows) INLINED {
              const int step = First + round * kAtOnce + i / kRowTiles;
              if (i % kRowTiles == 0) read_step(step, columns[i / kRowTiles]);
              tile.template read_fragment<M, Side::rows>(0, slice + i % kRowTiles * 16, step, rows);
            },
            [&](int i, const Operand& rows) INLINED {
              UNROLL
              for (int own = 0; own < kOwn; own += kLines)
                M::multiply(rows, columns[i / kRowTiles] + own, scores[i % kRowTiles] + own);
            });
      }
    }
  };

  // result += the transposed tile times the weights, for the channels from First, a multiple of 16, up to End.
  template <int End, int First = 0>
  static INLINE void add_weighted(auto& tile, int slice, const auto& weights, auto& result) {
    constexpr int kTiles = ceil_div(End - First, 16), kChains = Shape.slice / kChain<M>;
    // Only plain multiply-adds take several steps for one chain, and those are too long to write out.
    constexpr int kStepsInChain = kChain<M> / M::kDepth;
    _Pragma("nounroll") for (int in_chain = 0; in_chain < kStepsInChain; ++in_chain) {
      U<M::kWords> columns[kOwn];
      read_ahead<kChains * kTiles>(
          [&](int i, Operand& rows) INLINED {
            const int channel = First + i % kTiles * 16, step = slice / M::kDepth + i / kTiles * kStepsInChain;
            if constexpr (kReadsTransposed) {
              tile.template read_transposed<M, Side::rows, Order::sums>(0, channel, step + in_chain, rows);
            } else {
              const unsigned word = M::first_word(lane_index()) + in_chain * M::kDepth / kPerWord<Element>;
              tile.template read_operand<M>(tile.place(M::row_line(lane_index()), word), channel, step, rows);
            }
          },
          [&](int i, const Operand& rows) INLINED {
            UNROLL
            for (int own = 0; own < kOwn && i % kTiles == 0; ++own)
              columns[own] = M::chain(run_of(weights, i / kTiles, own), in_chain);
            UNROLL
            for (int own = 0; own < kOwn; own += kLines)
              M::multiply(rows, columns + own, result[First / 16 + i % kTiles] + own);
          });
    }
  }

  // Across the lanes that share a column.
  template <template <class, int> class Total>
  static INLINE float over_column(float x) {
    Total<float, 1> total{x};
    share_in_wave<16 / M::kRows, M::kGroupStride>(total);
    return total.value[0];
  }

  template <Heads H>
  static INLINE void store_line(T* line, const auto& result, int own, float factor) {
    constexpr int kRun = min(M::kRowRun, H.vector);
    UNROLL
    for (int e = 0; e < ceil_div(H.size, 16) * M::kRows; e += kRun) {
      const int t = e / M::kRows, r = e % M::kRows, d = 16 * t + M::row(M::group(lane_index()), r);
      if (H.size % 16 == 0 || d < H.size) store_rounded(line + d, part<kRun>(result[t][own], r) * factor);
    }
  }
  // `first` is the head's first position.
  template <Heads H>
  INLINE void store_column(T* first, const auto& result, int own, float factor) const {
    if (has_column(own)) store_line<H>(first + column(own) * H.position, result, own, factor);
  }

  // Stores the wave's columns of a dense tensor, or hands them to an epilogue through the wave's share of `memory`.
  // For that, all waves must be done with the memory.
  template <Heads H, class Epilogue>
  INLINE void finish_columns(T* tensor, const auto& result, float factor, auto& memory,
                             const Epilogue& epilogue) const {
    if constexpr (TakesRows<Epilogue>) {
      constexpr int kShare = sizeof(memory) / Shape.waves / 16 * 16 / sizeof(T), kStride = H.size + kRowPadding;
      constexpr int kAtOnce = min(1 << (31 - __builtin_clz(kShare / kStride)), Shape.columns);
      static_assert(Epilogue::kLength == H.size);
      T* const slab = reinterpret_cast<T*>(&memory) + wave_index() * kShare;
      _Pragma("nounroll") for (int first = first_column; first < first_column + Shape.columns; first += kAtOnce) {
        UNROLL
        for (int own = 0; own < kOwn; ++own) {
          const unsigned line = column(own) - first;
          if (line < kAtOnce) store_line<H>(slab + line * kStride, result, own, factor);
        }
        wave_barrier();
        finish_rows<kAtOnce, kWave>(epilogue, tensor, lane_index(), [&](int line) INLINED {
          const bool exists = !kRaggedColumns || first + line < kAllColumns;
          const long position = operands.batch * kAllColumns + (exists ? first + line : kAllColumns - 1);
          return HeldRow<T>{slab + line * kStride, position * kHeads + head, exists};
        });
        wave_barrier();
      }
    } else {
      UNROLL
      for (int own = 0; own < kOwn; ++own) store_column<H>(H.at(tensor, operands.batch, 0, head), result, own, factor);
    }
  }
};
