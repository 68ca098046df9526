#pragma once

// Tiles in shared memory, and how the matrix unit reads them. A tile is a number of lines, each as deep as a part of
// the dot product. loaders.h fills them.
//
// Both operands of a product must list the elements of the dot product in one order. These pair up:
//
//   read_operand                       with itself, with a run that is read from global memory, and with M::chain
//   read_fragment                      with itself, and with read_transposed<Order::fragment>
//   read_transposed<Order::sums>       with M::chain of sums whose rows were the lines of a tile that was filled alike
//
// All work on every family. read_fragment is NVIDIA's ldmatrix. read_transposed is ldmatrix.trans or gfx950's
// ds_read_b64_tr where kHasTransposingRead says so, and elsewhere takes an instruction for each element.

#include "common/unit.h"

template <class M>
constexpr bool kHasTransposingRead = requires { requires M::kReadsTransposed; };

// A product's sums become the next product's operand without leaving their lanes, if each lane's rows stand for
// neighbouring elements of that dot product. This gives the line at which the first product must hold element k.
template <class M>
constexpr int kChain = max(M::kDepth, 16);
template <class M>
constexpr int kChainRun = kChain<M> / 16 * M::kRows;
template <class M>
constexpr unsigned chained_line(unsigned k) {
  const unsigned group = k % kChain<M> / kChainRun<M>, in_run = k % kChainRun<M>;
  return k / kChain<M> * kChain<M> + in_run / M::kRows * 16 + M::row(group, in_run % M::kRows);
}

// The other way. The first only moves bits about.
template <class M>
constexpr unsigned unchained_line(unsigned line) {
  unsigned k = line / kChain<M> * kChain<M>;
  UNROLL
  for (unsigned bit = 1; bit < kChain<M>; bit *= 2) k |= (line & chained_line<M>(bit)) != 0 ? bit : 0;
  return k;
}

// Lines are 64 bytes or a multiple of 128. Their 16-byte chunks are swizzled, so that the lanes which the hardware
// serves together meet in no bank: in reading operands, and in writing a tile either way round.
// tests/emulator/kernel_headers.cpp proves that.
template <class Element, int Lines, int Depth>
struct alignas(128) Tile {
  static constexpr int kLineWords = Depth / kPerWord<Element>, kLineBytes = 4 * kLineWords;
  static_assert(kLineWords == 16 || kLineWords % 32 == 0);
  // The swizzle stays within so many bytes.
  static constexpr unsigned kSpan = kLineBytes % kBankBytes == 0 ? kBankBytes : 128;
  unsigned words[Lines * kLineWords];

  // What the numbers of a line's chunks are XORed with.
  static constexpr unsigned swizzle(unsigned line) {
    if (kBankBytes == 128) return (line >> 1 & 7) ^ (line >> 3 & 2) ^ (kLineWords > 16 ? (line & 1) << 2 : 0);
    const unsigned of_all = (line >> 1 & 6) ^ (line >> 2 & 6);
    if (kLineWords == 16) return of_all ^ ((line >> 3 ^ line >> 4) & 1);
    return of_all ^ (line >> 1 & 1) * 5 ^ (kSpan == 256 ? (line & 1) << 3 : 0);
  }
  // From a byte's offset in a plain array to its offset here, and also back.
  static constexpr unsigned swizzled(unsigned offset) { return offset ^ (swizzle(offset / kLineBytes) * 16); }
  // In bytes.
  static constexpr unsigned place(unsigned line, unsigned word) {
    return ((line * kLineWords + word) * 4) ^ (swizzle(line) * 16);
  }
  // `own` is the place of a thread's part of the position, and the constant part shares no bit with that. Most of the
  // constant then folds into the instruction.
  INLINE char* at(unsigned own, unsigned line, unsigned word) {
    const unsigned constant = place(line, word);
    return reinterpret_cast<char*>(words) + (own ^ (constant % kSpan)) + constant / kSpan * kSpan;
  }

