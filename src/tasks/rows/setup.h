#pragma once

#include <array>

#include "tasks/rows/recording.h"
#include "train/planning.h"
#include "train/run_spec.h"

namespace scoria::rows {

enum class Part : uint8_t { train, validation, test };

// Where one part's rows lie, and how they are read.
struct DataPlace {
  bool is_given = false;
  Path path;
  std::string refusal;  // If there is no such path. It counts only when the rows are wanted.
  CriteoHash criteo_hash = CriteoHash::python2;
};

// The settings of this task, beside a RunSpec.
struct Settings {
  std::string model;  // A stock one's name, or a file's.
  RecordingOptions recording;
  ModelSizes sizes;
  double learning_rate = 0, epsilon = 0;             // 0 for the algorithm's usual epsilon.
  std::array<DataPlace, 3> data;                     // By part.
  int64_t demo_rows = 0;                             // Above 0, so many are made up for the parts that are not given.
  int64_t shuffled_rows = 0, batches_per_epoch = 0;  // The second is for retrieval.
  bool hashes_ids = false, drops_last = false, has_test_labels = true;
  int64_t epochs = 1, patience = 0;
  bool refits = false;     // After those, it trains afresh up to the best epoch, on the validation rows too.
  int64_t told_every = 1;  // Batches between those that have an event.
  double plateau_factor = 1;
  Path word_counts, word_ids;
};

std::string digest_of_bytes(const std::vector<Path>& files);

// A model, recorded, and the data that goes with it.
class Setup {
 public:
  explicit Setup(Settings given);

  // Of one rank.
  PlannedRun plan(Target target, const std::vector<std::string>& functions, int rank, int ranks) const;

  bool has(Part part) const { return demo_ || settings.data.at(static_cast<size_t>(part)).is_given; }
  RowOptions rows(Part part) const;
  // One pass over validation or test rows.
  std::unique_ptr<BatchSource> open(Part part) const;
  // The forms of micro_step, or for other parts of evaluate, that those rows need.
  std::vector<std::string> functions(Part part) const;
  // Of the bytes of the training files, and of the validation files.
  Json digests_of_files() const;

  const RowShape& shape() const { return model.shape; }
  const char* precision() const { return name_of_precision(program.precision); }

  Settings settings;
  ModelFacts model;
  Program program;
  std::string source_digest;  // Of the model's file, with its headers.

 private:
  std::optional<TemporaryDirectory> demo_;
};

}  // namespace scoria::rows
