#include "tasks/rows/training_data.h"

#include "base/hash.h"
#include "base/text.h"

namespace scoria::rows {

TrainingData::TrainingData(const Setup& setup, int64_t seed)
    : options_(setup.rows(Part::train)),
      seed_(seed),
      batches_per_epoch_(setup.settings.batches_per_epoch),
      first_rows_(options_.batch) {
  RowBatch first;
  if (setup.has(Part::validation)) setup.open(Part::validation)->next(first);
  if (setup.shape().is_retrieval()) {
    interactions_.emplace(options_);
    return;
  }
  RowOptions in_order = options_;
  in_order.shuffled_rows = 0;
  if (!stream_rows(in_order)->next(first)) refuse("{}: there are no rows to train on", options_.files[0].string());
  first_rows_ = first.count;
}

std::unique_ptr<BatchSource> TrainingData::open(int64_t epoch) {
  options_.seed = hash64(fmt::format("{} {}", seed_, epoch));
  return interactions_ ? interactions_->sample(options_.seed, batches_per_epoch_) : stream_rows(options_);
}

std::string TrainingData::fingerprint() const {
  Digest all;
  for (const Path& file : options_.files)
    all.add(fmt::format("{} {}\n", file.filename().string(), std::filesystem::file_size(file)));
  return all.finish();
}

}  // namespace scoria::rows
