#pragma once

#include <cmath>

#include "base/json.h"
#include "engine/graph/graph.h"
#include "train/settings.h"

namespace scoria {

// A recipe, compiled and ready to record.
class BuiltRecipe {
 public:
  // An empty path gives the stock GPT. `most_seconds` shortens the deadlines for compiling and for recording.
  explicit BuiltRecipe(const Path& file, double most_seconds = INFINITY);
  // As a checkpoint holds it.
  explicit BuiltRecipe(RecipeSource source);
  // One of recipes/, which was built with the program.
  struct Stock {
    std::string name;
  };
  explicit BuiltRecipe(const Stock& stock);

  // In a confined child process, so that a recipe that crashes or hangs gives an error. Sets settings.recipe.
  Program record(RunSettings& settings) const;
  // The same for any kind of recipe: what `scoria COMMAND... MODULE FOLDER` answers through answer_parent.
  std::string ask(std::vector<std::string> command, const Json& request) const;

  const RecipeSource& source() const { return source_; }

 private:
  // Headers are also sought in `folder`. `listing` is -MD, or -MMD to list only the user's.
  void compile(const Path& file, const Path& folder, const char* listing);

  TemporaryDirectory work_;
  RecipeSource source_;
  std::string name_;
  Path module_;
  double most_seconds_ = INFINITY;
};

// Ends the process. `answer` runs in the sandbox of fleet/sandbox.h, and may load one module.
void answer_parent(const Path& folder, const std::function<std::string(const Json& request)>& answer);

// What that child does: `scoria record MODULE FOLDER`.
void record_in_this_process(const Path& module, const Path& folder);

}  // namespace scoria
