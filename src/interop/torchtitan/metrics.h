#pragma once

#include "train/events.h"

namespace scoria::torchtitan {

struct RankFigures {
  int ranks;
  double step_tokens, flops_per_token, peak_flops;
  int64_t bytes_used, bytes_in_all;
};

// torchtitan's metrics lines and TensorBoard tags, at the first step and then every `log_freq`.
View metrics_view(const RankFigures& figures, int64_t log_freq);

}  // namespace scoria::torchtitan
