#include "pretrain/job.h"

#include <algorithm>
#include <cmath>

namespace scoria::pretrain {
namespace {

// As in torchao, whose kernels need it.
constexpr int64_t kFloat8Multiple = 16;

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

std::optional<Float8Options> float8_of(const JobConfig& config) {
  std::optional<Float8Options> options;
  for (const std::string& converter : config.list("model.converters")) {
    if (converter != "float8" && converter != "quantize.linear.float8")
      config.reject("model.converters", "the only converter is quantize.linear.float8");
    const std::string& recipe = config.text("quantize.linear.float8.recipe_name");
    using enum Float8Options::Scaling;
    options = {.scaling = recipe == "tensorwise" ? tensorwise
                          : recipe == "rowwise"  ? rowwise
                                                 : rowwise_with_gw_hp,
               .emulates = config.flag("quantize.linear.float8.emulate")};
    if (recipe != "tensorwise" && config.flag("quantize.linear.float8.enable_fsdp_float8_all_gather"))
      config.reject("quantize.linear.float8.recipe_name", "enable_fsdp_float8_all_gather needs tensorwise scaling");
    if (std::ranges::count(config.list("quantize.linear.float8.filter_fqns"), "auto_filter_small_kn") > 0)
      config.reject("quantize.linear.float8.filter_fqns", "name the layers to leave out, such as attention.wk");
  }
  return options;
}

std::set<int> float8_weights(const Program& program, const std::vector<std::string>& filters) {
  std::set<int> weights;
  for (int i = 0; i < std::ssize(program.state); ++i) {
    const StateInfo& state = program.state[i];
    const std::string name = state.kind == StateKind::parameter ? torchtitan_name_of_linear(state.name) : "";
    const auto is_named = [&](const std::string& part) { return name.find(part) != std::string::npos; };
    if (!name.empty() && std::ranges::none_of(filters, is_named) && state.shape[0] % kFloat8Multiple == 0 &&
        state.shape[1] % kFloat8Multiple == 0)
      weights.insert(i);
  }
  return weights;
}

}  // namespace

Job::Job(JobConfig given, std::optional<int> ranks)
    : config(std::move(given)), model(architecture_of(config)), remarks(config.check_keys()) {
  layout = layout_of(config, model, ranks, remarks);
  layout.float8 = float8_of(config);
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

std::string Job::float8_on(const Target& target) const {
  return !layout.float8 ? "off" : layout.float8->is_native_on(target) ? "native" : "emulated";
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
  if (complete.float8)
    complete.float8->weights = float8_weights(program, config.list("quantize.linear.float8.filter_fqns"));
  std::vector<std::string> functions = training_functions();
  if (!config.flag("validation.enable")) std::erase(functions, "evaluate");
  return plan_rank(std::move(program), complete, rank, target, functions);
}

}  // namespace scoria::pretrain
