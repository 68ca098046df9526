#include "interop/torchtitan/start.h"

#include <fmt/ranges.h>

#include <ranges>

#include "base/outputs.h"
#include "data/unicode.h"
#include "interop/torchtitan/step_folders.h"
#include "report/escape.h"
#include "tasks/text/run_folder.h"

namespace scoria::torchtitan {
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

Adapters adapters_to_merge(const Job& job, const Start& start) {
  Adapters theirs = start.saved ? adapters_in(start.weights) : Adapters();
  if (theirs == job.adapters) return {};
  if (start.loads(job.config, "optimizer"))
    refuse("{}: it was trained {}\nGive the job the same keys, or choose another --job.dump_folder.",
           start.weights.string(),
           theirs.rank == 0 ? "without LoRA" : fmt::format("with the LoRA keys {}", to_text(theirs)));
  return theirs;
}

void adopt_from_weights(Job& job, const Start& start) {
  const std::optional<Architecture> theirs = architecture_at(start);
  Architecture& model = job.model;
  if (theirs) model.fp8_block = theirs->fp8_block;
  if (theirs && job.adapters.rank > 0 && adapters_to_merge(job, start).rank == 0)
    job.has_bf16_base = are_in_bf16(StoredTensors(start.weights));
  if (!theirs || !model.config_file.empty()) return;
  if (theirs->scaling.factor != model.scaling.factor || theirs->scaling.is_yarn)
    job.remarks.push_back(fmt::format("the rotary scaling is that of {}: a factor of {}{}, where the flavor has {}",
                                      theirs->config_file.string(), theirs->scaling.factor,
                                      theirs->scaling.is_yarn ? " by YaRN" : "", model.scaling.factor));
  model.scaling = theirs->scaling;
  model.longest_context = theirs->longest_context;
}

void require_same_architecture(const Architecture& model, const Start& start) {
  const std::optional<Architecture> theirs = architecture_at(start);
  if (!theirs) return;
  const std::map<std::string, std::string> ours = model.hypers();
  std::vector<std::string> differences;
  for (const auto& [name, value] : theirs->hypers()) {
    if (ours.contains(name) && value != ours.at(name))
      differences.push_back(fmt::format("{} {}, not {}", name, value, ours.at(name)));
  }
  if (std::string_view(theirs->names().recipe) != model.names().recipe)
    differences = {fmt::format("the type {}, not {}", theirs->names().model_type, model.names().model_type)};
  if (differences.empty()) return;
  refuse("{}: it is another model than the job's: it has {}\nGive the job that model, {}.", start.weights.string(),
         fmt::join(differences, "; "),
         start.is_resumed ? "or choose another --job.dump_folder"
                          : "as with --model.flavor " + theirs->config_file.string());
}

void require_same_recipe(const Job& job, const text::RunSettings& settings, const Start& start) {
  const char* remedy = "Choose another --job.dump_folder; --checkpoint.initial_load_path starts from its weights.";
  if (text::holds_recipe(start.weights) != (job.recipe != nullptr))
    refuse("{}: it was trained {} a model.recipe\n{}", start.weights.string(), job.recipe ? "without" : "with", remedy);
  if (!job.recipe) return;
  text::RunSettings saved = text::RunCheckpoint(start.weights).record.settings, own = settings;
  const auto texts_of = [](const RecipeSource& source) {
    const auto texts = std::views::values(source.files);
    return std::multiset<std::string>(texts.begin(), texts.end());
  };
  if (texts_of(saved.recipe) != texts_of(own.recipe))
    refuse("{}: {} is not the recipe that it was trained with\n{}", start.weights.string(),
           job.config.text("model.recipe"), remedy);
  const std::map<std::string, std::string> free =
      job.takes_optimizer ? optimizer_hypers(job.config) : std::map<std::string, std::string>();
  for (text::RunSettings* one : {&saved, &own})
    std::erase_if(one->hypers,
                  [&](const auto& entry) { return entry.first == text::kBatchHyper || free.contains(entry.first); });
  std::vector<std::pair<std::string, std::string>> differing;
  std::ranges::set_symmetric_difference(saved.hypers, own.hypers, std::back_inserter(differing));
  if (!differing.empty())
    refuse("{}: it was trained with another value of {}\n{}", start.weights.string(), differing[0].first, remedy);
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

}  // namespace scoria::torchtitan
