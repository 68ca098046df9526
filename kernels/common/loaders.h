#pragma once

// Loaders move a tile from global to shared memory, with all threads of a workgroup. What lies beyond the operand
// becomes zeros. Each of the three is the one before it where the GPU or the operand's alignment allows no better.
//
//   Loader               fetch(), then deliver(tile): through registers
//   TransposingLoader    the same calls; RDNA4 transposes as it loads
//   AsyncLoader          start(tile), then finish(tile): NVIDIA's cp.async and gfx950's direct loads need no registers
//
// A ring of N stages, of which N - 1 are on their way, goes like this on every family:
//
//   loader.start(stages[(step + N - 1) % N], corner, lines, depth);   // Past the end too, with depth <= 0.
//   commit_copies();                                                  // Closes a group.
//   multiply(stages[step % N]);
//   loader.finish(stages[(step + N - 1) % N]);                        // Does nothing after a real copy.
//   barrier_after_copies<N - 2, loader.kCopies>();                    // Only the last N - 2 groups may be unfinished.
//
// AMD counts instructions and not groups, so every group must have the stated number of copies, summed over its
// loaders. A plain barrier() may or may not wait for copies. Wait for all before the memory gets another use.

#include "common/tiles.h"

#ifdef HAS_ASYNC_COPY
constexpr bool kHasAsyncCopy = true;
#else
constexpr bool kHasAsyncCopy = false;
INLINE void commit_copies() {}
template <int Groups, int CopiesInGroup>
INLINE void barrier_after_copies() {
  barrier();
}
#endif

// Where an operand lies. Strides count elements.
struct Source {
  long line, depth;
  int vector;         // Elements that one access can take along the contiguous axis, given alignment and extent.
  bool ragged_lines;  // Whether some tile reaches beyond the operand.
  bool ragged_depth;

  constexpr bool is_transposed() const { return line == 1 && depth != 1; }
};

// An offset of 32 bits from a base that the wave shares takes one register and no arithmetic.
template <class T, Source S, int Lines, int Depth>
constexpr bool kIsNear = (Lines * S.line + Depth * S.depth) * sizeof(T) < (1L << 31);

template <class T>
struct Piece {
  using Type = T;
  T* address;
  bool exists;  // If not, it is zeros, and is not read.
};

// N elements as words of Element, in pieces of Vector. locate(i) gives the piece that begins with element i.
template <class Element, int N, int Vector, class Locate>
INLINE U<N / kPerWord<Element>> read_pieces(Locate locate) {
  using T = typename decltype(locate(0))::Type;
  using Words = U<N / kPerWord<Element>>;
  constexpr int kPiece = min(N, Vector);
  const auto gather = [&](auto result, auto read_piece) INLINED {
    constexpr int kLength = sizeof(result) / sizeof(result[0]) * kPiece / N;
    UNROLL
    for (int piece = 0; piece < N / kPiece; ++piece) {
      const auto [address, exists] = locate(piece * kPiece);
      if (!exists) continue;
      const auto x = read_piece(address);
      UNROLL
      for (int i = 0; i < kLength; ++i) result[piece * kLength + i] = x[i];
    }
    return __builtin_bit_cast(Words, result);
  };
  if constexpr (kIsSame<Element, float>) {
    return gather(F<N>(0), [](T* at) { return load<kPiece, kPiece>(at); });
  } else if constexpr (kPiece * sizeof(T) == 1) {
    return gather(V<unsigned char, N>(0), [](T* at) { return read<unsigned char, 1>(at); });
  } else if constexpr (kPiece * sizeof(T) == 2) {
    return gather(V<unsigned short, N / kPiece>(0), [](T* at) { return read<unsigned short, 1>(at); });
  } else {
    constexpr int kWords = kPiece / kPerWord<Element>;
    return gather(Words(0), [](T* at) { return read<unsigned, kWords, kWords>(at); });
  }
}

