#pragma once

// The vendors' libraries multiply 8-bit floats only if both operands are contiguous along the dot product. This copies
// one that is not into the scratch, a tile at a time: the loader transposes it, and whole lines then go out.
// Entries of the table are those of the matmul.

#include "common/call.h"
#include "common/loaders.h"

struct Transposition {
  int operand;  // 0 or 1.
  long lines, depth;
  Source source;
  long offset;  // In the scratch, where the copy is dense. The depth is a multiple of 16.
  int tile;     // Its lines, and its depth.
};

template <class T, Transposition X, int Threads>
INLINE void transpose_operand(const Call& call) {
  using Load = Loader<T, X.source, X.tile, X.tile, Threads>;
  SHARED(typename Load::Target, tile);
  constexpr int kAcross = ceil_div(X.lines, X.tile), kChunks = X.tile / 16;
  const long first_line = call.group % kAcross * X.tile, first_k = long{call.group / kAcross} * X.tile;
  const int lines = min<long>(X.lines - first_line, X.tile), depth = min<long>(X.depth - first_k, X.tile);
  Load loader;
  loader.fetch(call.operand<T>(X.operand) + first_line * X.source.line + first_k * X.source.depth, lines, depth);
  loader.deliver(tile);
  barrier();
  T* copy = call.operand<T>(3) + X.offset + first_line * X.depth + first_k;
  UNROLL
  for (int round = 0; round < X.tile * kChunks / Threads; ++round) {
    const int line = (round * Threads + thread_index()) / kChunks, chunk = thread_index() % kChunks;
    if (line < lines && 16 * chunk < depth)
      write<4>(copy + line * X.depth + 16 * chunk, read<unsigned, 4, 4>(tile.at(tile.place(line, 4 * chunk), 0, 0)));
  }
}
