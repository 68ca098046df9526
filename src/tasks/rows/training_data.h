#pragma once

#include "tasks/rows/setup.h"

namespace scoria::rows {

class TrainingData {
 public:
  // Reads the first rows, so that most faults show before a device has any work.
  TrainingData(const Setup& setup, int64_t seed);

  // At most a batch.
  int64_t first_rows() const { return first_rows_; }

  // Its batches depend only on the seed and the epoch.
  std::unique_ptr<BatchSource> open(int64_t epoch, bool with_validation_rows);
  // Of the files' names and sizes.
  std::string fingerprint() const;

 private:
  RowOptions options_;
  std::vector<Path> validation_files_;
  int64_t seed_, batches_per_epoch_, first_rows_;
  std::optional<Interactions> interactions_;
};

}  // namespace scoria::rows
