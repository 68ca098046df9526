#pragma once

#include "report/tensorboard.h"
#include "train/settings_json.h"

namespace scoria {

// `out` if it is given. Else, under ./runs, the latest run to resume or a new name.
Path choose_run_folder(const Path& out, bool resume);
// Refuses a folder in which a run would replace files that no run wrote.
void require_no_foreign_results(const Path& folder);

// Holds a run's folder for this process alone, and appends to its events.jsonl.
class RunFolder {
 public:
  // Unless `is_keeper`, as on all ranks but one, it writes nothing. With a `tensorboard_folder`, the numbers of the
  // steps' events and the score go there too.
  RunFolder(const Path& path, bool is_keeper, const std::string& tensorboard_folder = "");
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  void log(const char* event, const Json& fields);

  // A failed write draws a warning and does not end the training, which it would lose. Returns whether it worked.
  bool try_to_write(const std::function<void()>& write);
  // The first such failure.
  const std::string& write_error() const { return write_error_; }

 private:
  Path events_;
  std::optional<FileLock> lock_;
  Descriptor descriptor_;
  std::optional<TensorBoardFile> tensorboard_;
  std::string write_error_;
};

}  // namespace scoria
