#pragma once

// The samples of a recommendation model, and where they come from.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"

namespace scoria::inline data {

// What a model takes of each row.
struct RowShape {
  int slots = 0;  // For retrieval, the length of a history.
  int dense = 0;
  int64_t ids = 0;  // Ids are below this.
  std::vector<std::string> labels;
  bool takes_log_of_dense = false;
  int negatives = 0;  // Above 0 for retrieval.

  bool is_retrieval() const { return negatives > 0; }
};

struct Rows {
  int64_t count = 0;
  std::vector<int32_t> ids;  // A history is filled up with -1.
  std::vector<float> dense, labels;
};

struct RowBatch : Rows {
  // For training retrieval: each row's next item and the batch's negatives, with the log of how often a sample of
  // negatives is expected to hold each.
  std::vector<int32_t> targets, negatives;
  std::vector<float> log_q_of_targets, log_q_of_negatives;
  // For scoring it: each row's later items.
  std::vector<std::vector<int32_t>> wanted;
};

enum class CriteoHash : uint8_t { python2, xxh32 };

struct RowOptions {
  RowShape shape;
  std::vector<Path> files;
  int64_t batch = 1;
  bool needs_labels = true;
  bool hashes_ids = false;  // An id that is not a number below the limit is hashed, and not refused.
  CriteoHash criteo_hash = CriteoHash::python2;
  int64_t shuffled_rows = 0;  // The size of the buffer. 0 keeps the files' order.
  uint64_t seed = 0;
};

// One pass. A bad row is refused with its file, line and slot.
class BatchSource {
 public:
  virtual ~BatchSource() = default;

  // Only the last batch may be short. False after it.
  virtual bool next(RowBatch& batch) = 0;
  virtual double fraction_read() const = 0;
  // Where the last batch came from, for a message.
  virtual std::string place() const = 0;
};

// A file, or those in a folder by name. Refuses a path with none.
std::vector<Path> row_files(const Path& path);

// Slot text, raw Criteo or rows of numbers, parsed ahead on other threads.
std::unique_ptr<BatchSource> stream_rows(RowOptions options);

// Lines with hist_item: and eval_item: slots.
std::unique_ptr<BatchSource> stream_histories(RowOptions options);

// Lines of user,item,time. All are held in memory, since a user's may lie anywhere.
class Interactions {
 public:
  explicit Interactions(const RowOptions& options);

  // So many batches, each of random users cut at random places. They depend only on the seed.
  std::unique_ptr<BatchSource> sample(uint64_t seed, int64_t batches) const;

 private:
  RowOptions options_;
  std::vector<std::vector<int32_t>> histories_;  // Those that are long enough.
};

}  // namespace scoria::inline data
