#include "rec/training_data.h"

#include "base/hash.h"
#include "base/text.h"

namespace scoria::rec {

TrainingData::TrainingData(const Setup& setup) : config_(setup.config), options_(setup.rows(Part::train)) {
  RowBatch first;
  if (setup.has(Part::validation)) setup.open(Part::validation)->next(first);
  if (setup.shape().is_retrieval()) {
    interactions_.emplace(options_);
    return;
  }
  RowOptions in_order = options_;
  in_order.shuffled_rows = 0;
  if (!stream_rows(in_order)->next(first)) refuse("{}: there are no rows to train on", options_.files[0].string());
  if (first.count < options_.batch && config_.flag("runner.drop_last"))
    config_.reject("runner.drop_last", "the data has {}, and a batch has {}", count_of(first.count, "row"),
                   options_.batch);
}

std::unique_ptr<BatchSource> TrainingData::open(int64_t epoch) {
  options_.seed = hash64(fmt::format("{} {}", config_.integer("runner.seed"), epoch));
  return interactions_ ? interactions_->sample(options_.seed, config_.integer("runner.batches_per_epoch"))
                       : stream_rows(options_);
}

std::string TrainingData::fingerprint() const {
  Digest all;
  for (const Path& file : options_.files)
    all.add(fmt::format("{} {}\n", file.filename().string(), std::filesystem::file_size(file)));
  return all.finish();
}

}  // namespace scoria::rec
