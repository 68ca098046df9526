#include "tasks/rows/training_data.h"

#include "base/hash.h"
#include "base/text.h"
#include "data/word_rows.h"

namespace scoria::rows {

namespace {

std::unique_ptr<BatchSource> stream_of(const RowOptions& options) {
  return options.shape.window > 0 ? stream_word_pairs(options) : stream_rows(options);
}

}  // namespace

TrainingData::TrainingData(const Setup& setup, int64_t seed)
    : options_(setup.rows(Part::train)),
      seed_(seed),
      batches_per_epoch_(setup.settings.batches_per_epoch),
      first_rows_(options_.batch) {
  RowBatch first;
  if (setup.has(Part::validation)) {
    setup.open(Part::validation)->next(first);
    validation_files_ = setup.rows(Part::validation).files;
  }
  if (setup.shape().is_retrieval() && setup.shape().window == 0) {
    interactions_.emplace(options_);
    return;
  }
  RowOptions in_order = options_;
  in_order.shuffled_rows = 0;
  if (!stream_of(in_order)->next(first)) refuse("{}: there are no rows to train on", options_.files[0].string());
  first_rows_ = first.count;
}

std::unique_ptr<BatchSource> TrainingData::open(int64_t epoch, bool with_validation_rows) {
  RowOptions options = options_;
  options.seed = hash64(fmt::format("{} {}", seed_, epoch));
  if (with_validation_rows) std::ranges::copy(validation_files_, std::back_inserter(options.files));
  return interactions_ ? interactions_->sample(options.seed, batches_per_epoch_) : stream_of(options);
}

std::string TrainingData::fingerprint() const {
  Digest all;
  for (const Path& file : options_.files)
    all.add(fmt::format("{} {}\n", file.filename().string(), std::filesystem::file_size(file)));
  return all.finish();
}

}  // namespace scoria::rows
