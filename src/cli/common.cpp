#include "cli/common.h"

#include "base/console.h"
#include "engine/device/gpu/gpu_device.h"
#include "fleet/launcher.h"
#include "fleet/ranks.h"
#include "train/agreement.h"

namespace scoria::cli {

void ReportingCommand::declare(Flags& flags) {
  declare_own(flags);
  flags.flag("--json", as_json_, "Print one JSON object, and nothing else, on standard output");
}

ExitStatus ReportingCommand::run() {
  const Outcome outcome = produce();
  if (!outcome.json.empty()) print_result(as_json_ ? outcome.json + "\n" : outcome.text);
  const std::string& error = as_json_ || outcome.error_after_text.empty() ? outcome.error : outcome.error_after_text;
  if (!error.empty()) throw Error(ExitStatus::failed, error, outcome.cause);
  return ExitStatus::passed;
}

void check_launched_ranks(std::optional<int64_t> ranks) {
  require_known_launcher();
  const int launched = World::current().size();
  if (is_launched_rank() && ranks.value_or(launched) != launched)
    refuse("--ngpu {}: the launcher started {} ranks; leave the flag out", *ranks, launched);
}

Outcome produce_as_rank(std::optional<int64_t> ranks, const std::function<Outcome()>& produce) {
  check_launched_ranks(ranks);
  const Silence of_others(!is_first_rank());
  Outcome outcome = produce();
  return is_first_rank() ? outcome : Outcome{.error = outcome.error};
}

void declare_threads(Flags& flags, std::optional<int64_t>& threads) {
  flags.option("--threads", threads, "CPU threads (default: all that the affinity mask and the cgroup allow)");
}

int checked_threads(std::optional<int64_t> threads) {
  check_range("--threads", threads, 1, 1024);
  return static_cast<int>(threads.value_or(0));
}

std::unique_ptr<Device> DeviceFlags::open_for_rank() const {
  const int count = checked_threads(threads);
  return blaming(Cause::machine, [&] { return open_rank_device(device, count); });
}

void DeviceFlags::declare(Flags& flags, const std::vector<std::string>& further_precisions) {
  flags.option("--device", device,
               "auto (the best GPU, or the CPU if there is none), cpu, hip:N, cuda:N, or any (the best that works)");
  declare_threads(flags, threads);
  std::vector<std::string> precisions{"auto", "fp32", "bf16"};
  precisions.insert(precisions.end(), further_precisions.begin(), further_precisions.end());
  flags.choice("--precision", precision, precisions, "Of matrix products; auto is the fastest that suits the device");
}

PlanningTarget::PlanningTarget(const std::string& name, DeviceFlags flags) {
  if (name == "cpu") flags.device = name;
  if (name.empty() || name == "cpu") device = flags.open();
  target = device ? device->target() : gpu::target_named(name);
  if (device) bytes = static_cast<int64_t>(device->available_bytes());
  if (!device && target.gpu && target.gpu->card) bytes = target.gpu->card->gigabytes << 30;
}

void declare_held_out(Flags& flags, std::string& part) {
  flags.choice("--held-out", part, {"all", "first-half", "second-half"}, "The validation documents to score");
}

void declare_run_sizes(Flags& flags, text::RunRequest& request) {
  flags.option("--data", request.data, "A folder from prepare (default: the last one prepared, or the starter corpus)");
  flags.option("--time-budget", request.time_budget, "Seconds of training (default: 300)");
  flags.option("--steps", request.steps,
               "Steps of training, in place of a time budget; the run then repeats bit for bit");
  flags.option("--seq-len", request.seq_len, "Context length");
  flags.option("--batch-size", request.batch_size, "Rows in a micro-batch");
  flags.option("--total-batch-size", request.total_batch_size,
               "Tokens in a step, a multiple of those in a micro-batch");
  flags.option("--eval-tokens", request.eval_tokens, "Validation tokens to score");
  flags.option("--set", request.sets, "NAME=VALUE... for the recipe's hyperparameters, as in depth=6");
}

void declare_run_request(Flags& flags, text::RunRequest& request) {
  flags.option("recipe", request.recipe, "A recipe's .cpp file, a stock one's name, or a job's .toml (default: gpt)");
  declare_run_sizes(flags, request);
  flags.option("--init", request.init, "A safetensors file with the first weights");
  flags.option("--seed", request.seed, "For the first weights and dropout (default: 42)");
  flags.choice("--profile", request.profile, {"default", "upstream"},
               "upstream has autoresearch's constants and quirks");
}

}  // namespace scoria::cli
