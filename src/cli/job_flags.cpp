#include "cli/job_flags.h"

#include <fmt/ranges.h>

#include "base/console.h"
#include "base/text.h"

namespace scoria::cli {

void JobFlags::declare(Flags& flags, const std::string& help_of_ngpu, bool offers_recipes) {
  flags.option("--ngpu", ranks_, help_of_ngpu);
  if (!offers_recipes)
    return flags.footer("--section.key VALUE sets any key of a job file, as in --optimizer.lr 1e-4.");
  flags.choice("--data-parallel", data_parallel_, {"replicate", "shard"},
               "Whether each of a recipe's data-parallel ranks holds all weights, or a part");
  // For the help and completion alone: take_overrides has taken their words before the flags are read.
  flags.option("--module", unread_, "The family of one of torchtitan's named jobs, such as llama3");
  flags.option("--config", unread_, "That job, such as llama3_8b. It takes the place of a job file");
  flags.footer(
      "--section.key VALUE overrides a job file's key, as in --parallelism.tensor_parallel_degree 2. A recipe takes "
      "the keys of layouts, recomputation, float8, LoRA, TensorBoard and checkpoint.async_mode.");
}

std::optional<int> JobFlags::ranks() const {
  check_range("--ngpu", ranks_, 1, 1 << 20);
  return ranks_;
}

std::string JobFlags::file(const text::RunRequest& request) const {
  std::string named = lower_case(request.recipe).ends_with(".toml") ? request.recipe : "";
  for (const torchtitan::Override& given : overrides_) {
    if (given.key != "job.config_file") continue;
    if (!request.recipe.empty()) refuse("give {} or --job.config_file, not both", request.recipe);
    named = given.value;
  }
  return named;
}

bool JobFlags::is_given(const text::RunRequest& request) const {
  const auto names_job = [](const torchtitan::Override& given) {
    return given.key == "job.module" || given.key == "job.config";
  };
  if (std::ranges::any_of(overrides_, names_job) && file(request).empty() && !request.recipe.empty())
    refuse("give {} or --module and --config, not both; --model.recipe puts a recipe in a job", request.recipe);
  if (!file(request).empty() || std::ranges::any_of(overrides_, names_job)) return true;
  for (const torchtitan::Override& given : overrides_) {
    if (!torchtitan::suits_recipes(given.key)) refuse("--{} overrides a job file, but none is named", given.key);
  }
  return false;
}

RunSpec JobFlags::spec(std::optional<int> ranks, bool remarks) const {
  std::vector<std::string> said;
  RunSpec made = torchtitan::spec_for_recipe({Path(), overrides_}, ranks, data_parallel_ == "shard", said);
  for (size_t i = 0; remarks && i < said.size(); ++i) note("{}", said[i]);
  return made;
}

torchtitan::JobConfig JobFlags::config(const text::RunRequest& request, const std::string& out) const {
  refuse_for_job(!data_parallel_.empty(), "--data-parallel", "--parallelism.data_parallel_shard_degree");
  refuse_for_job(request.time_budget.has_value(), "--time-budget", "--training.steps");
  refuse_for_job(request.batch_size.has_value(), "--batch-size", "--training.local_batch_size");
  refuse_for_job(request.total_batch_size.has_value(), "--total-batch-size", "--training.global_batch_size");
  refuse_for_job(request.eval_tokens.has_value(), "--eval-tokens", "--validation.steps");
  refuse_for_job(!request.profile.empty(), "--profile", "--section.key VALUE");
  const auto word = [](std::optional<int64_t> number) { return number ? std::to_string(*number) : ""; };
  std::vector<torchtitan::Override> all{{"training.dataset_path", request.data},
                                        {"checkpoint.initial_load_path", request.init},
                                        {"training.steps", word(request.steps)},
                                        {"training.seq_len", word(request.seq_len)},
                                        {"training.seed", word(request.seed)},
                                        {"job.dump_folder", out},
                                        {"model.set", fmt::format("{}", fmt::join(request.sets, ","))}};
  std::erase_if(all, [](const torchtitan::Override& given) { return given.value.empty(); });
  all.insert(all.end(), overrides_.begin(), overrides_.end());
  return {file(request), all};
}

void refuse_for_job(bool is_set, const char* flag, const char* instead) {
  if (is_set) refuse("{} is for recipes; a job has {}", flag, instead);
}

}  // namespace scoria::cli
