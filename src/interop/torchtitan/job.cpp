#include "interop/torchtitan/job.h"

#include <fmt/chrono.h>
#include <fmt/ranges.h>
#include <cmath>

#include "interop/huggingface/weight_names.h"
#include "interop/torchtitan/keys.h"

namespace scoria::torchtitan {
namespace {

constexpr std::array kFlavorKeys{"model.name",    "model.flavor",     "model.dim",      "model.n_layers",
                                 "model.n_heads", "model.n_kv_heads", "model.head_dim", "model.hidden_dim"};

// DeepSeek balances by its bias. transformers gives the other families none, so their exports would route otherwise.
std::map<std::string, std::string> balance_hypers(const JobConfig& config, const Architecture& model) {
  const bool has_bias = model.family == Family::deepseek_v3;
  for (const char* key : {"model.balance_loss", "model.balance_rate"}) {
    if (!config.text(key).empty() && !model.is_mixture()) config.reject(key, "the model has no experts");
  }
  if (!model.is_mixture()) return {};
  if (config.flag("training.debug_moe_force_load_balance"))
    config.reject("training.debug_moe_force_load_balance", "tokens always go where the router sends them");
  if (!has_bias && config.real("model.balance_rate") != 0)
    config.reject("model.balance_rate", "transformers' {} has no place for the bias; use model.balance_loss",
                  model.names().model_type);
  const bool is_frozen = adapters_of(config).rank > 0;
  if (is_frozen && config.real("model.balance_rate") != 0)
    config.reject("model.balance_rate", "with LoRA the bias is frozen too");
  const auto chosen = [&](const char* key, const char* usual) {
    return config.text(key).empty() ? usual : config.text(key);
  };
  if (!has_bias) return {{"balance_loss", chosen("model.balance_loss", "0.001")}};
  return {{"balance_loss", chosen("model.balance_loss", "0")},
          {"balance_rate", chosen("model.balance_rate", is_frozen ? "0" : "0.001")},
          {"mtp_depth", std::to_string(model.mtp_depth)}};
}

std::string this_minute() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  return fmt::format("{:%Y%m%d-%H%M}", local);
}

}  // namespace

Adapters adapters_of(const JobConfig& config) {
  const std::array keys{"lora.rank", "lora.alpha", "lora.target_modules"};
  if (std::ranges::count(config.list("model.converters"), "lora") == 0 &&
      std::ranges::none_of(keys, [&](const char* key) { return config.is_given(key); }))
    return {};
  const int64_t rank = config.integer("lora.rank");
  Adapters adapters{rank, config.text("lora.alpha").empty() ? 2 * static_cast<double>(rank) : config.real("lora.alpha"),
                    config.list("lora.target_modules")};
  std::erase(adapters.layers, "all-linear");
  return adapters;
}

std::map<std::string, std::string> optimizer_hypers(const JobConfig& config) {
  std::map<std::string, std::string> hypers;
  for (const char* name : {"lr", "beta1", "beta2", "eps", "weight_decay"})
    hypers[name] = config.text(std::string("optimizer.") + name);
  for (const char* name : {"decay_type", "min_lr_factor"})
    hypers[name] = config.text(std::string("lr_scheduler.") + name);
  hypers["max_norm"] = config.text("training.max_norm");
  hypers["decoupled"] = fmt::format("{}", config.text("optimizer.name") == "AdamW");
  hypers["param_groups"] = config.text("optimizer.param_groups");
  hypers["bf16_moments"] = fmt::format("{}", config.text("optimizer.implementation") == "fused_opt_states_bf16");
  hypers["clips"] = fmt::format("{}", !config.flag("optimizer.early_step_in_backward"));
  const int64_t steps = config.optional_integer("lr_scheduler.total_steps").value_or(config.integer("training.steps"));
  const bool is_by_ratio =
      !config.is_given("lr_scheduler.warmup_steps") && config.is_given("lr_scheduler.warmup_ratio");
  const int64_t warmup =
      is_by_ratio ? std::llround(std::ceil(static_cast<double>(steps) * config.real("lr_scheduler.warmup_ratio")))
                  : std::min(config.integer("lr_scheduler.warmup_steps"), steps);
  const double ratio = config.text("lr_scheduler.decay_ratio").empty() ? 1 : config.real("lr_scheduler.decay_ratio");
  // Python rounds a half to the even number.
  const int64_t decay = std::min<int64_t>(std::llrint(static_cast<double>(steps) * ratio), steps - warmup);
  hypers["warmup_steps"] = std::to_string(warmup);
  hypers["decay_steps"] = std::to_string(decay);
  hypers["stable_steps"] = std::to_string(std::min<int64_t>(steps + 1, INT32_MAX) - warmup - decay);
  return hypers;
}

