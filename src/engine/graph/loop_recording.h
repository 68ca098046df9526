#pragma once

#include "engine/graph/build.h"

namespace scoria {

// The body is recorded like any other code, on nodes that stand for one turn's values. What depends on those then
// moves into a function of its own; the rest is invariant, and stays outside.
class LoopRecording {
 public:
  LoopRecording(int64_t count, bool is_reversed);

  Tensor index() const { return index_; }
  // Its value as a turn begins.
  Tensor carry(Tensor first);
  // Of a sequence [count, ...].
  Tensor slice_of(Tensor sequence);
  // Undefined unless `slice` came from slice_of.
  Tensor sequence_of(Tensor slice) const;

  // `next` has a value for each carry. State that the body has assigned is carried too.
  void finish(std::vector<Tensor> next, std::vector<Tensor> outputs);
  // After that.
  Tensor last(int carry) const { return results_[carry]; }
  Tensor stacked(int output) const { return results_[2 * carries_.size() + output]; }

 private:
  struct Argument {
    Tensor outside, inside;
  };

  // Adds to `inputs` the invariants that it reads.
  Function extract(const std::vector<Tensor>& outputs, std::vector<Tensor>& inputs);

  int64_t count_;
  bool is_reversed_;
  Origin origin_;
  Tensor index_;
  std::vector<Argument> carries_, sequences_;
  std::vector<bool> varies_;  // By node.
  std::vector<Tensor> results_;
};

}  // namespace scoria
