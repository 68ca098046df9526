#include "interop/torchtitan/keys.h"

#include <algorithm>
#include <map>
#include <vector>

namespace scoria::torchtitan {
namespace {

using enum Key::Type;
using enum Key::Use;

constexpr std::string_view kNoPython = "Scoria runs no Python", kNoTorchft = "fault tolerance is not supported",
                           kNoSnapshots = "memory is planned ahead; scoria plan shows it",
                           kNoLoader = "text is tokenized before training, and read in place";

// clang-format off
const std::vector<Key> kKeys{
    {"job.config_file", text},
    {"job.module", text},
    {"job.config", text},
    {"job.dump_folder", text, "./torchtitan/outputs"},
    {"job.description", text, "default job"},
    {"job.print_config", flag, "false"},
    {"job.save_config_file", text},
    {"job.use_for_integration_test", flag, "false", "", silent},
    {"job.custom_config_module", text, "", "", refused, kNoPython},

    {"profiling.enable_profiling", flag, "false"},
    {"profiling.save_traces_folder", text, "profile_traces"},
    {"profiling.profile_freq", integer, "10", "1"},
    {"profiling.profiler_active", integer, "1", "0", noted, "a trace holds one step"},
    {"profiling.profiler_warmup", integer, "3", "0", silent},
    {"profiling.enable_memory_snapshot", flag, "false", "", noted, kNoSnapshots},
    {"profiling.save_memory_snapshot_folder", text, "memory_snapshot", "", silent},

    {"metrics.log_freq", integer, "10", "1"},
    {"metrics.enable_tensorboard", flag, "false"},
    {"metrics.disable_color_printing", flag, "false", "", silent},
    {"metrics.save_tb_folder", text, "tb"},
    {"metrics.save_for_all_ranks", flag, "false", "", noted, "all ranks have the same metrics"},
    {"metrics.enable_wandb", flag, "false", "", noted, "nothing is uploaded; wandb sync reads TensorBoard's files"},

    {"model.name", text, "llama3"},
    {"model.flavor", text, "debugmodel"},
    {"model.hf_assets_path", text, "./tests/assets/tokenizer"},
    {"model.tokenizer_path", text},
    {"model.converters", list},
    {"model.print_after_conversion", flag, "false", "", noted, "scoria plan --emit writes the graph"},
    // These are Scoria's own. The first two give another recipe than the Llama, and its hyperparameters as NAME=VALUE.
    {"model.recipe", text},
    {"model.set", list},
    // The rest replace a flavor's sizes.
    {"model.dim", integer, "", "1"},
    {"model.n_layers", integer, "", "1|4096"},
    {"model.n_heads", integer, "", "1|65536"},
    {"model.n_kv_heads", integer, "", "1|65536"},
    {"model.head_dim", integer, "", "2|4096"},
    {"model.hidden_dim", integer, "", "1"},
    {"model.vocab_size", integer, "", "260"},
    {"model.num_experts", integer, "", "1|65536"},
    {"model.top_k", integer, "", "1|65536"},
    {"model.moe_hidden_dim", integer, "", "1"},
    {"model.attention_span", integer, "", "1"},
    {"model.q_lora_rank", integer, "", "0"},
    {"model.kv_lora_rank", integer, "", "1"},
    {"model.num_expert_groups", integer, "", "1|65536"},
    {"model.num_limited_groups", integer, "", "1|65536"},
    {"model.num_mtp_layers", integer, "", "0|16"},
    {"model.balance_loss", real, "", "0"},
    {"model.balance_rate", real, "", "0"},
    {"model.mask_documents", flag, "false"},
    {"model.chat_template", text},

    {"lora.rank", integer, "8", "1|65536"},
    {"lora.alpha", real, "", "1e-9"},
    {"lora.target_modules", list},

    {"optimizer.name", text, "AdamW", "AdamW|Adam"},
    {"optimizer.lr", real, "8e-4", "0"},
    {"optimizer.beta1", real, "0.9", "0|0.999999"},
    {"optimizer.beta2", real, "0.95", "0|0.999999"},
    {"optimizer.eps", real, "1e-8", "0"},
    {"optimizer.weight_decay", real, "0.1", "0"},
    {"optimizer.implementation", text, "fused", "fused|foreach|for-loop|fused_opt_states_bf16"},
    {"optimizer.param_groups", list},
    {"optimizer.early_step_in_backward", flag, "false"},

    {"lr_scheduler.warmup_steps", integer, "200", "0"},
    {"lr_scheduler.warmup_ratio", real, "", "0|1"},
    {"lr_scheduler.total_steps", integer, "", "1"},
    {"lr_scheduler.decay_ratio", real, "", "0|1"},
    {"lr_scheduler.decay_type", text, "linear", "linear|sqrt|cosine"},
    {"lr_scheduler.min_lr_factor", real, "0", "0|1"},

    {"training.dataset", text, "c4_test"},
    {"training.dataset_path", text},
    {"training.dataset_format", text, "auto", "auto|text|chat"},
    {"training.dataset_mix", list},
    {"training.shuffle", flag, "false"},
    {"dataloader.seed", integer, "42", "0|4294967295"},
    {"training.dataloader.num_workers", integer, "0", "0", noted, kNoLoader},
    {"training.dataloader.persistent_workers", flag, "false", "", silent},
    {"training.dataloader.pin_memory", flag, "false", "", silent},
    {"training.dataloader.prefetch_factor", integer, "", "0", silent},
    {"training.local_batch_size", integer, "8", "1|1048576"},
    {"training.global_batch_size", integer, "-1", "-1"},
    {"training.num_tokens_per_microbatch_per_dp_rank", integer, "", "1"},
    {"training.num_tokens_per_train_step", integer, "-1", "-1"},
    {"training.disable_cuda_graphs", flag, "false", "", silent},
    {"training.seq_len", integer, "2048", "1|16777216"},
    {"training.fit_seq_len", flag, "false"},
    {"training.epochs", real, "", "1e-9|1000000"},
    {"training.max_norm", real, "1", "0"},
    {"training.steps", integer, "10000", "1"},
    {"training.enable_cpu_offload", flag, "false"},
    {"training.dtype", text, "float32", "float32|bfloat16"},
    {"training.mixed_precision_param", text, "bfloat16", "bfloat16|float32"},
    {"training.mixed_precision_reduce", text, "float32", "float32"},
    {"training.gc_freq", integer, "50", "-1", silent},
    {"training.gc_debug", flag, "false", "", silent},
    {"training.seed", integer, "42", "0|4294967295"},
    {"training.deterministic", flag, "false", "", silent},
    {"debug.deterministic_warn_only", flag, "false", "", silent},
    {"debug.spmd_typechecking", flag, "false", "", silent},
    {"debug.detect_anomaly", flag, "false", "", silent},
    {"debug.enable_structured_logging", flag, "true", "", silent},
    {"training.debug_moe_force_load_balance", flag, "false"},

    {"parallelism.data_parallel_replicate_degree", integer, "1", "1|1048576"},
    {"parallelism.data_parallel_shard_degree", integer, "-1", "-1|1048576"},
    {"parallelism.fsdp_reshard_after_forward", text, "default", "default|always|never"},
    {"parallelism.enable_compiled_autograd", flag, "false", "", silent},
    {"parallelism.tensor_parallel_degree", integer, "1", "1|1024"},
    {"parallelism.disable_loss_parallel", flag, "false"},
    {"parallelism.enable_async_tensor_parallel", flag, "false"},
    {"parallelism.enable_sequence_parallel", flag, "true", "", noted, "tensor ranks always share out the sequence between blocks"},
    {"parallelism.enable_fsdp_symm_mem", flag, "false", "", silent},
    {"parallelism.spmd_backend", text, "spmd_types", "", silent},
    {"parallelism.num_pp_microbatches", integer, "", "1|1048576"},
    {"parallelism.pipeline_parallel_degree", integer, "1", "1|1024"},
    {"parallelism.module_fqns_per_model_part", list, "", "", noted, "the stages are cut by pipeline_parallel_layers_per_stage"},
    {"parallelism.pipeline_parallel_split_points", list},
    {"parallelism.pipeline_parallel_first_stage_less_layers", integer, "1", "0|4096"},
    {"parallelism.pipeline_parallel_last_stage_less_layers", integer, "1", "0|4096"},
    {"parallelism.pipeline_parallel_layers_per_stage", integer, "", "1"},
    {"parallelism.pipeline_parallel_schedule", text, "1F1B",
     "1F1B|GPipe|Interleaved1F1B|LoopedBFS|InterleavedZeroBubble|ZBVZeroBubble|DualPipeV|PipelineScheduleSingle|PipelineScheduleMulti"},
    {"parallelism.pipeline_parallel_schedule_csv", text},
    {"parallelism.pipeline_parallel_microbatch_size", integer, "1", "1"},
    {"parallelism.context_parallel_degree", integer, "1", "1|1024"},
    {"parallelism.context_parallel_rotate_method", text, "allgather", "allgather|alltoall"},
    {"parallelism.context_parallel_load_balancer", text, "headtail", "headtail|ptrr|None", noted, "each rank has a chunk from either end"},
    {"parallelism.pipeline_parallel_expert_parallel_overlap", flag, "true"},
    {"parallelism.expert_parallel_comm_backend", text, "standard", "standard|deepep", silent},
    {"parallelism.expert_parallel_degree", integer, "1", "1|65536"},
    {"parallelism.expert_tensor_parallel_degree", integer, "1", "1|65536"},

    {"checkpoint.enable", flag, "false"},
    {"checkpoint.enable_ft_dataloader_checkpoints", flag, "true", "", silent},
    {"checkpoint.folder", text, "checkpoint"},
    {"checkpoint.interval", integer, "500", "1"},
    {"checkpoint.initial_load_path", text},
    {"checkpoint.initial_load_model_only", flag, "true"},
    {"checkpoint.initial_load_in_hf", flag, "false"},
    {"checkpoint.initial_load_in_hf_quantized", flag, "false", "", silent},
    {"checkpoint.last_save_model_only", flag, "true"},
    {"checkpoint.last_save_in_hf", flag, "false"},
    {"checkpoint.export_dtype", text, "float32", "float32|bfloat16|float16"},
    {"checkpoint.async_mode", text, "disabled", "disabled|async|async_with_pinned_mem"},
    {"checkpoint.keep_latest_k", integer, "10", "0"},
    {"checkpoint.load_step", integer, "-1", "-1"},
    {"checkpoint.exclude_from_loading", list, "", "model|optimizer|lr_scheduler|dataloader|train_state"},
    {"checkpoint.enable_first_step_checkpoint", flag, "false"},
    {"checkpoint.create_seed_checkpoint", flag, "false"},
    {"checkpoint.load_only", flag, "false"},

    {"activation_checkpoint.mode", text, "selective", "selective|full|memory_budget|none"},
    {"activation_checkpoint.selective_ac_option", text, "2"},
    {"activation_checkpoint.per_op_sac_force_recompute_mm_shapes_by_fqns", list, "moe.router.gate", "", noted, "every second matmul is computed again"},
    {"activation_checkpoint.early_stop", flag, "false", "", silent},
    {"activation_checkpoint.preserve_rng_state", flag, "true", "", silent},
    {"activation_checkpoint.determinism_check", text, "default", "", silent},
    {"activation_checkpoint.debug", flag, "false", "", silent},
    {"activation_checkpoint.memory_budget", real, "0.5", "0|1"},
    {"activation_checkpoint.visualize_memory_budget_pareto", flag, "false", "", noted, kNoSnapshots},

    {"compile.enable", flag, "false", "", silent},
    {"compile.components", list, "model,loss", "", silent},
    {"compile.backend", text, "inductor", "", silent},

    {"quantize.linear.float8.enable_fsdp_float8_all_gather", flag, "false", "", silent},
    {"quantize.linear.float8.precompute_float8_dynamic_scale_for_fsdp", flag, "false", "", silent},
    {"quantize.linear.float8.force_recompute_fp8_weight_in_bwd", flag, "false", "", silent},
    {"quantize.linear.float8.recipe_name", text, "tensorwise", "tensorwise|rowwise|rowwise_with_gw_hp"},
    {"quantize.linear.float8.filter_fqns", list},
    {"quantize.linear.float8.emulate", flag, "false"},
    {"quantize.linear.float8.moe_fqns_prototype", list, "", "", silent},
    {"quantize.grouped_mm.float8.fqns", list, "", "", silent},
    {"quantize.linear.mx.mxfp8_dim1_cast_kernel_choice", text, "triton", "", silent},
    {"quantize.linear.mx.use_fp8_dim1_cast_triton_kernel", flag, "true", "", silent},
    {"quantize.linear.mx.recipe_name", text, "mxfp8_cublas", "", silent},
    {"quantize.linear.mx.filter_fqns", list, "output", "", silent},
    {"quantize.grouped_mm.mx.recipe_name", text, "mxfp8", "", silent},
    {"quantize.grouped_mm.mx.fqns", list, "", "", silent},

    {"comm.init_timeout_seconds", integer, "300", "1"},
    {"comm.train_timeout_seconds", integer, "100", "1"},
    {"comm.mode", text, "default", "default|fake_backend|local_tensor", refused, "scoria plan makes a dry run, and --ngpu N --device cpu runs ranks without GPUs"},
    {"comm.trace_buf_size", integer, "20000", "0", silent},
    {"comm.save_traces_folder", text, "comm_traces", "", silent},
    {"comm.save_traces_file_prefix", text, "rank_", "", silent},

    {"memory_estimation.enable", flag, "false"},
    {"memory_estimation.disable_fake_mode", flag, "false", "", silent},

    {"fault_tolerance.enable", flag, "false", "", refused, kNoTorchft},
    {"fault_tolerance.process_group", text, "gloo", "", silent},
    {"fault_tolerance.process_group_timeout_ms", integer, "10000", "0", silent},
    {"fault_tolerance.replica_id", integer, "0", "0", silent},
    {"fault_tolerance.group_size", integer, "0", "0", silent},
    {"fault_tolerance.min_replica_size", integer, "1", "0", silent},
    {"fault_tolerance.semi_sync_method", text, "", "", silent},
    {"fault_tolerance.sync_steps", integer, "5", "0", silent},
    {"fault_tolerance.should_quantize", flag, "false", "", silent},
    {"fault_tolerance.fragment_sync_delay", integer, "0", "0", silent},
    {"fault_tolerance.fragment_update_alpha", real, "0", "0", silent},

    {"experimental.custom_import", text, "", "", refused, kNoPython},
    {"experimental.custom_args_module", text, "", "", refused, kNoPython},

    {"validation.enable", flag, "false"},
    {"validation.dataset", text, "c4_validation"},
    {"validation.dataset_path", text},
    {"validation.dataloader.num_workers", integer, "0", "0", noted, kNoLoader},
    {"validation.dataloader.persistent_workers", flag, "false", "", silent},
    {"validation.dataloader.pin_memory", flag, "false", "", silent},
    {"validation.dataloader.prefetch_factor", integer, "", "0", silent},
    {"validation.local_batch_size", integer, "8", "1|1048576"},
    {"validation.seq_len", integer, "2048", "1|16777216"},
    {"validation.freq", integer, "10", "1"},
    {"validation.steps", integer, "-1", "-1"},
};
// clang-format on

// A name that ends with a dot is a whole section's.
const std::map<std::string_view, std::string_view> kOtherSpellings{
    {"debug.seed", "training.seed"},
    {"debug.deterministic", "training.deterministic"},
    {"debug.moe_force_load_balance", "training.debug_moe_force_load_balance"},
    {"debug.print_config", "job.print_config"},
    {"debug.save_config_file", "job.save_config_file"},
    {"module", "job.module"},
    {"config", "job.config"},
    {"dump_folder", "job.dump_folder"},
    {"hf_assets_path", "model.hf_assets_path"},
    {"training.max_context_length", "training.seq_len"},
    {"compile.enable_async_tensor_parallel", "parallelism.enable_async_tensor_parallel"},
    {"dataloader.shuffle", "training.shuffle"},
    {"profiler.", "profiling."},
    {"validator.", "validation."},
    {"training.compile", "compile.enable"},
    {"checkpoint.enable_checkpoint", "checkpoint.enable"},
    {"checkpoint.last_save_model_weights_only", "checkpoint.last_save_model_only"},
    {"checkpoint.initial_load_model_weights_only", "checkpoint.initial_load_model_only"},
    {"lr_scheduler.lr_min", "lr_scheduler.min_lr_factor"},
    {"validation.enabled", "validation.enable"},
    {"memory_estimation.enabled", "memory_estimation.enable"},
    {"job.print_args", "job.print_config"},
    {"float8.", "quantize.linear.float8."},
    {"mx.", "quantize.linear.mx."}};

std::string in_october(std::string_view name) {
  for (const auto& [other, october] : kOtherSpellings) {
    if (other.ends_with('.') ? name.starts_with(other) : name == other)
      return std::string(october).append(name.substr(other.size()));
  }
  return std::string(name);
}

}  // namespace

std::span<const Key> all_keys() { return kKeys; }

const Key* key_named(std::string_view name) {
  const auto found = std::ranges::find(kKeys, in_october(name), &Key::name);
  return found == kKeys.end() ? nullptr : &*found;
}

}  // namespace scoria::torchtitan
