#pragma once

#include "pretrain/job.h"
#include "report/tensorboard.h"

namespace scoria::pretrain {

// torchtitan's metrics lines and TensorBoard tags.
class Metrics {
 public:
  struct Machine {
    double peak_flops;  // Of one rank.
    int64_t bytes_used, bytes_in_all;
  };

  Metrics(const Job& job, Machine machine, bool writes_files);

  void count_step(int64_t step, double loss, double grad_norm, double lr, double seconds);
  void count_validation(int64_t step, double loss, int64_t tokens, double seconds);
  // Of all ranks together. The first step, which pays for warming up, counts only if it is the only one.
  double tokens_per_second() const;

 private:
  std::string memory_text() const;
  double rate_of_rank(double tokens, double seconds) const { return tokens / seconds / job_.mesh().size(); }
  void record(int64_t step, const Scalars& scalars);

  const Job& job_;
  Machine machine_;
  double step_tokens_;
  std::optional<TensorBoardFile> events_;
  std::vector<double> seconds_;  // Of each step of this run.
  size_t logged_ = 0;
};

}  // namespace scoria::pretrain
