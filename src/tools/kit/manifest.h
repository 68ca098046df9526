#pragma once

#include <set>

#include "base/files.h"
#include "base/json.h"

namespace scoria::kit {

using Words = std::vector<std::string>;

struct GptShape {
  int64_t depth = 0, seq_len = 0, batch_size = 0, total_batch_size = 0, vocab_size = 0;

  // For plan and train.
  Words flags() const;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GptShape, depth, seq_len, batch_size, total_batch_size, vocab_size)

// What a kit holds. Only the program that lies beside it ever reads it, so it has no format number.
struct Manifest {
  std::string target, commit;
  GptShape shape;
  std::set<std::string> extras;  // Of the stages job, rec and bench.
  Words isas;                    // Of a CPU's kernels, the best first.

  bool is_for_cpu() const { return target == "cpu"; }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, target, commit, shape, extras, isas)

// A CPU's plans depend on its threads, so a kit has those of these counts. One thread takes the plans of two.
constexpr int kThreadCounts[] = {2, 8};

// Under a kit's share/scoria.
constexpr const char *kManifestFile = "kit/manifest.json", *kCorpusFolder = "kit/corpus", *kJobFile = "kit/job.toml";

inline Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

inline Words GptShape::flags() const {
  return {"--set",        "depth=" + std::to_string(depth), "--seq-len",          std::to_string(seq_len),
          "--batch-size", std::to_string(batch_size),       "--total-batch-size", std::to_string(total_batch_size)};
}

}  // namespace scoria::kit
