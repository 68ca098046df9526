#pragma once

#include "interop/torchtitan/fixture.h"

namespace scoria {

// Tunes a copy of the Llama that tests/peers/store_llama.py has stored.
class PublishedModel : public JobRuns {
 protected:
  void SetUp() override {
    std::filesystem::copy(source_directory() / "tests/interop/torchtitan/llama", folder_.path(),
                          std::filesystem::copy_options::recursive);
    expected_ = parse_json(read_file(folder_ / "expected.json"));
    write_file(folder_ / "job.toml",
               "training = { steps = 4, seq_len = 24, local_batch_size = 2 }\noptimizer = { lr = 0.01 }\n"
               "lr_scheduler = { warmup_steps = 0, decay_ratio = 0 }\n",
               false);
  }

  // In the test's folder.
  Command command(const std::string& words) const {
    Command made = scoria_command(split(trimmed(words), ' '));
    made.directory = folder_.path();
    return made;
  }
  Command tune(const std::string& more = "") const {
    return command(
        "train job.toml --model.flavor ./model --checkpoint.initial_load_in_hf --data text.jsonl "
        "--precision fp32 --out run " +
        more);
  }
  static std::string refusal(const Command& refused) {
    const ProcessResult result = run_process(refused, 300);
    EXPECT_EQ(result.exit_code, 2) << result.errors;
    return result.errors;
  }
  void edit(const std::string& file, const std::string& from, const std::string& to) const {
    const std::string text = read_file(folder_ / file);
    ASSERT_THAT(text, testing::HasSubstr(from));
    write_file(folder_ / file, replace_all(text, from, to), false);
  }

  Json expected_;
};

}  // namespace scoria