// N elements that lie `Stride` apart. Those from number `valid` on are zero.
template <class Element, int N, int Vector, long Stride, class T>
INLINE U<N / kPerWord<Element>> read_run(T* p, int valid) {
  return read_pieces<Element, N, Vector>([&](int i) INLINED { return Piece<T>{p + i * Stride, i < valid}; });
}

// Matrix units ignore the low 13 bits of an operand, which would shrink every product by 7e-4 on average. Adding half
// of that range first rounds to nearest, as PTX's cvt.rna does. A NaN is left alone, since its carry could reach the
// sign.
LANES U<N> round_to_tf32(U<N> words) { return is_nan(bits<float>(words)) ? words : (words + 0x1000u) & ~0x1fffu; }

// Holds a thread's share of a tile in registers between the two memories, so that the wait overlaps other work.
// Threads read along the source's contiguous axis. If that is the lines, each transposes a small patch.
template <class T, Source S, int Lines, int Depth, int Threads, bool Chained = false>
struct Loader {
  using M = Unit<T>;
  using Element = typename M::Element;
  using Target = Tile<Element, Lines, Depth>;
  static constexpr bool kTransposes = S.is_transposed();
  static constexpr int kChunk = 4 * kPerWord<Element>;
  // A transposed line is at least 8 bytes, and the patch at most 8 lines, or the writes would meet in banks.
  static constexpr int kPatchDepth = kTransposes ? max(4, kChunk / 2) : kChunk;
  static constexpr int kPatchLines = !kTransposes                                                ? 1
                                     : Lines >= 32 && Lines * Depth >= 8 * kPatchDepth * Threads ? min(kChunk, 8)
                                                                                                 : 4;
  static constexpr int kPatches = Lines / kPatchLines * (Depth / kPatchDepth), kRounds = ceil_div(kPatches, Threads);
  static constexpr int kRuns = kTransposes ? kPatchDepth : 1, kRun = kTransposes ? kPatchLines : kPatchDepth;
  static_assert(!kTransposes || (Lines & (Lines - 1)) == 0, "line_of() is a sum over the bits of a patch's number");
  U<kRun / kPerWord<Element>> held[kRounds][kRuns];

  static constexpr unsigned line_of(unsigned patch) {
    return kTransposes ? (patch % 4 + patch / 16 * 4) * kPatchLines % Lines : patch / (Depth / kPatchDepth);
  }
  static constexpr unsigned depth_of(unsigned patch) {
    return kTransposes ? (patch / 4 % 4 + patch / (4 * Lines / kPatchLines) * 4) * kPatchDepth
                       : patch * kPatchDepth % Depth;
  }
  static constexpr unsigned placed(unsigned line) { return Chained ? chained_line<M>(line) : line; }
  static INLINE bool has_work() { return kPatches >= Threads || thread_index() < kPatches; }

  // `corner` is the tile's first element, and the operand goes on for `lines` and `depth` from there.
  INLINE void fetch(T* corner, int lines, int depth) {
    if (!has_work()) return;
    const unsigned own_line = line_of(thread_index()), own_depth = depth_of(thread_index());
    const long far = (own_line * S.line + own_depth * S.depth) * sizeof(T);
    // Hoisted, the many runs of an 8-bit patch would each keep an address of 64 bits, for which there is no room.
    const unsigned near = kTransposes && sizeof(T) == 1 ? anew(static_cast<unsigned>(far)) : static_cast<unsigned>(far);
    UNROLL
    for (int round = 0; round < kRounds; ++round) {
      UNROLL
      for (int run = 0; run < kRuns; ++run) {
        const int line = line_of(round * Threads), k = depth_of(round * Threads) + run;
        const int lines_left = S.ragged_lines ? lines - line - static_cast<int>(own_line) : kRun;
        const int depth_left = S.ragged_depth ? depth - k - static_cast<int>(own_depth) : kRun;
        const int valid = kTransposes ? (depth_left > 0 ? lines_left : 0) : (lines_left > 0 ? depth_left : 0);
        char* base = reinterpret_cast<char*>(corner + line * S.line + k * S.depth);
        T* p = reinterpret_cast<T*>(kIsNear<T, S, Lines, Depth> ? base + near : base + far);
        held[round][run] = read_run<Element, kRun, S.vector, kTransposes ? 1 : S.depth>(p, valid);
      }
    }
  }

