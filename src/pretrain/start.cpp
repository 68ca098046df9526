#include "pretrain/start.h"

#include <fmt/ranges.h>

#include "base/outputs.h"
#include "data/unicode.h"
#include "pretrain/step_folders.h"
#include "report/escape.h"

namespace scoria::pretrain {
namespace {

std::optional<Architecture> architecture_at(const Start& start) {
  if (start.weights.empty() || !is_model_folder(start.folder())) return std::nullopt;
  return architecture_in(start.folder() / "config.json");
}

}  // namespace

Path Start::folder() const {
  std::error_code error;
  return std::filesystem::is_regular_file(weights, error) ? std::filesystem::absolute(weights).parent_path() : weights;
}

bool Start::loads(const JobConfig& config, const std::string& group) const {
  const bool takes_state = saved && (is_resumed || !config.flag("checkpoint.initial_load_model_only"));
  return !weights.empty() && std::ranges::count(config.list("checkpoint.exclude_from_loading"), group) == 0 &&
         (group == "model" || takes_state);
}

Path initial_weights(const Job& job) {
  const std::string& named = job.config.text("checkpoint.initial_load_path");
  if (!named.empty() || !job.config.flag("checkpoint.initial_load_in_hf")) return named;
  return job.model.config_file.empty() ? Path(job.config.text("model.hf_assets_path"))
                                       : std::filesystem::absolute(job.model.config_file).parent_path();
}

Start start_of(const Job& job) {
  const JobConfig& config = job.config;
  const Path folder = job.folder("checkpoint.folder"), initial = initial_weights(job);
  std::map<int64_t, Path> saved = checkpoints_in(folder);
  if (!config.flag("checkpoint.enable")) {
    if (job.saves() && !saved.empty() && !may_overwrite())
      refuse(
          "{} already holds step {}\nAdd --checkpoint.enable to go on from it or --checkpoint.no_enable to save "
          "nothing, or choose another --job.dump_folder.",
          folder.string(), saved.rbegin()->first);
    saved.clear();
  }
  const int64_t wanted = config.integer("checkpoint.load_step");
  if (wanted >= 0 && !saved.contains(wanted))
    config.reject("checkpoint.load_step", "{} has no such step, or checkpoint.enable is off", folder.string());
  // It would save the loaded step again, perhaps without its optimizer.
  if (config.flag("checkpoint.create_seed_checkpoint") && saved.upper_bound(0) != saved.end())
    config.reject("checkpoint.create_seed_checkpoint", "{} already holds step {}; choose another --job.dump_folder",
                  folder.string(), saved.rbegin()->first);
  std::error_code error;
  // With a separator at its end, however it was typed.
  const std::string named =
      initial.empty()
          ? ""
          : repair_utf8((std::filesystem::weakly_canonical(std::filesystem::absolute(initial), error) / "").string());
  if (saved.empty()) return {initial, false, initial.empty() ? std::nullopt : progress_in(initial), named};
  Start start{wanted >= 0 ? saved.at(wanted) : latest_of(saved), true};
  start.saved = progress_in(start.weights);
  if (start.saved) start.initial = start.saved->initial;
  if (!named.empty() && start.initial && start.initial != named) {
    refuse(
        "{}: it began from {}, not from {}\nTo start from those weights, choose another --job.dump_folder; to go on, "
        "name no initial ones.",
        start.weights.string(), start.initial->empty() ? "random weights" : one_line(*start.initial), named);
  }
  return start;
}

void adopt_rotary_scaling(Job& job, const Start& start) {
  const std::optional<Architecture> theirs = architecture_at(start);
  Architecture& model = job.model;
  if (!theirs || !model.config_file.empty()) return;
  if (theirs->rope_factor != model.rope_factor)
    job.remarks.push_back(fmt::format("the rotary scaling is that of {}: a factor of {}, where the flavor has {}",
                                      theirs->config_file.string(), theirs->rope_factor, model.rope_factor));
  model.rope_factor = theirs->rope_factor;
  model.rope_low = theirs->rope_low;
  model.rope_high = theirs->rope_high;
  model.rope_context = theirs->rope_context;
  model.longest_context = theirs->longest_context;
}

void require_same_architecture(const Architecture& model, const Start& start) {
  const std::optional<Architecture> theirs = architecture_at(start);
  if (!theirs) return;
  const std::map<std::string, std::string> ours = model.hypers();
  std::vector<std::string> differences;
  for (const auto& [name, value] : theirs->hypers()) {
    if (value != ours.at(name)) differences.push_back(fmt::format("{} {}, not {}", name, value, ours.at(name)));
  }
  if (differences.empty()) return;
  refuse("{}: it is another model than the job's: it has {}\nGive the job that model, {}.", start.weights.string(),
         fmt::join(differences, "; "),
         start.is_resumed ? "or choose another --job.dump_folder"
                          : "as with --model.flavor " + theirs->config_file.string());
}

// Tokens may have been added since, at ids that had no text.
void require_same_tokens(const Tokenizer& tokenizer, const Start& start) {
  if (start.weights.empty() || !std::filesystem::exists(start.folder() / "tokenizer.json")) return;
  const Tokenizer trained = Tokenizer::load(start.folder());
  const std::vector<std::string>&ours = tokenizer.vocabulary().tokens, &theirs = trained.vocabulary().tokens;
  for (size_t id = 0; id < theirs.size(); ++id) {
    const std::string own = id < ours.size() ? ours[id] : "";
    if (theirs[id].empty() || theirs[id] == own || std::cmp_equal(id, tokenizer.bos())) continue;
    refuse(
        "{}: it was trained with another tokenizer, whose token {} is '{}', not '{}'\nGive the job that one with "
        "--model.hf_assets_path, and text or a corpus that was prepared with it.",
        start.weights.string(), id, one_line(theirs[id]), one_line(own));
  }
}

void require_no_spare_weights(const Architecture& model, const StoredTensors& tensors, const Path& place) {
  const std::string next_layer = fmt::format("model.layers.{}.", model.layers);
  for (const std::string& name : tensors.names()) {
    if (name.starts_with(next_layer) || name.ends_with(".bias") || (!model.is_qwen && name.ends_with(".q_norm.weight")))
      refuse("{}: it is another model, since this one has no place for '{}'", place.string(), one_line(name));
  }
}

}  // namespace scoria::pretrain
