// From a job's [parallelism] and [activation_checkpoint] to a layout.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/text.h"
#include "interop/torchtitan/job.h"

namespace scoria::torchtitan {
namespace {

constexpr const char *kShardKey = "parallelism.data_parallel_shard_degree",
                     *kTensorKey = "parallelism.tensor_parallel_degree",
                     *kExpertKey = "parallelism.expert_parallel_degree",
                     *kExpertTensorKey = "parallelism.expert_tensor_parallel_degree",
                     *kOverlapKey = "parallelism.enable_async_tensor_parallel",
                     *kMicroBatchKey = "parallelism.pipeline_parallel_microbatch_size";

std::vector<int64_t> divisors_of(int64_t number) {
  std::vector<int64_t> divisors;
  for (int64_t divisor = 1; divisor <= number; ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

Mesh dense_mesh_of(const JobConfig& config, std::optional<int> given_ranks) {
  const auto degree = [&](const char* name) {
    return static_cast<int>(config.integer(fmt::format("parallelism.{}_degree", name)));
  };
  Mesh mesh{degree("pipeline_parallel"), degree("data_parallel_replicate"), degree("data_parallel_shard"),
            degree("context_parallel"), degree("tensor_parallel")};
  if (mesh.shard == 0) config.reject(kShardKey, "it must be positive, or -1 for the ranks that are left");
  const int64_t others = int64_t{mesh.pipeline} * mesh.replicate * mesh.context * mesh.tensor;
  const double fewest = static_cast<double>(others) * std::max(mesh.shard, 1);
  if (fewest > 0x1p24) refuse("the degrees multiply to {:.0f} ranks, which no cluster has", fewest);
  // The fewest ranks include enough shards for the experts.
  const int64_t experts = config.integer(kExpertKey),
                sharing = int64_t{mesh.context} * (config.integer(kExpertTensorKey) > 1 ? 1 : mesh.tensor);
  const int64_t ranks =
      given_ranks ? *given_ranks
                  : static_cast<int64_t>(fewest) * (mesh.shard == -1 ? experts / std::gcd(experts, sharing) : 1);
  if (mesh.shard == -1 && ranks % others == 0) mesh.shard = static_cast<int>(ranks / others);
  if (mesh.shard * others == ranks) return mesh;
  std::string remedy = fmt::format("--ngpu {}", mesh.shard == -1 ? round_up(ranks, others) : mesh.shard * others);
  if (ranks % others == 0) remedy += fmt::format(", or --{} {}", kShardKey, ranks / others);
  if (ranks % others != 0)
    remedy += fmt::format(", or other degrees whose product is {}", fmt::join(divisors_of(ranks), " or "));
  refuse(
      "the degrees do not multiply to the {}: pipeline {} x replicate {} x shard {} x context {} x tensor {}\nThis "
      "would work: {}",
      count_of(ranks, "rank"), mesh.pipeline, mesh.replicate, mesh.shard == -1 ? "any" : std::to_string(mesh.shard),
      mesh.context, mesh.tensor, remedy);
}

Mesh mesh_of(const JobConfig& config, std::optional<int> given_ranks) {
  Mesh mesh = dense_mesh_of(config, given_ranks);
  mesh.expert = static_cast<int>(config.integer(kExpertKey));
  mesh.has_expert_tensor = config.integer(kExpertTensorKey) > 1;
  if (mesh.has_expert_tensor && config.integer(kExpertTensorKey) != mesh.tensor)
    config.reject(kExpertTensorKey, "it must be 1, or the tensor degree of {}", mesh.tensor);
  if (mesh.expert_ranks() % mesh.expert != 0) {
    config.reject(kExpertKey, "it does not divide the {} of shard x context{}\nThese would work: {}",
                  count_of(mesh.expert_ranks(), "rank"), mesh.has_expert_tensor ? "" : " x tensor",
                  fmt::join(divisors_of(mesh.expert_ranks()), ", "));
  }
  return mesh;
}

void check_fit(const JobConfig& config, const Architecture* model, const Mesh& mesh) {
  if (model != nullptr && mesh.expert > 1 && !model->is_mixture())
    config.reject(kExpertKey, "the model has no experts");
  if (model != nullptr && model->experts.count % mesh.expert != 0) {
    config.reject(kExpertKey, "it does not divide the model's {} experts\nThese would work: {}", model->experts.count,
                  fmt::join(divisors_of(std::gcd<int64_t>(model->experts.count, mesh.expert_ranks())), ", "));
  }
  if (model != nullptr && model->kv_heads % mesh.tensor != 0) {
    config.reject(kTensorKey, "it does not divide the model's {} heads and {} key heads\nThese would work: {}",
                  model->heads, model->kv_heads, fmt::join(divisors_of(model->kv_heads), ", "));
  }
  const int64_t unit = int64_t{mesh.tensor} * (mesh.context > 1 ? 2 * mesh.context : 1);
  for (const std::string section : {"training", "validation"}) {
    const int64_t length = config.integer(section + ".seq_len");
    if (length % unit == 0 || (section == "validation" && !config.flag("validation.enable"))) continue;
    config.reject(
        section + ".seq_len",
        "with a tensor degree of {} and a context degree of {}, it must be a multiple of {}\nThese would work: {}, {}",
        mesh.tensor, mesh.context, unit, std::max(length / unit, int64_t{1}) * unit,
        (std::max(length / unit, int64_t{1}) + 1) * unit);
  }
}

Recomputation recomputation_of(const JobConfig& config) {
  const std::string &mode = config.text("activation_checkpoint.mode"),
                    &option = config.text("activation_checkpoint.selective_ac_option");
  if (mode == "none" || mode == "full") return {mode == "full" ? 1 : 0};
  if (mode == "memory_budget") {
    const double budget = config.real("activation_checkpoint.memory_budget");
    return {budget < 1 ? 1 : 0, /*keeps_costly=*/budget >= 0.5};
  }
  if (option == "op") return {1, /*keeps_costly=*/true};
  const int every = whole_number<int>(option).value_or(0);
  if (every < 1)
    config.reject("activation_checkpoint.selective_ac_option", "it must be op, or a positive number of blocks");
  return {every};
}

int count_micro_batches(const JobConfig& config) {
  const int64_t rows = config.integer("training.local_batch_size"), each = config.integer(kMicroBatchKey);
  if (rows % each != 0) config.reject(kMicroBatchKey, "it must divide the local batch of {}", rows);
  if (config.flag("validation.enable") && config.integer("validation.local_batch_size") % (rows / each) != 0)
    config.reject("validation.local_batch_size", "it must be a multiple of the pipeline's {} micro-batches",
                  rows / each);
  return static_cast<int>(rows / each);
}

Float8Choice float8_of(const JobConfig& config) {
  Float8Choice choice{.has_linears = false};
  for (const std::string& converter : config.list("model.converters")) {
    if (converter == "lora") continue;
    if (converter == "quantize.grouped_mm.float8") {
      choice.has_experts = true;
      if (choice.scaling.empty()) choice.scaling = "rowwise";
      continue;
    }
    if (converter != "float8" && converter != "quantize.linear.float8")
      config.reject("model.converters",
                    "the converters are lora, quantize.linear.float8 and quantize.grouped_mm.float8");
    choice = {config.text("quantize.linear.float8.recipe_name"), config.list("quantize.linear.float8.filter_fqns"),
              true, choice.has_experts};
    if (choice.scaling != "tensorwise" && config.flag("quantize.linear.float8.enable_fsdp_float8_all_gather"))
      config.reject("quantize.linear.float8.recipe_name", "enable_fsdp_float8_all_gather needs tensorwise scaling");
    if (std::ranges::count(choice.exceptions, "auto_filter_small_kn") > 0)
      config.reject("quantize.linear.float8.filter_fqns", "name the layers to leave out, such as attention.wk");
  }
  std::ranges::replace(choice.exceptions, "lm_head", "output");  // Its later name.
  return choice.scaling.empty() ? Float8Choice() : choice;
}

Distribution distribution_on(const Mesh& mesh, const JobConfig& config) {
  const std::string& reshards = config.text("parallelism.fsdp_reshard_after_forward");
  const Layout layout{.mesh = mesh,
                      .gathers_logits = config.flag("parallelism.disable_loss_parallel"),
                      .rotates_keys = config.text("parallelism.context_parallel_rotate_method") == "alltoall",
                      // A pipeline would gather again for every micro-batch.
                      .regathers = reshards == "always" || (reshards == "default" && mesh.pipeline == 1),
                      .overlaps_tensor = config.flag(kOverlapKey),
                      .keeps_state_on_host = config.flag("training.enable_cpu_offload"),
                      .recomputation = recomputation_of(config)};
  return {
      .layout = layout,
      .cut_pipeline = [config](int blocks, int micro_batches) { return pipeline_of(config, blocks, micro_batches); },
      .float8 = float8_of(config),
      .emulates_float8 = config.flag("quantize.linear.float8.emulate")};
}

}  // namespace

Distribution distribution_of_job(const JobConfig& config, const Architecture* model, std::optional<int> ranks,
                                 std::vector<std::string>& remarks) {
  Distribution distribution = distribution_on(mesh_of(config, ranks), config);
  check_fit(config, model, distribution.mesh());
  if (model != nullptr) distribution.name_of_layer = torchtitan_name_of_linear;
  const Mesh& mesh = distribution.mesh();
  if (mesh.pipeline > 1) distribution.micro_batches = count_micro_batches(config);
  if (config.flag(kOverlapKey) && mesh.tensor > 1 &&
      config.integer("training.local_batch_size") == distribution.micro_batches)
    remarks.push_back(fmt::format("{} has no effect: it needs two rows in a micro-batch, to take turns", kOverlapKey));
  if (mesh.pipeline == 1) return distribution;
  if (config.text("parallelism.pipeline_parallel_schedule") == "DualPipeV" &&
      distribution.micro_batches < 2 * mesh.pipeline)
    remarks.push_back(
        fmt::format("DualPipeV needs {} micro-batches, so this job runs as ZBVZeroBubble", 2 * mesh.pipeline));
  if (model != nullptr) pipeline_of(config, model->layers, distribution.micro_batches);  // To refuse before any work.
  return distribution;
}

bool suits_recipes(const std::string& key) {
  constexpr std::array kStarts{"parallelism.",           "activation_checkpoint.",      "quantize.linear.float8.",
                               "model.converters",       "training.enable_cpu_offload", "metrics.enable_tensorboard",
                               "metrics.save_tb_folder", "checkpoint.async_mode",       "lora."};
  return std::ranges::any_of(kStarts, [&](const char* start) { return key.starts_with(start); });
}

RunSpec spec_for_recipe(const JobConfig& config, std::optional<int> ranks, bool shards_state,
                        std::vector<std::string>& remarks) {
  if (config.is_given(kMicroBatchKey)) config.reject(kMicroBatchKey, "a recipe's micro-batch is its --batch-size");
  remarks = config.check_keys();
  Mesh mesh = mesh_of(config, ranks);
  // The expert axis is made of the ranks that shard.
  const bool is_chosen = config.is_given(kShardKey) || config.is_given("parallelism.data_parallel_replicate_degree");
  if (!shards_state && !is_chosen && mesh.expert == 1) std::swap(mesh.shard, mesh.replicate);
  RunSpec spec{.distribution = distribution_on(mesh, config)};
  if (!config.is_given("activation_checkpoint.mode") && !config.is_given("activation_checkpoint.selective_ac_option"))
    spec.distribution.layout.recomputation = {};
  spec.saving.is_async = config.text("checkpoint.async_mode") != "disabled";
  if (config.flag("metrics.enable_tensorboard")) spec.sinks.tensorboard = config.text("metrics.save_tb_folder");
  return spec;
}

}  // namespace scoria::torchtitan
