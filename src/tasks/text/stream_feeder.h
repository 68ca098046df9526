#pragma once

#include "data/row_mix.h"
#include "tasks/text/language_model.h"
#include "train/trainer.h"

namespace scoria::text {

// Cuts a stream into disjoint rows of one token more than the context, and gives a rank its own.
class StreamFeeder {
 public:
  // `shape` is that of one call, on all ranks together. Where `relabel` has both, a target that is its BOS becomes its
  // EOS.
  StreamFeeder(RowMix rows, BatchShape shape, RowShare share, Framing relabel = {})
      : rows_(std::move(rows)),
        shape_(shape),
        relabel_(relabel),
        own_rows_(share.own_rows(shape.rows)),
        row_(shape.length + 1),
        targets_(shape.length) {}

  // The rows begin at that token of the stream. Gives the one after them.
  int64_t feed(int64_t position, Session& session, const std::string& function);

  struct Score {
    double loss;
    int64_t tokens;
  };
  // By `evaluate`, over so many calls, or if that is negative over all of the stream.
  Score score(Trainer& trainer, int64_t calls);

 private:
  RowMix rows_;
  BatchShape shape_;
  Framing relabel_;
  std::vector<int64_t> own_rows_;
  std::vector<int32_t> row_, targets_;
};

}  // namespace scoria::text