  INLINE void deliver(Target& tile) const {
    if (!has_work()) return;
    const unsigned own = Target::place(placed(line_of(thread_index())), depth_of(thread_index()) / kPerWord<Element>);
    UNROLL
    for (int round = 0; round < kRounds; ++round) {
      UNROLL
      for (int line = 0; line < kPatchLines; ++line) {
        char* p = tile.at(own, placed(line_of(round * Threads) + line), depth_of(round * Threads) / kPerWord<Element>);
        const auto words = patch_line(held[round], line);
        write<4>(p, kIsSame<T, Tf32> ? round_to_tf32(words) : words);
      }
    }
  }

  template <class Run>
  static INLINE auto patch_line(const Run* runs, int line) {
    if constexpr (!kTransposes) {
      return runs[0];
    } else if constexpr (kIsSame<Element, float>) {
      return each<4>([&](int k) -> unsigned { return runs[k][line]; });
    } else if constexpr (sizeof(Element) == 1) {
      const auto two_deep = [&](int k) INLINED {
        const unsigned first = runs[k][line / 4], second = runs[k + 1][line / 4];
        return line % 4 < 2 ? low_bytes(first, second) : high_bytes(first, second);
      };
      return each<2>([&](int word) -> unsigned {
        const unsigned low = two_deep(4 * word), high = two_deep(4 * word + 2);
        return line % 2 == 0 ? low_halves(low, high) : high_halves(low, high);
      });
    } else {
      return each<2>([&](int pair) -> unsigned {
        const unsigned low = runs[2 * pair][line / 2], high = runs[2 * pair + 1][line / 2];
        return line % 2 == 0 ? low_halves(low, high) : high_halves(low, high);
      });
    }
  }
};

template <class T, Source S, int Lines, int Depth, int Threads, bool Chained = false>
struct TransposingLoader : Loader<T, S, Lines, Depth, Threads, Chained> {};

#ifdef HAS_TRANSPOSING_LOAD
// Eight lanes name eight depths of the same eight lines, and each receives one of those lines. No lane may sit out, so
// the depth must be whole, and lines beyond the end repeat the first ones instead of being zeros.
template <class T, Source S, int Lines, int Depth, int Threads>
  requires(sizeof(T) <= 2 && S.is_transposed() && S.vector >= 8 && !S.ragged_depth && Lines % kWave == 0 &&
           Lines * Depth * sizeof(T) % (16 * Threads) == 0 && kIsNear<T, S, Lines, Depth>)
struct TransposingLoader<T, S, Lines, Depth, Threads, false> {
  using Target = Tile<typename Unit<T>::Element, Lines, Depth>;
  static constexpr int kChunk = 16 / sizeof(T), kRounds = Lines * Depth / kChunk / Threads;
  U<4> held[kRounds];

  // Chunks are numbered along the lines. A wave takes its rounds side by side, so that it uses whole cache lines.
  static INLINE unsigned first_of_wave() { return thread_index() / kWave * kWave * kRounds; }

  INLINE void fetch(T* corner, int lines, int /*depth*/) {
    const unsigned own_line = first_of_wave() % Lines + transposing_load_line<T>(lane_index());
    const unsigned own_depth = first_of_wave() / Lines * kChunk + transposing_load_depth<T>(lane_index());
    UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const int line = round * kWave % Lines, k = round * kWave / Lines * kChunk;
      const unsigned along = !S.ragged_lines                             ? own_line
                             : static_cast<int>(own_line) + line < lines ? own_line + line
                                                                         : 0;
      const unsigned own = (along + own_depth * S.depth) * sizeof(T);
      char* base = reinterpret_cast<char*>(corner + (S.ragged_lines ? 0 : line) + k * S.depth);
      held[round] = load_transposed(reinterpret_cast<T*>(base + own), S.depth);
    }
  }

  INLINE void deliver(Target& tile) const {
    const unsigned own = Target::place(first_of_wave() % Lines + lane_index(), first_of_wave() / Lines * 4);
    UNROLL
    for (int round = 0; round < kRounds; ++round)
      write<4>(tile.at(own, round * kWave % Lines, round * kWave / Lines * 4), held[round]);
  }
};
#endif

