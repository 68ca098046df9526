#include "tasks/text/report.h"

#include <fmt/format.h>

#include "base/console.h"
#include "base/hash.h"
#include "base/text.h"
#include "tasks/text/evaluation.h"

namespace scoria::text {

Json conditions_of(const RunSettings& settings, const Corpus& corpus, Part held_out, const std::string& device) {
  Json conditions{{"corpus", corpus.digest()},   {"tokenizer", corpus.tokenizer().digest()},
                  {"seq_len", settings.seq_len}, {"eval_tokens", evaluated_tokens(settings)},
                  {"profile", settings.profile}, {"device", device}};
  conditions["budget"] = settings.steps > 0
                             ? Json{{"steps", settings.steps}, {"tokens", settings.steps * settings.total_batch_size}}
                             : Json{{"seconds", settings.time_budget}};
  if (held_out != Part::whole) conditions["held_out"] = name_of(held_out);
  if (settings.adapters.rank > 0) conditions["lora_rank"] = settings.adapters.rank;
  if (!settings.float8.scaling.empty()) conditions["float8"] = settings.float8.scaling;
  conditions["key"] = digest(to_text(conditions)).substr(0, 16);
  return conditions;
}

Json hyperparameters_of(const Program& program) {
  Json values = Json::object();
  for (const HyperInfo& hyper : program.hypers) {
    const Json parsed = try_parse_json(hyper.value);
    values[hyper.name] = hyper.type == "text" || parsed.is_discarded() ? Json(hyper.value) : parsed;
  }
  return values;
}

namespace {

constexpr double kSecondsBetweenLoggedLines = 2;

std::string progress_line(const Json& step) {
  const auto number = [&](const char* key) { return step.at(key).get<double>(); };
  return fmt::format(
      "step {:05} ({:.1f}%) | loss: {:.6f} | lrm: {:.2f} | dt: {:.0f}ms | tok/sec: {} | mfu: {:.1f}% | epoch: {} | "
      "remaining: {:.0f}s",
      step.at("step").get<int64_t>(), 100 * number("progress"), number("smoothed_loss"),
      step.at("reported").value("lrm", 1.0), 1e3 * number("seconds"),
      with_commas(static_cast<int64_t>(number("tokens_per_second"))), number("mfu_percent"),
      step.at("epoch").get<int64_t>(), number("remaining_seconds"));
}

}  // namespace

View progress_view() {
  return [clock = Stopwatch(), next_line = 0.0](const Json& event) mutable {
    if (event["event"] == "step" &&
        (progress_redraws() || event["remaining_seconds"] == 0 || clock.seconds() >= next_line)) {
      show_progress(progress_line(event));
      next_line = clock.seconds() + kSecondsBetweenLoggedLines;
    }
    return event.contains("val_bpb") ? Plotted{event["num_steps"], {{"val_bpb", event["val_bpb"]}}} : numbers_of(event);
  };
}

std::string summary(const Json& result) {
  constexpr std::pair<const char*, int> kDecimals[] = {
      {"val_bpb", 6},        {"training_seconds", 1}, {"total_seconds", 1}, {"peak_vram_mb", 1}, {"mfu_percent", 2},
      {"total_tokens_M", 1}, {"num_steps", 0},        {"num_params_M", 1},  {"depth", 0}};
  std::string text = "---\n";
  for (const auto& [key, decimals] : kDecimals)
    text += fmt::format("{:<18}{:.{}f}\n", std::string(key) + ":", result.at(key).get<double>(), decimals);
  return text;
}

}  // namespace scoria::text
