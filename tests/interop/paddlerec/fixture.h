#pragma once

#include "base/text.h"
#include "support/emulation.h"
#include "support/machines.h"
#include "support/runs.h"
#include "support/text.h"

namespace scoria {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// Runs `scoria rec` in a folder of its own.
class RecRuns : public Runs {
 protected:
  void SetUp() override {}

  // `words` are parted by spaces, and H. stands for hyper_parameters.
  Command rec(const std::string& words) const {
    Arguments all{"rec"};
    for (const std::string& word : split(replace_all(words, "H.", "hyper_parameters."), ' ')) {
      if (!word.empty()) all.push_back(word);
    }
    Command command = scoria_command(all);
    command.directory = folder_.path();
    return command;
  }

  // A narrow model on the demo's data, saved under `run`.
  Command small(const std::string& verb, const std::string& run, const std::string& more = "") const {
    return rec(
        fmt::format("{} --precision fp32 -o runner.model_save_path={} runner.demo_rows=400 runner.train_batch_size=8 "
                    "runner.infer_batch_size=16 runner.batches_per_epoch=50 H.fc_sizes=[16] {}",
                    verb, run, more));
  }

  static ProcessResult attempt(const Command& command) { return run_process(command, 600); }

  // The message of a command that must be refused.
  static std::string refusal(const Command& command) {
    const ProcessResult result = attempt(command);
    EXPECT_EQ(result.exit_code, 2) << result.errors;
    return result.errors;
  }

  std::string model_file(const std::string& run, int epoch) const {
    return read_file(folder_ / run / std::to_string(epoch) / "model.safetensors");
  }

  std::vector<std::string> lines_of(const Path& file) const { return split(trimmed(read_file(folder_ / file)), '\n'); }

  // Of a model with two dense values and three slots, whose first tells the label.
  static std::string slot_rows(int count) {
    std::string text;
    for (int i = 0; i < count; ++i)
      text += fmt::format("click:{} dense_feature:0.{} dense_feature:1 1:{} 2:{} 3:{}\n", i % 3 / 2, i, i % 3,
                          3 + i % 7, 10 + i % 25);
    return text;
  }

  void put_config(const std::string& rows, const std::string& model = "dnn") const {
    put(folder_ / model / "data/rows.txt", rows);
    put(folder_ / model / "config.yaml", R"(runner:
  train_data_dir: data
  test_data_dir: data
  use_gpu: False
  train_batch_size: 2
  infer_batch_size: 2
  epochs: 2
  print_interval: 2
  model_save_path: out
hyper_parameters:
  optimizer: {learning_rate: 0.01}
  sparse_inputs_slots: 4
  dense_input_dim: 2
  sparse_feature_number: 35
  fc_sizes: [8]
)");
  }
};

}  // namespace scoria
