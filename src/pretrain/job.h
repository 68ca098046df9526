#pragma once

#include "pretrain/architecture.h"
#include "train/planning.h"

namespace scoria::pretrain {

// What a job file asks of a number of ranks. Making one refuses all that can be refused without its data.
class Job {
 public:
  // With no count of ranks, it takes the fewest that the degrees allow.
  Job(JobConfig given, std::optional<int> ranks);

  const Mesh& mesh() const { return layout.mesh; }
  int batch_ranks() const { return mesh().replicate * mesh().shard; }
  // Rows of all ranks together.
  int64_t rows_in_step() const { return micro_steps * batch_ranks() * config.integer("training.local_batch_size"); }
  Path folder(std::string_view key) const { return Path(config.text("job.dump_folder")) / config.text(key); }

  // Only a debug model's training is thrown away without being told to.
  bool saves() const;
  // 0 for all.
  int64_t kept_checkpoints() const;
  bool drops_optimizer_at_end() const;

  // `precision` is a value of --precision. `bos` stands between documents.
  RunSettings settings(const std::string& precision, const Target& target, int32_t bos) const;
  // The whole program, whose `evaluate` has the validation's sizes.
  Program record(RunSettings chosen) const;
  PlannedRun plan(Program program, int rank, const Target& target) const;

  JobConfig config;
  Architecture model;
  Layout layout;
  int64_t micro_steps = 1;           // Local batches in a step.
  std::vector<std::string> remarks;  // For the user, once.
};

// Refuses degrees that do not fit the ranks or the model, with values that would.
Layout layout_of(const JobConfig& config, const Architecture& model, std::optional<int> ranks,
                 std::vector<std::string>& remarks);
Pipeline pipeline_of(const JobConfig& config, int64_t layers, int micro_batches);
Float8Choice float8_of(const JobConfig& config);

// Those that describe neither a Llama nor its data.
bool suits_recipes(const std::string& key);
// For a recipe. The ranks that the degrees leave are replicas, unless `shards_state`.
Distribution distribution_of(const JobConfig& config, std::optional<int> ranks, bool shards_state);

}  // namespace scoria::pretrain
