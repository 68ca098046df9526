#pragma once

#include "base/text.h"
#include "support/emulation.h"
#include "support/runs.h"

namespace scoria {

MATCHER_P2(IsWithin, share, expected, "") {
  const Values &ours = arg, &theirs = expected;
  return ours.size() == theirs.size() &&
         std::ranges::equal(ours, theirs, [&](double a, double b) { return std::abs(a - b) <= share * std::abs(b); });
}

// Runs the debug job on a Llama of two narrow layers, with 8 rows in a step.
class JobRuns : public Runs {
 protected:
  static Path debug_job() { return source_directory() / "suites/debug.job.toml"; }

  // `run` is the name of its dump folder, and `more` has its words separated by spaces.
  Command job(const std::string& run, int ranks, const std::string& more = "") const {
    Arguments all{"train",       debug_job(), "--ngpu",         std::to_string(ranks), "--out",
                  folder_ / run, "--data",    folder_ / "data", "--precision",         "fp32"};
    for (const std::string& word : split(
             "--model.dim 32 --model.n_layers 2 --model.n_heads 2 --model.n_kv_heads 2 --model.hidden_dim 64 "
             "--model.vocab_size 300 "
             "--training.seq_len 16 --training.local_batch_size 2 --training.global_batch_size 8 --optimizer.lr 0.01 " +
                 more,
             ' ')) {
      if (!word.empty()) all.push_back(word);
    }
    return scoria_command(all);
  }
  Json run_job(const std::string& run, int ranks, const std::string& more = "") const {
    return result_of(job(run, ranks, more));
  }
  ProcessResult try_job(const std::string& run, int ranks, const std::string& more = "") const {
    return run_process(job(run, ranks, more), 300);
  }

  Path step(const std::string& run, int number) const {
    return folder_ / run / fmt::format("checkpoint/step-{}", number);
  }
  std::vector<std::string> saved(const std::string& run) const {
    std::vector<std::string> names;
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(folder_ / run / "checkpoint", error)) {
      if (entry.is_directory(error)) names.push_back(entry.path().filename());
    }
    std::ranges::sort(names);
    return names;
  }
};

}  // namespace scoria
