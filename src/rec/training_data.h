#pragma once

#include "rec/setup.h"

namespace scoria::rec {

class TrainingData {
 public:
  // Reads the first rows, so that most faults show before a device has any work.
  explicit TrainingData(const Setup& setup);

  // Its batches depend only on the seed and the epoch.
  std::unique_ptr<BatchSource> open(int64_t epoch);
  // Of the files' names and sizes.
  std::string fingerprint() const;

 private:
  const Config& config_;
  RowOptions options_;
  std::optional<Interactions> interactions_;
};

}  // namespace scoria::rec
