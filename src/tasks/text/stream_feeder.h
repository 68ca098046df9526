#pragma once

#include "data/row_mix.h"
#include "tasks/text/language_model.h"
#include "train/trainer.h"

namespace scoria::text {

// Gives a rank its own rows of a job's data.
class RowFeeder {
 public:
  virtual ~RowFeeder() = default;

  // For that call of a step, whose rows begin at that token of the data. Gives the one after them.
  virtual int64_t feed(int64_t position, int32_t call, Trainer& trainer, const std::string& function) = 0;

  struct Score {
    double loss;
    int64_t tokens;
  };
  // By `evaluate`, over so many calls, or if that is negative over all of the data.
  virtual Score score(Trainer& trainer, int64_t calls) = 0;
};

// Cuts a stream into disjoint rows of one token more than the context.
class StreamFeeder final : public RowFeeder {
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

  int64_t feed(int64_t position, int32_t call, Trainer& trainer, const std::string& function) override;
  Score score(Trainer& trainer, int64_t calls) override;

 private:
  RowMix rows_;
  BatchShape shape_;
  Framing relabel_;
  std::vector<int64_t> own_rows_;
  std::vector<int32_t> row_, targets_;
};

}  // namespace scoria::text
