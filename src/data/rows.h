#pragma once

// The samples of a recommendation model, and where they come from.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"

namespace scoria::inline data {

// As Columns::Field of <scoria/rec.h>.
struct RowField {
  std::string name;
  int64_t count = 0;
  int length = 1, target = -1;
  int64_t first_id = 0;

  bool is_history() const { return target >= 0; }
};

// A label with a deviation is a number, and one without is 0 or 1.
struct LabelScale {
  double mean = 0, deviation = 0;
};

// What a model takes of each row, as Columns of <scoria/rec.h> describes it.
struct RowShape {
  int slots = 0;  // For retrieval, the length of a history.
  int dense = 0;
  int64_t ids = 0;  // Ids are below this.
  std::vector<std::string> labels;
  bool takes_log_of_dense = false;
  int negatives = 0;  // Above 0 for retrieval.
  std::vector<RowField> fields;
  std::vector<LabelScale> scales;  // Empty if no label is a number.
  std::string line, dense_name = "dense_feature";
  int training_dense = 0, window = 0;
  bool takes_null_as_zero = false;

  bool is_retrieval() const { return negatives > 0; }
  // Of a ranking model. One with no label gives a score.
  size_t outputs() const { return is_retrieval() ? 0 : std::max<size_t>(labels.size(), 1); }
  bool is_binary(size_t output) const {
    return output < labels.size() && (scales.empty() || scales[output].deviation == 0);
  }
  // Without `fields`, the slots are numbered from 1.
  std::vector<RowField> all_fields() const;
};

struct Rows {
  int64_t count = 0;
  std::vector<int32_t> ids;  // A list is filled up with -1.
  std::vector<float> dense, labels;
  // Retrieval has neither.
  std::vector<float> weights;
  std::vector<uint64_t> groups;  // A hash, or 0 for none.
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
  bool is_scored = false;
  Path word_counts, word_ids;  // Dictionaries, if there are any.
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

// Slot text, raw Criteo, rows of numbers or the model's own lines, parsed ahead on other threads.
std::unique_ptr<BatchSource> stream_rows(RowOptions options);

// Lines with hist_item: and eval_item: slots.
std::unique_ptr<BatchSource> stream_histories(RowOptions options);

// Lines of user,item,time, in any order. They are sorted into histories on disk.
class Interactions {
 public:
  explicit Interactions(const RowOptions& options);

  // So many batches, each of random users cut at random places. They depend only on the seed.
  std::unique_ptr<BatchSource> sample(uint64_t seed, int64_t batches) const;

  // Of those whose histories are long enough, in the order that they first appear.
  uint64_t users() const { return users_; }
  std::pair<uint64_t, uint64_t> places_of(uint64_t user) const;
  std::vector<int32_t> items(uint64_t first, uint64_t end) const;

 private:
  RowOptions options_;
  TemporaryDirectory folder_;
  Descriptor items_, starts_;
  uint64_t users_ = 0;
};

}  // namespace scoria::inline data