template <class T, Source S, int Lines, int Depth, int Threads, bool Chained = false>
struct AsyncLoader {
  using Through = TransposingLoader<T, S, Lines, Depth, Threads, Chained>;
  using Target = typename Through::Target;
  static constexpr int kCopies = 0;  // Instructions that start() issues, and the wait must count.
  Through registers;
  bool has_tile;

  INLINE void start(Target&, T* corner, int lines, int depth) {
    has_tile = (S.ragged_lines || lines > 0) && (S.ragged_depth || depth > 0);
    if (has_tile) registers.fetch(corner, lines, depth);
  }
  // Where the operand has only whole tiles, one beyond its end is left as it was.
  INLINE void finish(Target& tile) const {
    if (has_tile) registers.deliver(tile);
  }
};

#ifdef HAS_ASYNC_COPY
// Chunks are numbered as in a plain array, and thread t takes number t of each round. The swizzle moves either where a
// chunk goes or, if the hardware fixes that, where it comes from. A transposed operand is copied as it lies, and
// transposed when it is read.
template <class T, Source S, int Lines, int Depth, int Threads, bool Chained>
  requires(sizeof(T) == sizeof(typename Unit<T>::Element) && !kIsSame<T, Tf32> && S.vector * sizeof(T) >= 16 &&
           Lines * Depth * sizeof(T) % (16 * Threads) == 0 && kIsNear<T, S, Lines, Depth> &&
           (!S.is_transposed() || (kHasTransposingRead<Unit<T>> && !Chained && Lines * sizeof(T) >= 64)))
struct AsyncLoader<T, S, Lines, Depth, Threads, Chained> {
  using Element = typename Unit<T>::Element;
  static constexpr bool kIsTransposed = S.is_transposed();
  using Target = Choice<kIsTransposed, TransposedTile<Element, Lines, Depth>, Tile<Element, Lines, Depth>>;
  static constexpr int kCopies = sizeof(Target) / (16 * Threads);
  static_assert(16 * Threads % Target::kLineBytes == 0);

  INLINE void start(Target& tile, T* corner, int lines, int depth) {
    // Of the operand as it lies in memory, whose rows are contiguous.
    constexpr long kStride = kIsTransposed ? S.depth : S.line;
    constexpr bool kRaggedRows = kIsTransposed ? S.ragged_depth : S.ragged_lines;
    constexpr bool kRaggedColumns = kIsTransposed ? S.ragged_lines : S.ragged_depth;
    const int rows = kIsTransposed ? depth : lines, columns = kIsTransposed ? lines : depth;
    const auto row_of = [](unsigned offset) {
      return Chained ? unchained_line<Unit<T>>(offset / Target::kLineBytes) : offset / Target::kLineBytes;
    };
    UNROLL
    for (int round = 0; round < kCopies; ++round) {
      const unsigned first = round * Threads * 16, plain = thread_index() * 16;
      const unsigned swizzled = Target::swizzled(plain) ^ (Target::swizzled(first) % Target::kSpan);
      const unsigned from = kCopiesFillRuns ? swizzled : plain;
      const unsigned to = kCopiesFillRuns ? wave_index() * kWave * 16 : swizzled;
      const int row = row_of(first), own_row = row_of(from), column = from % Target::kLineBytes / sizeof(T);
      const bool exists =
          (kRaggedRows ? own_row < rows - row : rows > 0) && (kRaggedColumns ? column < columns : columns > 0);
      copy_async(reinterpret_cast<char*>(tile.words) + to + first, corner, row * kStride * sizeof(T),
                 (own_row * kStride + column) * sizeof(T), exists);
    }
  }
  INLINE void finish(Target&) const {}
};
#endif
