#pragma once

#include <memory>

#include "interop/torchtitan/flavors.h"
#include "tasks/text/language_model.h"
#include "train/planning.h"

namespace scoria::torchtitan {

// What a job file asks of a number of ranks. Making one refuses all that can be refused without its data.
class Job {
 public:
  // With no count of ranks, it takes the fewest that the degrees allow.
  Job(JobConfig given, std::optional<int> ranks);

  const Mesh& mesh() const { return spec.distribution.mesh(); }
  int batch_ranks() const { return spec.distribution.batch_ranks(); }
  // Of one call, on all ranks together. `section` is "training" or "validation".
  text::BatchShape batch(const std::string& section) const {
    return {batch_ranks() * config.integer(section + ".local_batch_size"), config.integer(section + ".seq_len")};
  }
  int64_t rows_in_step() const { return spec.micro_steps * batch("training").rows; }
  Path folder(std::string_view key) const { return Path(config.text("job.dump_folder")) / config.text(key); }
  bool saves() const { return !spec.saving.folder.empty(); }
  // Whether its model keeps the samples of a row apart.
  bool may_pack() const { return !recipe || declared_.contains("document_token"); }
  // 0 for all.
  int64_t kept_checkpoints() const;
  bool drops_optimizer_at_end() const;

  // `precision` is a value of --precision. `bos` stands between documents.
  text::RunSettings settings(const std::string& precision, const Target& target, int32_t bos) const;
  // Its `evaluate` has the validation's sizes.
  Program record(const text::RunSettings& chosen) const;
  PlannedRun plan(Program program, int rank, const Target& target) const;

  JobConfig config;
  Architecture model;
  std::shared_ptr<const BuiltRecipe> recipe;  // Of model.recipe. Null for a stock model.
  // Whether the recipe declares all of that one's hyperparameters for its sizes, and for its optimizer and schedule.
  bool takes_flavor = true, takes_optimizer = true;
  RunSpec spec;
  Adapters adapters;
  // These two are settled by the data, and by the weights that the job starts from.
  bool is_chat = false, has_bf16_base = false;
  std::vector<std::string> remarks;  // For the user, once.

 private:
  void open_recipe();
  void choose_batches();
  void choose_outputs();

  std::set<std::string> declared_;  // By that recipe.
};

// Any key of that section turns LoRA on, as the converter does.
Adapters adapters_of(const JobConfig& config);

// The hyperparameters of the stock Llama's optimizer and schedule.
std::map<std::string, std::string> optimizer_hypers(const JobConfig& config);

// Refuses degrees that do not fit the ranks or the sizes, with values that would. `model` is null if it is unknown.
Distribution distribution_of_job(const JobConfig& config, const Architecture* model, std::optional<int> ranks,
                                 std::vector<std::string>& remarks);
Pipeline pipeline_of(const JobConfig& config, int64_t layers, int micro_batches);

// Those that describe neither a Llama nor its data, which a recipe's run takes as flags.
bool suits_recipes(const std::string& key);
// From those. The ranks that the degrees leave are replicas, unless `shards_state`.
RunSpec spec_for_recipe(const JobConfig& config, std::optional<int> ranks, bool shards_state,
                        std::vector<std::string>& remarks);

}  // namespace scoria::torchtitan
