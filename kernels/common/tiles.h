#pragma once

// Moves operands from global memory through shared memory to the matrix unit. A tile is a number of lines, each as
// deep as a part of the dot product.

#include "common/unit.h"

// Where an operand lies. Strides count elements.
struct Source {
  long line, depth;
  int vector;         // Elements that one access can take along the contiguous axis, given alignment and extent.
  bool ragged_lines;  // Whether some tile reaches beyond the operand.
  bool ragged_depth;

  constexpr bool is_transposed() const { return line == 1 && depth != 1; }
};

template <class Element>
constexpr int kPerWord = 4 / sizeof(Element);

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
  constexpr int kPiece = least(N, Vector);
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

// Lines are 64 bytes or a multiple of 128. Their 16-byte chunks are shuffled, so that the lanes which the hardware
// serves together meet in no bank: in reading operands, and in writing a tile either way round.
template <class Element, int Lines, int Depth>
struct alignas(128) Tile {
  static constexpr int kLineWords = Depth / kPerWord<Element>;
  static_assert(kLineWords == 16 || kLineWords % 32 == 0);
  unsigned words[Lines * kLineWords];

  // In bytes.
  static constexpr unsigned place(unsigned line, unsigned word) {
    const unsigned chunk = (line >> 1 & 7) ^ (line >> 3 & 2) ^ (kLineWords > 16 ? (line & 1) << 2 : 0);
    return ((line * kLineWords + word) * 4) ^ (chunk * 16);
  }
  // `own` is the place of a thread's part of the position, and the constant part shares no bit with that. Most of the
  // constant then folds into the instruction.
  INLINE char* at(unsigned own, unsigned line, unsigned word) {
    const unsigned constant = place(line, word);
    return reinterpret_cast<char*>(words) + (own ^ (constant % 128)) + constant / 128 * 128;
  }

  // One step of the dot product, for the 16 lines from `line` on.
  template <class M, int Count>
  INLINE void read_operand(unsigned own, int line, int step, U<M::kWords> (&runs)[Count]) {
    UNROLL
    for (int i = 0; i < Count; ++i) {
      UNROLL
      for (int word = 0; word < M::kWords; word += 4) {
        const int from = step * M::kDepth / kPerWord<Element> + word / 4 * kChunkStride<M>;
        const U<4> chunk = read<unsigned, 4, 4>(at(own, line + i * 16 / Count, from));
        UNROLL
        for (int w = 0; w < 4; ++w) runs[i][word + w] = chunk[w];
      }
    }
  }
};

// A product's sums become the next product's operand without leaving their lanes, if each lane's rows stand for
// neighbouring elements of that dot product. This gives the line at which the first product must hold element k.
template <class M>
constexpr int kChain = most(M::kDepth, 16);
template <class M>
constexpr int kChainRun = kChain<M> / 16 * M::kRows;
template <class M>
constexpr unsigned chained_line(unsigned k) {
  const unsigned group = k % kChain<M> / kChainRun<M>, in_run = k % kChainRun<M>;
  return k / kChain<M> * kChain<M> + in_run / M::kRows * 16 + M::row(group, in_run % M::kRows);
}

// Matrix units ignore the low 13 bits of an operand, which would shrink every product by 7e-4 on average. Adding half
// of that range first rounds to nearest, as PTX's cvt.rna does. A NaN is left alone, since its carry could reach the
// sign.
LANES U<N> round_to_tf32(U<N> words) { return is_nan(bits<float>(words)) ? words : (words + 0x1000u) & ~0x1fffu; }

// Holds a thread's share of a tile in registers between the two memories, so that the wait overlaps other work.
// Threads read along the source's contiguous axis. If that is the lines, each turns a small patch round.
template <class T, Source S, int Lines, int Depth, int Threads, bool Chained = false>
struct Courier {
  using M = Unit<T>;
  using Element = typename M::Element;
  using Target = Tile<Element, Lines, Depth>;
  static constexpr bool kTurns = S.is_transposed();
  static constexpr int kChunk = 4 * kPerWord<Element>;
  // A turned line is at least 8 bytes, and the patch at most 8 lines, or the writes would meet in banks.
  static constexpr int kPatchDepth = kTurns ? most(4, kChunk / 2) : kChunk;
  static constexpr int kPatchLines = !kTurns                                                     ? 1
                                     : Lines >= 32 && Lines * Depth >= 8 * kPatchDepth * Threads ? least(kChunk, 8)
                                                                                                 : 4;
  static constexpr int kPatches = Lines / kPatchLines * (Depth / kPatchDepth), kRounds = ceil_div(kPatches, Threads);
  static constexpr int kRuns = kTurns ? kPatchDepth : 1, kRun = kTurns ? kPatchLines : kPatchDepth;
  U<kRun / kPerWord<Element>> held[kRounds][kRuns];

  static constexpr unsigned line_of(unsigned patch) {
    return kTurns ? (patch % 4 + patch / 16 * 4) * kPatchLines % Lines : patch / (Depth / kPatchDepth);
  }
  static constexpr unsigned depth_of(unsigned patch) {
    return kTurns ? (patch / 4 % 4 + patch / (4 * Lines / kPatchLines) * 4) * kPatchDepth : patch * kPatchDepth % Depth;
  }
  static INLINE bool has_work() { return kPatches >= Threads || thread_index() < kPatches; }

  // `corner` is the tile's first element, and the operand goes on for `lines` and `depth` from there.
  INLINE void fetch(T* corner, int lines, int depth) {
    if (!has_work()) return;
    const unsigned own_line = line_of(thread_index()), own_depth = depth_of(thread_index());
    // An offset of 32 bits from a base that the wave shares takes one register and no arithmetic.
    constexpr bool kIsNear = (Lines * S.line + Depth * S.depth) * sizeof(T) < (1L << 31);
    const long far = (own_line * S.line + own_depth * S.depth) * sizeof(T);
    const unsigned near = static_cast<unsigned>(far);
    UNROLL
    for (int round = 0; round < kRounds; ++round) {
      UNROLL
      for (int run = 0; run < kRuns; ++run) {
        const int line = line_of(round * Threads), k = depth_of(round * Threads) + run;
        const int lines_left = S.ragged_lines ? lines - line - static_cast<int>(own_line) : kRun;
        const int depth_left = S.ragged_depth ? depth - k - static_cast<int>(own_depth) : kRun;
        const int valid = kTurns ? (depth_left > 0 ? lines_left : 0) : (lines_left > 0 ? depth_left : 0);
        char* base = reinterpret_cast<char*>(corner + line * S.line + k * S.depth);
        T* p = reinterpret_cast<T*>(kIsNear ? base + near : base + far);
        held[round][run] = read_run<Element, kRun, S.vector, kTurns ? 1 : S.depth>(p, valid);
      }
    }
  }

  INLINE void deliver(Target& tile) const {
    if (!has_work()) return;
    const auto placed = [](unsigned line) { return Chained ? chained_line<M>(line) : line; };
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
    if constexpr (!kTurns) {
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

// Renumbers workgroups so that neighbours, which read the same operands, share a die and its cache.
template <unsigned Groups>
constexpr unsigned by_die(unsigned group) {
  constexpr unsigned kEach = Groups / kDies;
  return group < kEach * kDies ? group % kDies * kEach + group / kDies : group;
}