  // One step of the dot product, for the 16 lines from `line` on.
  template <class M, int Count>
  INLINE void read_operand(unsigned own, int line, int step, U<M::kWords> (&runs)[Count]) {
    UNROLL
    for (int i = 0; i < Count; ++i) {
      UNROLL
      for (int word = 0; word < M::kWords; word += 4) {
        const int from = step * M::kDepth / kPerWord<Element> + word / 4 * kChunkStride<M>;
        const U<4> chunk = read_chunk(at(own, line + i * 16 / Count, from));
        UNROLL
        for (int w = 0; w < 4; ++w) runs[i][word + w] = chunk[w];
      }
    }
  }

  // Likewise for the lines from first + line on. `line` is a constant, and shares no bit with `first`.
  template <class M, Side S, int Count>
  INLINE void read_fragment(unsigned first, int line, int step, U<M::kWords> (&runs)[Count]) {
    if constexpr (requires { M::kReadsFragments; }) {
      M::template read_fragment<S>(runs, [&](unsigned own_line, unsigned own_word, int word) INLINED {
        return at(place(first + own_line, own_word), line, step * M::kDepth / kPerWord<Element> + word);
      });
    } else {
      read_operand<M>(place(first + line_of_lane<M, S>(), M::first_word(lane_index())), line, step, runs);
    }
  }

  // The same with the axes exchanged: the dot product runs across this tile's lines, and first + line is along them.
  template <class M, Side S, Order O, int Count>
  INLINE void read_transposed(unsigned first, int line, int step, U<M::kWords> (&runs)[Count]) {
    constexpr int kPer = kPerWord<Element>;
    if constexpr (kHasTransposingRead<M>) {
      M::template read_transposed<S, O>(runs, [&](unsigned own_k, unsigned own_word, int k) INLINED {
        return at(place(own_k, first / kPer + own_word), step * M::kDepth + k, line / kPer);
      });
    } else {
      static_assert(!requires { M::kReadsFragments; }, "this order is not that of the unit's fragments");
      using Bits = Choice<kPer == 1, unsigned, Choice<kPer == 2, unsigned short, unsigned char>>;
      UNROLL
      for (int i = 0; i < Count; ++i) {
        const unsigned along = first + line + i * 16 / Count + line_of_lane<M, S>();
        const auto element = [&](int e) INLINED -> Bits {
          const unsigned k = step * M::kDepth + M::first_word(lane_index()) * kPer + e;
          char* word = at(place(O == Order::sums ? chained_line<M>(k) : k, along / kPer), 0, 0);
          return read<Bits, 1>(word + along % kPer * sizeof(Bits))[0];
        };
        runs[i] = __builtin_bit_cast(U<M::kWords>, each<M::kWords * kPer>(element));
      }
    }
  }

 private:
  template <class M, Side S>
  static INLINE unsigned line_of_lane() {
    return S == Side::rows ? M::row_line(lane_index()) : M::column_line(lane_index());
  }
  // Without `__restrict`, clang makes every read wait for all of gfx950's copies, whichever tile they go to.
  static INLINE U<4> read_chunk(const char* __restrict p) { return *reinterpret_cast<const U<4>*>(p); }
};

// An operand whose lines are neighbours in memory, kept as it lies there.
template <class Element, int Lines, int Depth>
struct TransposedTile : Tile<Element, Depth, Lines> {
  template <class M, Side S, int Count>
  INLINE void read_fragment(unsigned first, int line, int step, U<M::kWords> (&runs)[Count]) {
    this->template read_transposed<M, S, Order::fragment>(first, line, step, runs);
  }
};

// Renumbers workgroups so that neighbours, which read the same operands, share a die and its cache.
template <unsigned Groups>
constexpr unsigned by_die(unsigned group) {
  constexpr unsigned kEach = Groups / kDies;
  return group < kEach * kDies ? group % kDies * kEach + group / kDies : group;
}
