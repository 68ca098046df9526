#pragma once

#include "base/error.h"
#include "base/json.h"
#include "report/tensorboard.h"
#include "train/run_spec.h"

namespace scoria::inline train {

// Numbers for TensorBoard.
struct Plotted {
  int64_t step = 0;
  Scalars scalars;
};

// Shows events in one tool's words. Each is an object whose "event" is its kind; docs/training.md lists them.
using View = std::function<Plotted(const Json& event)>;

// All of a step's or a score's numbers, under their own names.
Plotted numbers_of(const Json& event);

// Whether a run wrote that file.
bool holds_events(const Path& file);

// All that a run tells. Of several ranks, the first writes the files.
class EventStream {
 public:
  explicit EventStream(View view) : view_(std::move(view)) {}

  // A file that cannot be opened draws a warning. Refuses one from a newer release.
  void open(const Sinks& sinks);
  void emit(const char* kind, const Json& fields);

  // A failed write draws a warning and does not end the training, which it would lose. Returns whether it worked.
  bool try_to_write(const std::function<void()>& write);
  // The first such failure.
  const std::optional<Error>& write_error() const { return write_error_; }

 private:
  void open_file();

  View view_;
  Path path_;
  Descriptor file_;
  std::optional<TensorBoardFile> tensorboard_;
  std::optional<Error> write_error_;
};

}  // namespace scoria::inline train
