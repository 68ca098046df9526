#include "tasks/text/settings.h"

#include <cmath>

#include "base/console.h"
#include "base/error.h"
#include "base/text.h"

namespace scoria::text {
namespace {

struct Sizes {
  int64_t seq_len, batch_size, total_batch_size, eval_tokens;
};
constexpr Sizes kFullSizes{2048, 128, 1 << 19, 40 << 19};
constexpr Sizes kSmallSizes{512, 8, 0, 1 << 17};
constexpr double kTimeBudget = 300;

void check_request(const RunRequest& request) {
  check_range("--seq-len", request.seq_len, 1, 1 << 24);
  check_range("--batch-size", request.batch_size, 1, 1 << 24);
  check_range("--total-batch-size", request.total_batch_size, 1, int64_t{1} << 40);
  check_range("--eval-tokens", request.eval_tokens, 1, int64_t{1} << 40);
  check_range("--steps", request.steps, 1, INT32_MAX);
  check_range("--seed", request.seed, 0, UINT32_MAX);
  if (request.time_budget && (*request.time_budget <= 0 || !std::isfinite(*request.time_budget)))
    refuse("--time-budget must be a positive number of seconds");
  if (request.time_budget && request.steps) refuse("give --time-budget or --steps, not both");
}

// A run stores kBatchHyper as it was rounded or overruled, and not as it was asked for.
bool gives_saved_step(const RunSettings& saved, const std::string& tokens, const RunRequest& request) {
  const int wanted = whole_number<int>(tokens).value_or(0);
  if (wanted < 1 || !saved.hypers.contains(kBatchHyper)) return false;
  RunSettings asked = saved;
  if (!request.total_batch_size) resize_step(asked, wanted, request);
  return asked.total_batch_size == saved.total_batch_size;
}

}  // namespace

std::string chosen_precision(const std::string& name, const Target& target) {
  const DType operands = precision_named(name, target);
  return name == "int16" ? name : name_of_precision(operands);
}

RunSettings choose_settings(const RunRequest& request, const Target& target) {
  check_request(request);
  RunSettings settings{
      .hypers = parse_sets(request.sets), .seed = request.seed.value_or(42), .steps = request.steps.value_or(0)};
  if (!request.steps) settings.time_budget = request.time_budget.value_or(kTimeBudget);
  settings.float8 = request.float8;
  settings.adapters = request.adapters;
  if (!request.profile.empty()) settings.profile = request.profile;
  if (!request.init.empty()) settings.init = std::filesystem::absolute(request.init);
  const bool is_auto = request.precision.empty() || request.precision == "auto";
  settings.precision = is_auto && target.is_faster_in_int16 ? "int16" : chosen_precision(request.precision, target);
  settings.small_run = !target.gpu && !settings.is_upstream();

  const Sizes usual = settings.small_run ? kSmallSizes : kFullSizes;
  settings.seq_len = request.seq_len.value_or(usual.seq_len);
  settings.eval_tokens = request.eval_tokens.value_or(usual.eval_tokens);
  settings.batch_size = request.batch_size.value_or(usual.batch_size);
  settings.total_batch_size = request.total_batch_size.value_or(
      settings.small_run ? settings.batch_size * settings.seq_len : usual.total_batch_size);
  if (!request.total_batch_size && settings.hypers.contains(kBatchHyper))
    resize_step(settings, whole_number<int>(settings.hypers[kBatchHyper]).value_or(0), request);
  const auto divides = [&] { return settings.total_batch_size % (settings.batch_size * settings.seq_len) == 0; };
  while (!request.batch_size && settings.batch_size > 1 && !divides()) --settings.batch_size;
  if (!divides()) {
    refuse("--total-batch-size {} is not a multiple of the tokens in a micro-batch: --batch-size {} times --seq-len {}",
           settings.total_batch_size, settings.batch_size, settings.seq_len);
  }
  return settings;
}

void note_small_defaults(const RunSettings& settings, const RunRequest& request) {
  if (settings.small_run && !(request.seq_len && request.eval_tokens && settings.hypers.contains("depth")))
    note("on a CPU the model, context and evaluation default to small sizes; --profile upstream has autoresearch's");
}

void resize_step(RunSettings& settings, int64_t tokens, const RunRequest& request) {
  const int64_t unit = settings.seq_len * request.batch_size.value_or(1);
  settings.total_batch_size = std::max<int64_t>((tokens + unit / 2) / unit, 1) * unit;
  settings.batch_size = request.batch_size.value_or((settings.small_run ? kSmallSizes : kFullSizes).batch_size);
  while (settings.total_batch_size % (settings.batch_size * settings.seq_len) != 0) --settings.batch_size;
}

RunSettings resumed_settings(RunSettings saved, const RunRequest& request) {
  check_request(request);
  const auto keep = [](const std::string& flag, const auto& asked, const auto& stored) {
    if (asked != stored)
      refuse("--resume: the run has {} {}, not {}; leave the flag out, or start a new run with --init", flag, stored,
             asked);
  };
  keep("--seq-len", request.seq_len.value_or(saved.seq_len), saved.seq_len);
  keep("--batch-size", request.batch_size.value_or(saved.batch_size), saved.batch_size);
  keep("--total-batch-size", request.total_batch_size.value_or(saved.total_batch_size), saved.total_batch_size);
  keep("--seed", request.seed.value_or(saved.seed), saved.seed);
  if (!request.profile.empty()) keep("--profile", request.profile, saved.profile);
  if (!request.precision.empty() && request.precision != "auto")
    keep("--precision", request.precision, saved.precision);
  if (!request.float8.scaling.empty() && request.float8 != saved.float8)
    refuse("--resume: the run did not begin with these float8 keys; leave them out, or start a new run with --init");
  if (request.adapters.rank > 0 && request.adapters != saved.adapters)
    refuse("--resume: the run did not begin with these LoRA keys; leave them out, or start a new run with --init");
  for (const auto& [name, value] : parse_sets(request.sets)) {
    if (name == kBatchHyper && gives_saved_step(saved, value, request)) continue;
    keep("--set " + name, value, saved.hypers.contains(name) ? saved.hypers[name] : "at its default");
  }
  if (!request.recipe.empty() &&
      BuiltRecipe::text_of(kTextModel, request.recipe) != saved.recipe.files.at(saved.recipe.path)) {
    refuse("--resume: {} is not the recipe that the run began with; leave it out, or start a new run with --init",
           request.recipe);
  }
  const auto plain = [](const std::string& path) { return std::filesystem::absolute(path).lexically_normal(); };
  if (!request.init.empty() && (saved.init.empty() || plain(request.init) != plain(saved.init)))
    refuse("--resume: the run did not begin from --init {}; leave the flag out, or give a new --out", request.init);
  if (request.steps || request.time_budget) {
    const std::pair budget(request.steps.value_or(0), request.time_budget.value_or(0));
    if (budget != std::pair(saved.steps, saved.time_budget))
      note("the budget has changed, so the schedules follow the new one from here");
    std::tie(saved.steps, saved.time_budget) = budget;
  }
  saved.eval_tokens = request.eval_tokens.value_or(saved.eval_tokens);
  if (!request.data.empty()) saved.data = request.data;
  return saved;
}

}  // namespace scoria::text
