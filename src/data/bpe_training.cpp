#include "data/bpe_training.h"

#include <queue>
#include <utility>

namespace scoria::inline data {
namespace {

class Learner {
 public:
  explicit Learner(const TextMap<int64_t>& piece_counts) {
    for (const auto& [text, count] : piece_counts) {
      Piece& piece = pieces_.emplace_back(Piece{{}, count});
      for (const char byte : text) piece.ids.push_back(static_cast<unsigned char>(byte));
      for (size_t i = 1; i < piece.ids.size(); ++i) add(pair_key(piece.ids[i - 1], piece.ids[i]), pieces_.size() - 1);
    }
  }

  std::vector<std::string> learn(int count) {
    std::vector<std::string> tokens(256);
    for (int byte = 0; byte < 256; ++byte) tokens[byte] = static_cast<char>(byte);
    while (std::ssize(tokens) < count) {
      for (const uint64_t pair : std::exchange(new_pairs_, {})) queue_.emplace(pairs_[pair].count, ~pair);
      // Counts only fall once a pair is queued, so a stale entry is put back when it reaches the top.
      while (!queue_.empty() && queue_.top().first != pairs_[~queue_.top().second].count) {
        const uint64_t pair = ~queue_.top().second;
        queue_.pop();
        queue_.emplace(pairs_[pair].count, ~pair);
      }
      if (queue_.empty() || queue_.top().first == 0) break;
      const uint64_t best = ~queue_.top().second;
      const auto left = static_cast<int32_t>(best >> 32), right = static_cast<int32_t>(best);
      for (const size_t piece : std::exchange(pairs_[best].pieces, {}))
        replace(piece, left, right, static_cast<int32_t>(tokens.size()));
      tokens.push_back(tokens[left] + tokens[right]);
    }
    return tokens;
  }

 private:
  struct Piece {
    std::vector<int32_t> ids;
    int64_t count;
  };
  struct Pair {
    int64_t count = 0;
    std::vector<size_t> pieces;  // That hold it, or once did.
  };

  void add(uint64_t key, size_t piece) {
    Pair& pair = pairs_[key];
    if (pair.pieces.empty()) new_pairs_.push_back(key);
    if (pair.pieces.empty() || pair.pieces.back() != piece) pair.pieces.push_back(piece);
    pair.count += pieces_[piece].count;
  }

  void replace(size_t piece, int32_t left, int32_t right, int32_t merged) {
    std::vector<int32_t>& ids = pieces_[piece].ids;
    const auto remove = [&](int32_t a, int32_t b) { pairs_[pair_key(a, b)].count -= pieces_[piece].count; };
    size_t kept = 0;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] != left || i + 1 == ids.size() || ids[i + 1] != right) {
        ids[kept++] = ids[i];
        continue;
      }
      remove(left, right);
      if (kept > 0) {
        remove(ids[kept - 1], left);
        add(pair_key(ids[kept - 1], merged), piece);
      }
      if (++i + 1 < ids.size()) {
        remove(right, ids[i + 1]);
        add(pair_key(merged, ids[i + 1]), piece);
      }
      ids[kept++] = merged;
    }
    ids.resize(kept);
  }

  std::vector<Piece> pieces_;
  std::unordered_map<uint64_t, Pair> pairs_;
  std::vector<uint64_t> new_pairs_;
  std::priority_queue<std::pair<int64_t, uint64_t>> queue_;  // Keys are inverted, so that the smallest wins a tie.
};

}  // namespace

std::vector<std::string> learn_tokens(const TextMap<int64_t>& piece_counts, int count) {
  return Learner(piece_counts).learn(count);
}

}  // namespace scoria::inline data
