#include "pretrain/job.h"

#include <algorithm>
#include <cmath>

namespace scoria::pretrain {
namespace {

void add_optimizer(const JobConfig& config, std::map<std::string, std::string>& hypers) {
  for (const char* name : {"lr", "beta1", "beta2", "eps", "weight_decay"})
    hypers[name] = config.text(std::string("optimizer.") + name);
  for (const char* name : {"decay_type", "min_lr_factor"})
    hypers[name] = config.text(std::string("lr_scheduler.") + name);
  hypers["max_norm"] = config.text("training.max_norm");
  hypers["decoupled"] = fmt::format("{}", config.text("optimizer.name") == "AdamW");
  hypers["clips"] = fmt::format("{}", !config.flag("optimizer.early_step_in_backward"));
  const int64_t steps = config.optional_integer("lr_scheduler.total_steps").value_or(config.integer("training.steps")),
                warmup = std::min(config.integer("lr_scheduler.warmup_steps"), steps);
  const double ratio = config.text("lr_scheduler.decay_ratio").empty() ? 1 : config.real("lr_scheduler.decay_ratio");
  // Python rounds a half to the even number.
  const int64_t decay = std::min<int64_t>(std::llrint(static_cast<double>(steps) * ratio), steps - warmup);
  hypers["warmup_steps"] = std::to_string(warmup);
  hypers["decay_steps"] = std::to_string(decay);
  hypers["stable_steps"] = std::to_string(std::min<int64_t>(steps + 1, INT32_MAX) - warmup - decay);
}

}  // namespace

Job::Job(JobConfig given, std::optional<int> ranks)
    : config(std::move(given)), model(architecture_of(config)), remarks(config.check_keys()) {
  layout = layout_of(config, model, ranks, remarks);
  if (const Float8Choice choice = float8_of(config); !choice.scaling.empty())
    layout.float8 = {.scaling = float8_scaling_named(choice.scaling),
                     .emulates = config.flag("quantize.linear.float8.emulate")};
  // The values are the same either way, and the other way gathers f32 and has every rank round all of each weight.
  layout.gathers_float8 = layout.float8 && layout.float8->scaling == Float8Options::Scaling::tensorwise;
  const int64_t at_once = rows_in_step(), wanted = config.integer("training.global_batch_size");
  if (wanted != -1 && (wanted == 0 || wanted % at_once != 0)) {
    config.reject("training.global_batch_size",
                  "it must be a multiple of local_batch_size times the {} data-parallel ranks, such as {}",
                  batch_ranks(), round_up(std::max<int64_t>(wanted, 1), at_once));
  }
  micro_steps = wanted == -1 ? 1 : wanted / at_once;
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
  if (config.flag("optimizer.early_step_in_backward"))
    remarks.emplace_back(
        "with optimizer.early_step_in_backward, gradients are not clipped, as in torchtitan; it saves no memory here");
}

bool Job::saves() const {
  const bool is_wanted = config.is_given("checkpoint.enable") ? config.flag("checkpoint.enable") : !model.is_debug;
  return is_wanted && !config.flag("checkpoint.load_only");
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

RunSettings Job::settings(const std::string& precision, const Target& target, int32_t bos) const {
  const bool is_mixed =
      config.text("training.mixed_precision_param") == "bfloat16" && target.fastest_precision == DType::bf16;
  RunSettings chosen{.hypers = model.hypers(),
                     .precision = precision != "auto" ? precision
                                  : is_mixed          ? "bf16"
                                                      : "fp32",
                     .vocab = model.vocab,
                     .seq_len = config.integer("training.seq_len"),
                     .batch_size = rows_in_step() / micro_steps / layout.pipeline.micro_batches,
                     .seed = config.integer("training.seed"),
                     .steps = config.integer("training.steps")};
  chosen.total_batch_size = rows_in_step() * chosen.seq_len;
  add_optimizer(config, chosen.hypers);
  chosen.hypers["bf16_weights"] = fmt::format("{}", config.text("training.dtype") == "bfloat16");
  chosen.hypers["document_token"] = std::to_string(model.masks_documents ? bos : -1);
  return chosen;
}

Program Job::record(RunSettings chosen) const {
  const BuiltRecipe recipe(BuiltRecipe::Stock{"llama"});
  Program program = recipe.record(chosen);
  std::erase_if(program.functions,
                [](const Function& function) { return function.name == "next_token" || function.name == "decode"; });
  if (!config.flag("validation.enable")) return program;
  chosen.seq_len = config.integer("validation.seq_len");
  chosen.batch_size = batch_ranks() * config.integer("validation.local_batch_size") / layout.pipeline.micro_batches;
  chosen.total_batch_size = chosen.batch_size * chosen.seq_len;
  // Both recordings declare the same state in the same order.
  *std::ranges::find(program.functions, "evaluate", &Function::name) = *recipe.record(chosen).find("evaluate");
  return program;
}

PlannedRun Job::plan(Program program, int rank, const Target& target) const {
  Layout complete = layout;
  const auto is_converted = [&](const std::string& parameter) {
    const std::string name = torchtitan_name_of_linear(parameter);
    const auto is_named = [&](const std::string& part) { return name.find(part) != std::string::npos; };
    return !name.empty() && std::ranges::none_of(config.list("quantize.linear.float8.filter_fqns"), is_named);
  };
  if (complete.float8) complete.float8->weights = float8_weights(program, is_converted);
  std::vector<std::string> functions = training_functions();
  if (!config.flag("validation.enable")) std::erase(functions, "evaluate");
  return plan_rank(std::move(program), complete, rank, target, functions);
}

}  // namespace scoria::pretrain
