#pragma once

#include "data/corpus.h"
#include "data/packer.h"
#include "engine/runtime/session.h"
#include "tasks/text/settings.h"

namespace scoria::text {

// Sets the inputs `tokens` and `targets` of a function to this rank's rows. `row_at` gives the tokens and the targets
// of one.
void feed_rows(Session& session, const std::string& function, const std::vector<int64_t>& own_rows,
               const std::function<std::pair<std::span<const int32_t>, std::span<const int32_t>>(int64_t row)>& row_at);

// The next batch of a split, as the inputs `tokens` and `targets` of a function. Each rank feeds its own rows.
class BatchFeeder {
 public:
  BatchFeeder(const CorpusSplit& split, const RunSettings& settings, Part part = Part::whole, RowShare share = {});
  // Of each micro-batch from here on.
  void resize(int64_t rows, int64_t length);
  void feed(Session& session, const std::string& function);

  Packer packer;
  std::vector<int32_t> tokens, targets;  // Of all ranks.

 private:
  RowShare share_;
  int64_t length_ = 0;
  std::vector<int64_t> own_rows_;
};

// Whole rows; under the upstream profile, whole batches. At least one.
int64_t evaluated_tokens(const RunSettings& settings);

// Bits per byte of the validation text. Empty if `should_stop` ended it early.
std::optional<double> evaluate(Session& session, const Corpus& corpus, const RunSettings& settings, Part part,
                               const std::function<bool()>& should_stop, RowShare share = {});

}  // namespace scoria::text
