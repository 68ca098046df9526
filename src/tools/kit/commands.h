#pragma once

// A kit is a bundle with a corpus and a list of stages, for a short visit to a machine with no compiler.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/outcome.h"

namespace scoria::kit {

struct MakeOptions {
  std::string target, out;
  std::string data, job;
  bool has_bench = false, has_rec = false;
  std::optional<int64_t> depth, seq_len, batch_size, total_batch_size;
};

struct RunOptions {
  std::string out, device, python;
  std::vector<std::string> only, skipped;
  std::optional<double> seconds;
};

void make(const MakeOptions& options);
// Of the kit that this program lies in.
Outcome run(const RunOptions& options);

}  // namespace scoria::kit