Job::Job(JobConfig given, std::optional<int> ranks)
    : config(std::move(given)),
      model(architecture_of(config)),
      adapters(adapters_of(config)),
      remarks(config.check_keys()) {
  adapters.are_transposed = adapters.rank > 0 && model.family == Family::gpt2;
  if (model.tied && adapters.rank > 0 && adapters.adapts("embed_tokens", /*is_in_block=*/false))
    config.reject("lora.target_modules", "the head shares that matrix with the embedding, so it could not be merged");
  if (model.has_dropout) remarks.emplace_back("the model's config.json asks for dropout, and it is trained without");
  if (!config.text("model.recipe").empty()) open_recipe();
  if (!recipe && config.is_given("model.set"))
    config.reject("model.set", "it is for the hyperparameters of a model.recipe; a stock model has keys of its own");
  balance_hypers(config, model);  // To refuse before any work.
  if (config.flag("checkpoint.last_save_in_hf") && !obstacle_to_export(model).empty())
    config.reject("checkpoint.last_save_in_hf", "{}", obstacle_to_export(model));
  spec.distribution = distribution_of_job(config, takes_flavor ? &model : nullptr, ranks, remarks);
  choose_batches();
  choose_outputs();
  if (config.integer("checkpoint.keep_latest_k") == 1)
    config.reject("checkpoint.keep_latest_k",
                  "keep at least 2, or 0 for all, so that one damaged checkpoint loses little");
  if (config.flag("checkpoint.last_save_in_hf") && !config.flag("checkpoint.last_save_model_only"))
    config.reject("checkpoint.last_save_in_hf",
                  "that format holds only the model; add --checkpoint.last_save_model_only");
  if (config.flag("checkpoint.create_seed_checkpoint") && !config.flag("checkpoint.enable"))
    config.reject("checkpoint.create_seed_checkpoint", "it needs --checkpoint.enable");
  if (config.optional_integer("lr_scheduler.total_steps").value_or(INT32_MAX) < config.integer("training.steps"))
    config.reject("lr_scheduler.total_steps", "the schedule must not end before training.steps");
  if (config.integer("validation.steps") == 0)
    config.reject("validation.steps", "it must be positive, or -1 for all of the data");
  if (takes_optimizer && config.flag("optimizer.early_step_in_backward"))
    remarks.emplace_back(
        "with optimizer.early_step_in_backward, gradients are not clipped, as in torchtitan; it saves no memory here");
}

// A name that two recipes share need not mean the same in both, so a recipe gets a group of values whole or not at all.
void Job::open_recipe() {
  recipe = std::make_shared<BuiltRecipe>(kTextModel, config.text("model.recipe"));
  for (const HyperInfo& hyper : recipe->hypers({.context_length = config.integer("training.seq_len")}))
    declared_.insert(hyper.name);
  const auto declares = [&](const std::map<std::string, std::string>& group) {
    return std::ranges::all_of(group, [&](const auto& entry) { return declared_.contains(entry.first); });
  };
  takes_flavor = declares(model.hypers());
  takes_optimizer = declares(optimizer_hypers(config));
  std::vector<std::string_view> unread;
  for (const Key& key : all_keys()) {
    const bool is_of_optimizer =
        key.name.starts_with("optimizer.") || key.name.starts_with("lr_scheduler.") || key.name == "training.max_norm";
    const bool is_unread = is_of_optimizer ? !takes_optimizer
                           : key.name == "training.dtype"
                               ? !declared_.contains("bf16_weights")
                               : !takes_flavor && std::ranges::count(kFlavorKeys, key.name) > 0;
    if (is_unread && config.is_given(key.name)) unread.push_back(key.name);
  }
  if (!unread.empty())
    remarks.push_back(fmt::format("{} has its own values in place of {}; model.set changes those",
                                  config.text("model.recipe"), fmt::join(unread, ", ")));
  if (!takes_flavor)
    model = {.vocab = config.optional_integer("model.vocab_size").value_or(kDebugVocab), .is_debug = true};
  if (config.flag("checkpoint.last_save_in_hf"))
    config.reject("checkpoint.last_save_in_hf", "transformers cannot load a recipe; scoria export writes its weights");
}

void Job::choose_batches() {
  const int64_t at_once = rows_in_step(), wanted = config.integer("training.global_batch_size");
  if (wanted != -1 && (wanted == 0 || wanted % at_once != 0)) {
    config.reject("training.global_batch_size",
                  "it must be a multiple of local_batch_size times the {} data-parallel ranks, such as {}",
                  batch_ranks(), round_up(std::max<int64_t>(wanted, 1), at_once));
  }
  spec.micro_steps = wanted == -1 ? 1 : wanted / at_once;
  spec.seed = config.integer("training.seed");
  spec.budget.steps = config.integer("training.steps");
  spec.timeouts = {config.real("comm.train_timeout_seconds"), config.real("comm.init_timeout_seconds")};
}

