#pragma once

#include "base/json.h"
#include "engine/graph/interpreter.h"
#include "support/support.h"
#include "support/text.h"

namespace scoria {

std::vector<Json> events_in(const Path& run, const std::string& kind);
// Whether a TensorBoard file in the folder has this number.
bool is_plotted(const Path& folder, float value);

NamedValues tensors_in(const Path& file);

// Runs the program on a small corpus, with a small context. Later flags replace the usual ones.
class Runs : public testing::Test {
 protected:
  void SetUp() override { prepare("data", sample_text(400)); }

  void prepare(const std::string& name, const std::string& text, const std::string& vocab_size = "300");
  // `run` is the name of its folder.
  Command train_command(const std::string& run, const Arguments& arguments) const;
  ProcessResult try_train(const std::string& run, const Arguments& arguments) const;
  Json train(const std::string& run, const Arguments& arguments) const;
  // Adds --json, and expects success.
  static Json result_of(Command command);

  // A copy of the stock recipe with some text replaced.
  Path edited_recipe(const std::string& from, const std::string& to) const;
  static int line_in_recipe(const std::string& text);

  Path checkpoint(const std::string& run) const { return folder_ / run / "checkpoint.safetensors"; }
  std::vector<Json> events(const std::string& run, const std::string& kind) const {
    return events_in(folder_ / run, kind);
  }

  TemporaryDirectory folder_;
};

// A GPT of width 64.
Arguments tiny_gpt(Arguments more = {});

}  // namespace scoria
