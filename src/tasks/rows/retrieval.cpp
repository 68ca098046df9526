// The best items lie in the chunks with the best maxima. So only those maxima are kept of the whole product, and the
// few chunks that win are scored again.
#include "tasks/rows/retrieval.h"

#include <algorithm>
#include <vector>

#include "engine/graph/types.h"

namespace scoria::rows {
namespace {

constexpr int64_t kChunk = 32;
// The table is multiplied a block at a time.
constexpr int64_t kSmallestBlock = 4096, kMostBlocks = 128;
constexpr double kLeftOut = -3e38;

Tensor side_by_side(const std::vector<Tensor>& pieces) {
  return cat(pieces.data(), static_cast<int>(pieces.size()), 1);
}

// Of each row. The ids are positions.
Retrieved top_k(Tensor scores, int64_t count) {
  const Tensor positions = arange(scores.size(1));
  std::vector<Tensor> ids, best;
  while (std::ssize(ids) < count) {
    best.push_back(scores.amax(1, true));
    ids.push_back(where(scores == best.back(), positions, scores.size(1)).amin(1, true));
    scores = where(positions == ids.back(), kLeftOut, scores);
  }
  return {side_by_side(ids), side_by_side(best)};
}

Tensor chunk_maxima(Tensor interests, Tensor items) {
  const int64_t count = items.size(0), rows = interests.size(0);
  const int64_t block = round_up(std::max(kSmallestBlock, ceil_div(count, kMostBlocks)), kChunk);
  std::vector<Tensor> maxima;
  for (int64_t first = 0; first < count;) {
    // What is left after the last whole chunk is a short one.
    const int64_t chunk = std::min(kChunk, count - first), length = std::min(block, count - first) / chunk * chunk;
    const Tensor scores = matmul(interests, items.narrow(0, first, length).t()).amax(1);
    maxima.push_back(scores.reshape({rows, -1, chunk}).amax(2));
    first += length;
  }
  return side_by_side(maxima);
}

}  // namespace

Retrieved retrieve(Tensor interests, Tensor items, int64_t count) {
  const Tensor maxima = chunk_maxima(interests, items);
  // One more, since item 0 may have raised its chunk.
  const Tensor chunks = top_k(maxima, std::min(count + 1, maxima.size(1))).ids;
  const Tensor candidates = (chunks.unsqueeze(2) * kChunk + arange(kChunk)).flatten(1);
  const Tensor scores = matmul(interests, embedding(candidates, items).t()).amax(1);
  const Retrieved best = top_k(where((candidates > 0) & (candidates < items.size(0)), scores, kLeftOut), count);
  return {gather(candidates, 1, best.ids), best.scores};
}

}  // namespace scoria::rows