void Job::choose_outputs() {
  // Only a debug model's training is thrown away without being told to.
  const bool is_wanted =
      config.is_given("checkpoint.enable") ? config.flag("checkpoint.enable") : !model.is_debug || recipe;
  if (is_wanted && !config.flag("checkpoint.load_only")) {
    spec.saving = {.folder = folder("checkpoint.folder"),
                   .setting = "--job.dump_folder",
                   .every_steps = config.integer("checkpoint.interval"),
                   .after_first_step = config.flag("checkpoint.enable_first_step_checkpoint"),
                   .is_async = config.text("checkpoint.async_mode") != "disabled"};
  }
  spec.sinks = {.events = Path(config.text("job.dump_folder")) / "events.jsonl",
                .traces = folder("profiling.save_traces_folder")};
  spec.sinks.page = spec.sinks.events.parent_path() / "report.html";
  if (config.flag("metrics.enable_tensorboard"))
    spec.sinks.tensorboard = folder("metrics.save_tb_folder") / this_minute();
  if (config.flag("profiling.enable_profiling")) spec.sinks.trace_every = config.integer("profiling.profile_freq");
}

int64_t Job::kept_checkpoints() const {
  const bool is_asked_for = config.flag("checkpoint.enable") || config.is_given("checkpoint.keep_latest_k");
  return is_asked_for ? config.integer("checkpoint.keep_latest_k") : 2;
}

// torchtitan does by default. Here it takes a key that asks for the model alone, or for its format.
bool Job::drops_optimizer_at_end() const {
  return config.is_given("checkpoint.last_save_model_only")
             ? config.flag("checkpoint.last_save_model_only")
             : config.flag("checkpoint.last_save_in_hf") || config.text("checkpoint.export_dtype") != "float32";
}

text::RunSettings Job::settings(const std::string& precision, const Target& target, int32_t bos) const {
  const bool is_wide = precision == "auto" && config.text("training.mixed_precision_param") != "bfloat16";
  text::RunSettings chosen{.precision = is_wide ? "fp32" : text::chosen_precision(precision, target),
                           .vocab = model.vocab,
                           .seq_len = batch("training").length,
                           .batch_size = batch("training").rows / spec.distribution.micro_batches,
                           .total_batch_size = rows_in_step() * batch("training").length,
                           .seed = spec.seed,
                           .steps = spec.budget.steps,
                           .adapters = adapters,
                           .packs_samples = is_chat};
  if (takes_flavor) chosen.hypers = model.hypers();
  if (takes_optimizer) chosen.hypers.merge(optimizer_hypers(config));
  const auto offer = [&](const char* name, const auto& value) {
    if (!recipe || declared_.contains(name)) chosen.hypers[name] = fmt::format("{}", value);
  };
  // Frozen weights that came in bf16 lose nothing by staying so.
  offer("bf16_weights", config.text("training.dtype") == "bfloat16" || (adapters.rank > 0 && has_bf16_base));
  for (const auto& [name, value] : balance_hypers(config, model)) offer(name.c_str(), value);
  offer("document_token", model.masks_documents ? bos : -1);
  if (!recipe) return chosen;
  offer(text::kBatchHyper, std::min<int64_t>(chosen.total_batch_size, INT32_MAX));
  for (const auto& [name, value] : parse_sets(config.list("model.set"))) {
    if (chosen.hypers.contains(name)) config.reject("model.set", "the job's own keys give {}", name);
    chosen.hypers[name] = value;
  }
  chosen.recipe = recipe->source();
  return chosen;
}

Program Job::record(const text::RunSettings& chosen) const {
  std::optional<text::BatchShape> scored;
  if (config.flag("validation.enable"))
    scored = {batch("validation").rows / spec.distribution.micro_batches, batch("validation").length};
  const std::shared_ptr<const BuiltRecipe> built =
      recipe ? recipe : std::make_shared<BuiltRecipe>(kTextModel, model.names().recipe);
  Program program = text::record(*built, chosen, text::Use::training, !spec.sinks.gradients.empty(), scored);
  if (!program.phases.empty())
    config.reject("model.recipe", "it has .phases, but a job's keys fix its sizes; train it without a job file");
  return program;
}

PlannedRun Job::plan(Program program, int rank, const Target& target) const {
  std::vector<std::string> functions = text::training_functions();
  if (!config.flag("validation.enable")) std::erase(functions, "evaluate");
  const Layout layout = spec.distribution.layout_for(program);
  return plan_rank(std::move(program), layout, rank, target, functions);
}

}  // namespace scoria::torchtitan
