#pragma once

#include <cmath>

#include "base/archive.h"
#include "base/json.h"
#include "train/recording.h"

namespace scoria::inline train {

struct RecipeSource {
  std::string path;                          // Of the main file, absolute.
  std::map<std::string, std::string> files;  // Its text, and that of the user's headers, by absolute path.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RecipeSource, path, files)

// A model's file, of any task, compiled and ready to record.
class BuiltRecipe {
 public:
  // `name` is a stock model's, or a file's. `most_seconds` shortens the deadlines for compiling and for recording.
  BuiltRecipe(const ModelKind& kind, const std::string& name, double most_seconds = INFINITY);
  // As a checkpoint holds it.
  BuiltRecipe(const ModelKind& kind, RecipeSource source);

  // Of the main file, with nothing compiled.
  static std::string text_of(const ModelKind& kind, const std::string& name);

  // In a confined child process, so that a model that crashes or hangs gives an error. `facts` gets what the task's
  // recorder gives.
  template <class Sizes, class Facts>
  Program record(const RecordingOptions& options, const Sizes& sizes, Facts& facts) const {
    const auto [program, told] = ask(options, to_bytes(sizes));
    facts = from_bytes<Facts>(told, "the recorded program");
    return deserialize_program(program);
  }
  // It records nothing.
  std::vector<HyperInfo> hypers(const RecordingOptions& options) const {
    return deserialize_program(ask(options, std::nullopt).first).hypers;
  }
  const RecipeSource& source() const { return source_; }

 private:
  // Headers are also sought in `folder`. `listing` is -MD, or -MMD to list only the user's.
  void compile(const Path& file, const Path& folder, const char* listing);
  std::pair<std::string, std::string> ask(const RecordingOptions& options,
                                          const std::optional<std::string>& sizes) const;

  const ModelKind& kind_;
  TemporaryDirectory work_;
  RecipeSource source_;
  std::string name_;
  Path module_;
  double most_seconds_ = INFINITY;
};

// What that child does, in the sandbox of fleet/sandbox.h. It ends the process.
void record_for_parent(const Path& module, const Path& folder, std::span<const TaskRecorder> tasks);

}  // namespace scoria::inline train
