#pragma once

// Makes, of a model's forward pass over a whole context, functions that compute each position only once.
//
// If attention is the only op that mixes positions, then any other node can be computed for any list of positions
// alone: its position axis gets that list's length, and a table over the positions, such as the rotary angles, is taken
// at just those. A prompt is the list 0, 1, 2, ..., and leaves its keys and values in caches. A step of decoding has
// one position for each text under way, so the texts lie side by side along the position axis, each with its own cache.

#include "engine/compiler/split.h"
#include "train/recording.h"

namespace scoria::text {

class IncrementalModel {
 public:
  // `forward` has the input `tokens` [1, context], and `logits` is one of its nodes.
  IncrementalModel(Function forward, NodeId logits);

  // False if a recurrence, a convolution or a shift, say, reads other positions.
  bool is_possible() const { return is_possible_; }

  struct CacheSize {
    int64_t rows, positions;
  };
  // These record the bodies of the functions that language_model.h describes.
  void prefill(ModelRecorder& recorder, CacheSize cache, int64_t length) const;
  void decode(ModelRecorder& recorder, CacheSize cache, int64_t span) const;

 private:
  class Replay;

  std::optional<Split> split_of(const Node& node) const;

  Function forward_;
  NodeId logits_;
  int64_t context_;
  std::vector<std::optional<Split>> splits_;  // Of the nodes that depend on the tokens.
  std::vector<bool> is_before_attention_;     // Or is one.
  bool is_possible_ = true;
};

}  // namespace scoria::text
