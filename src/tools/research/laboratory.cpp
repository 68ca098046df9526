#include "tools/research/laboratory.h"

#include <algorithm>
#include <numbers>

#include "base/console.h"
#include "base/environment.h"
#include "base/json.h"
#include "base/text.h"
#include "engine/device/device.h"
#include "fleet/messages.h"
#include "report/escape.h"
#include "tasks/text/settings.h"
#include "tools/research/ranking.h"

namespace scoria::research {
namespace {

constexpr int64_t kFirstSeed = 42;
constexpr int kAttempts = 3;
// Before any run has shown how long start-up and evaluation take. A GPU's first tuning can take many minutes.
constexpr double kFirstAllowance = 3600;
// For the kernels of a new model.
constexpr double kCompilingAllowance = 30, kTuningAllowance = 600;
constexpr size_t kLinesShown = 8;

Json object_in(const std::string& text) {
  const Json parsed = try_parse_json(text);
  return parsed.is_object() ? parsed : Json::object();
}

// A run's last event, if that is its end.
Json ending_in(const Path& events) {
  const std::vector<std::string> lines = split(trimmed(read_tail(events, 1 << 20)), '\n');
  const Json last = object_in(lines.empty() ? "" : lines.back());
  return last.value("event", "") == "end" ? last : Json::object();
}

// The last two steps, and whatever else came after the first.
std::string lines_that_matter(const std::string& log) {
  const std::vector<std::string> lines = split(trimmed(printable(log)), '\n');
  std::string shown;
  size_t count = 0, steps = 0;
  for (auto line = lines.rbegin(); line != lines.rend() && count < kLinesShown && steps < 2; ++line, ++count) {
    steps += line->starts_with("step ") ? 1 : 0;
    const bool is_routine = line->starts_with("error: ") || *line == "FAIL" || line->starts_with("on a CPU ") ||
                            line->find(" tokens a step, ") != std::string::npos;
    if (!is_routine) shown.insert(0, line->substr(0, 300) + "\n");
  }
  return shown;
}

void read_result(const Json& result, Run& run) {
  run.val_bpb = result.at("val_bpb");
  run.tokens_per_second = result.at("tokens_per_second");
  run.memory_mb = result.at("peak_vram_mb");
  run.parameters_m = result.at("num_params_M");
  run.evaluation_seconds = result.at("evaluation_seconds");
}

}  // namespace

Laboratory::Laboratory(Workspace& workspace, std::optional<int64_t> slots, const std::string& data)
    : workspace_(workspace), protocol_(workspace.history().protocol), devices_(workspace, slots) {
  if (protocol_.is_ranking()) {
    if (!data.empty()) protocol_.data = std::filesystem::absolute(data);
    if (digest_of_config(protocol_.data) != protocol_.corpus)
      refuse("{}: this config or its rows are not those that the protocol fixed; name those with --data",
             protocol_.data);
    return;
  }
  const Corpus corpus(data.empty() ? protocol_.data : data);
  if (corpus.digest() != protocol_.corpus) {
    refuse("{}: this is not the corpus that the protocol fixed; prepare that again, or name it with --data",
           corpus.folder().string());
  }
  protocol_.data = corpus.folder();
  bytes_per_token_ =
      static_cast<double>(corpus.validation().bytes()) / static_cast<double>(corpus.validation().tokens());
}

Run Laboratory::new_run(const Experiment& experiment) const {
  const auto guard = workspace_.hold();
  const int64_t number = workspace_.history().next_run++;
  workspace_.save();
  return {.folder = fmt::format("rounds/{}/run-{}", experiment.round, number),
          .program = experiment.recipe.program,
          .device = devices_.description(),
          .round = experiment.round,
          .seed = kFirstSeed + (experiment.has_first_seed ? 0 : number + 1)};
}

std::vector<std::string> Laboratory::train_arguments(const Experiment& experiment, const Run& run) const {
  if (protocol_.is_ranking()) {
    std::vector<std::string> words =
        ranking_flags(protocol_, experiment.source, experiment.recipe, workspace_.records() / run.folder);
    words.insert(words.begin(), {"rec", "train", "--seed", std::to_string(run.seed), "--precision", protocol_.precision,
                                 "--checkpoint-every", "inf"});
    return words;
  }
  std::vector<std::string> arguments{"train", experiment.source / kRecipeFile};
  const auto add = [&](const char* flag, const auto& value) {
    arguments.insert(arguments.end(), {flag, fmt::format("{}", value)});
  };
  add("--out", (workspace_.records() / run.folder).string());
  add("--data", protocol_.data);
  add("--held-out", name_of(Part::first_half));
  add("--seq-len", protocol_.seq_len);
  add("--eval-tokens", protocol_.eval_tokens);
  protocol_.steps > 0 ? add("--steps", protocol_.steps) : add("--time-budget", protocol_.time_budget);
  // A campaign that stored `auto` for a CPU was measured in floats, and would take int16's speed for a gain.
  const bool is_floating = protocol_.is_on_cpu() && protocol_.precision == "auto";
  add("--precision",
      is_floating ? text::chosen_precision("auto", open_device("cpu", 1)->target()) : protocol_.precision);
  add("--seed", run.seed);
  add("--checkpoint-every", "inf");
  if (protocol_.batch_size > 0) add("--batch-size", protocol_.batch_size);
  if (protocol_.total_batch_size > 0) add("--total-batch-size", protocol_.total_batch_size);
  // On a CPU, --batch-size would otherwise overrule the recipe.
  if (const std::string tokens = value_of(experiment.recipe, text::kBatchHyper); !tokens.empty())
    add("--set", fmt::format("{}={}", text::kBatchHyper, tokens));
  if (experiment.audits) arguments.emplace_back("--audit");
  return arguments;
}

// A training loss below the held-out one is only memory of repeated text, which a better model need not match.
std::vector<Curve> Laboratory::curves_to_beat(const std::vector<Run>& rivals) const {
  std::vector<Curve> curves;
  for (const Run& rival : rivals) {
    for (auto& [progress, loss] : curves.emplace_back(rival.curve))
      loss = std::max(loss, rival.val_bpb * std::numbers::ln2 * bytes_per_token_);
  }
  return curves;
}

std::vector<Run> Laboratory::first_runs() const {
  const auto guard = workspace_.hold();
  const History& history = workspace_.history();
  const auto first = std::ranges::find(history.runs, devices_.description(), &Run::device);
  return first == history.runs.end() ? std::vector<Run>() : history.runs_of(first->program, first->device);
}

// Twice the training time, as autoresearch has it, and room for a larger model's start and evaluation.
double Laboratory::deadline() const {
  if (protocol_.deadline > 0) return protocol_.deadline;
  const std::vector<Run> runs = first_runs();
  if (runs.empty()) return protocol_.steps > 0 ? INFINITY : 2 * protocol_.time_budget + kFirstAllowance;
  double training = protocol_.time_budget, rest = 0;
  for (const Run& run : runs) {
    if (protocol_.steps > 0) training = std::max(training, 2 * run.training_seconds);
    rest = std::max(rest, run.total_seconds - run.training_seconds);
  }
  return 2 * training + 5 * rest + (devices_.are_gpus() ? kTuningAllowance : kCompilingAllowance);
}

// Training ends only between steps, so one very long step would buy time.
void Laboratory::check_clock(const Run& run) const {
  const std::vector<Run> runs = first_runs();
  if (protocol_.steps > 0 || runs.empty() || run.program == runs[0].program) return;
  double usual_step = 0;
  for (const Run& earlier : runs)
    usual_step = std::max(usual_step, earlier.training_seconds / static_cast<double>(earlier.steps));
  if (run.training_seconds <= 1.05 * protocol_.time_budget + 2 * usual_step + scaled_timeout(1)) return;
  throw Crash("refused",
              fmt::format("its steps are so long that it trained for {:.1f} s, where the protocol allows {:g}",
                          run.training_seconds, protocol_.time_budget));
}

std::string Laboratory::attempt(const Experiment& experiment, Run& run, Devices::Ending& ending) const {
  const Path folder = workspace_.records() / run.folder, log_file = folder.string() + ".log";
  StepReader reader(folder / "events.jsonl");
  const std::vector<Curve> rivals = protocol_.is_ranking() ? std::vector<Curve>() : curves_to_beat(experiment.rivals);
  ending = devices_.run({train_arguments(experiment, run), deadline(), log_file,
                         [&] { return reader.read() && is_hopeless(reader.steps(), rivals); }});
  reader.read();
  run.steps = std::ssize(reader.steps());
  run.epochs = reader.epoch();
  run.curve = thinned(reader.steps());
  run.training_seconds = reader.seconds();
  run.total_seconds = ending.seconds;
  if (!ending.gpu_fault.empty()) return ending.gpu_fault;

  const Json result = protocol_.is_ranking() ? ending_in(folder / "events.jsonl")
                                             : object_in(read_tail(folder / "result.json", UINT32_MAX));
  const std::string status = result.value("status", "");
  const std::string log = without_folder(read_tail(log_file, 1 << 14), experiment.source);
  // The last, since a recipe may print such lines too.
  const std::string error(trimmed(one_line(error_in(log.substr(log.rfind("\nerror: ") + 1)))));
  if (ending.cause == Cause::storage ||
      (!ending.succeeded() && (is_disk_full(workspace_.records()) || is_disk_full(scoria_home()))))
    fail_to_store("{}", error.empty() ? "the disk is full" : error);
  if (!status.empty() && (protocol_.is_ranking() ? Json(digest_of_config(protocol_.data))
                                                 : result.at("conditions").at("corpus")) != protocol_.corpus)
    fail("{}: the {} has changed during the campaign", protocol_.data,
         protocol_.is_ranking() ? "config or its data" : "corpus");
  if (status == "passed") {
    protocol_.is_ranking() ? read_ranking_run(protocol_, folder, result, run) : read_result(result, run);
    check_clock(run);
    return "";
  }
  if (status == "stopped" && ending.was_ended && !protocol_.is_ranking()) {
    const Stopwatch clock;
    run.was_stopped = true;
    run.val_bpb = score(run, Part::first_half);
    run.evaluation_seconds = clock.seconds();
    run.memory_mb = result.at("peak_vram_mb");
    run.tokens_per_second =
        result.at("total_batch_size").get<double>() * static_cast<double>(run.steps) / run.training_seconds;
    return "";
  }
  if (result.contains("refused")) throw Crash("refused", result.at("reason"));
  if (status == "failed")
    throw Crash("diverged", "it diverged: " + result.value("reason", error), lines_that_matter(log));
  if (ending.timed_out) {
    std::string reason = fmt::format("it timed out after {}", format_duration(ending.seconds));
    if (devices_.are_gpus()) return reason;
    throw Crash("timeout", reason, lines_that_matter(log));
  }
  if (ending.exit_code == static_cast<int>(ExitStatus::bad_input) && ending.cause != Cause::machine)
    throw Crash("error", error, lines_that_matter(log));
  ending.errors = lines_that_matter(log);
  return error.empty() ? "the trainer " + ending.ending() : error;
}

Run Laboratory::train(const Experiment& experiment, double& busy_seconds) const {
  for (int failures = 0;;) {
    Run run = new_run(experiment);
    Devices::Ending ending;
    std::string mishap;
    try {
      mishap = attempt(experiment, run, ending);
    } catch (const Crash&) {
      busy_seconds += ending.waited_seconds + (ending.timed_out ? ending.seconds : run.training_seconds);
      throw;
    }
    busy_seconds +=
        ending.waited_seconds + (mishap.empty() ? run.training_seconds + run.evaluation_seconds : ending.seconds);
    if (mishap.empty()) {
      const auto guard = workspace_.hold();
      workspace_.history().runs.push_back(run);
      workspace_.save();
      note("round {}, seed {}: {} {:.6f} after {}", run.round, run.seed, protocol_.score_name(), run.val_bpb,
           count_of(run.steps, "step"));
      return run;
    }
    // A sick GPU is quarantined, so those repeats end too.
    if (ending.gpu_fault.empty()) failures += ending.timed_out ? 2 : 1;
    if (failures >= kAttempts)
      throw Crash(kUnexplained, "every attempt failed, the last thus: " + mishap, ending.errors);
    note("round {}: {}; the run is repeated", run.round, mishap);
  }
}

double Laboratory::score(const Run& run, Part held_out) const {
  return scored(run, {"eval", workspace_.records() / run.folder, "--data", protocol_.data, "--held-out",
                      name_of(held_out), "--json"})
      .at("val_bpb");
}

double Laboratory::score_hidden(const Run& run, const Round& round) const {
  if (!protocol_.is_ranking()) return score(run, Part::second_half);
  // A later round may compute the same from other text, which a checkpoint does not take.
  const auto& rounds = workspace_.history().rounds;
  const Round& trained =
      *std::ranges::find(rounds, round.recipe.program, [](const Round& any) { return any.recipe.program; });
  std::vector<std::string> words =
      ranking_flags(protocol_, workspace_.freeze(trained), trained.recipe, workspace_.records() / run.folder);
  words.insert(words.begin(), {"rec", "infer", "--json"});
  return ranking_score(protocol_, scored(run, words).at("epochs").back());
}

Json Laboratory::scored(const Run& run, const std::vector<std::string>& arguments) const {
  for (int number = 1;; ++number) {
    const Devices::Ending ending = devices_.run({arguments, deadline()});
    Json result = object_in(ending.output);
    if (ending.succeeded()) return result;
    if (result.contains("val_bpb") && ending.gpu_fault.empty())
      throw Crash("diverged", "it diverged: val_bpb is not a number");
    if (number == kAttempts) fail("{}: eval {}: {}", run.folder, ending.ending(), error_in(ending.errors));
  }
}

std::string Laboratory::sample(const Run& run) const {
  if (protocol_.is_ranking()) return "";
  // Without a .decode each token takes a pass over the whole context, which is slow on a CPU.
  const Devices::Ending ending =
      devices_.run({{"sample", workspace_.records() / run.folder, "--tokens", devices_.are_gpus() ? "200" : "48",
                     "--temperature", "0.8", "--top-k", "40"},
                    deadline()});
  if (!ending.succeeded()) warn("{}: sample {}: {}", run.folder, ending.ending(), error_in(ending.errors));
  return ending.succeeded() ? ending.output : "";
}

}  // namespace scoria::research
