#include "tools/research/summary.h"

#include <cmath>

#include "base/json.h"
#include "base/text.h"
#include "report/escape.h"
#include "tools/research/page.h"

namespace scoria::research {
namespace {

constexpr size_t kRoundsInStatus = 10;

bool has_score(const Round& round) { return round.status != kCrash; }
bool has_rival(const Round& round) { return has_score(round) && round.number > 0; }
std::string folder_of(const Round& round) { return fmt::format("{}/rounds/{}", kRecordsFolder, round.number); }
Json number_if(bool is_known, double value) { return is_known ? Json(value) : Json(); }

Json json_of(const Round& round, const Protocol& protocol) {
  return {{"round", round.number},
          {"status", round.status},
          {"kind", round.kind},
          {protocol.score_name(), round.val_bpb},
          {"noise", round.noise},
          {"reason", round.reason},
          {"details", round.details},
          {"description", round.description},
          {"commit", round.short_commit()},
          {"best_" + protocol.score_name(), number_if(round.number > 0, round.reference)},
          {"change", number_if(has_rival(round), round.val_bpb - round.reference)},
          {"runs", round.runs},
          {"num_steps", round.steps},
          {fmt::format("{}_per_second", protocol.unit()), round.tokens_per_second},
          {"memory_gb", round.memory_mb / 1024},
          {"device", round.device},
          {"seconds", round.seconds},
          {"overhead_seconds", round.overhead_seconds},
          {"folder", folder_of(round)}};
}

struct HiddenResult {
  double baseline, best, noise, standard_error;
};

HiddenResult result_of(const HiddenScores& scores) {
  NoisePool pool;
  pool.add(scores.baseline);
  if (scores.best != scores.baseline) pool.add(scores.best);
  const double runs = 1 / static_cast<double>(scores.baseline.size()) + 1 / static_cast<double>(scores.best.size());
  return {mean_of(scores.baseline), mean_of(scores.best), pool.deviation(), pool.deviation() * std::sqrt(runs)};
}

std::string hidden_text(const HiddenScores& scores) {
  const auto [baseline, best, noise, error] = result_of(scores);
  if (scores.best == scores.baseline) return fmt::format("{:.6f}; the best is still the baseline", best);
  return fmt::format("{:.6f}, {:+.6f} ± {:.6f} from the baseline's {:.6f}; one run's noise is {:.6f}", best,
                     best - baseline, error, baseline, noise);
}

Json hidden_json(const HiddenScores& scores, const std::string& name) {
  if (scores.best.empty()) return nullptr;
  const auto [baseline, best, noise, error] = result_of(scores);
  return {{name, best},
          {"baseline_" + name, baseline},
          {"change", best - baseline},
          {"noise", noise},
          {"standard_error", error},
          {"runs", scores.best},
          {"baseline_runs", scores.baseline}};
}

// A run of the best recipe that `sample`, `eval` and `export` can open. Empty if none is left.
std::string model_of(const Workspace& workspace) {
  for (const Run& run : workspace.history().runs) {
    const Path folder = workspace.records() / run.folder;
    if (run.program == workspace.history().best().recipe.program && !run.was_stopped && !checkpoints_in(folder).empty())
      return folder;
  }
  return "";
}

double noise_of(const History& history) { return history.noise_pool(history.rounds.back().device).deviation(); }

}  // namespace

std::string budget_of(const Protocol& protocol) {
  if (protocol.is_ranking()) return "up to " + count_of(protocol.steps, "epoch");
  return protocol.steps > 0 ? count_of(protocol.steps, "step") : fmt::format("{:g} s", protocol.time_budget);
}

std::string verdict_text(const Round& round, const Protocol& protocol) {
  std::string text = fmt::format("round {}: {} ({})\nreason:   {}\n", round.number, round.status,
                                 one_line(round.description), one_line(round.reason));
  if (has_rival(round)) {
    const double change = round.val_bpb - round.reference;
    text += fmt::format("{:<10}{:.6f}, {:+.6f} from the best's {:.6f}, or {:+.1f} times the noise of {:.6f}\n",
                        protocol.score_name() + ":", round.val_bpb, change, round.reference,
                        round.noise > 0 ? change / round.noise : 0, round.noise);
  } else if (has_score(round)) {
    text +=
        fmt::format("{:<10}{:.6f}, with a noise of {:.6f}\n", protocol.score_name() + ":", round.val_bpb, round.noise);
  }
  if (has_score(round)) {
    const std::string change =
        has_rival(round) ? fmt::format(" ({:+.0f}%)", 100 * (round.tokens_per_second / round.reference_speed - 1)) : "";
    text += fmt::format("speed:    {} {}/s{}, {}\nmemory:   {}\n", with_commas(std::llround(round.tokens_per_second)),
                        protocol.unit(), change, count_of(round.steps, "step"),
                        format_bytes(std::llround(round.memory_mb * 0x1p20)));
  }
  for (const std::string& line : split(trimmed(printable(round.details)), '\n')) text += "  " + line + "\n";
  return text + fmt::format("files:    {}, commit {}\n", folder_of(round), round.short_commit());
}

Outcome verdict_of(const Round& round, const Protocol& protocol) {
  return {verdict_text(round, protocol), to_text(json_of(round, protocol)),
          has_score(round) ? "" : fmt::format("round {} has no score, and its edit is not kept", round.number)};
}

std::vector<Table::Row> standing_of(const History& history) {
  const Protocol& protocol = history.protocol;
  std::vector<Table::Row> rows{
      {"corpus", (Path(protocol.data) / "").parent_path().filename()},
      {"protocol", fmt::format("{} a run, context {}, {} tokens evaluated", budget_of(protocol), protocol.seq_len,
                               with_commas(protocol.eval_tokens))}};
  if (protocol.is_ranking())
    rows = {{"config", protocol.data},
            {"protocol", fmt::format("{} a run, judged by {}", budget_of(protocol), protocol.score_name())}};
  if (history.rounds.empty()) {
    rows.push_back({"baseline", "not measured yet"});
    return rows;
  }
  const Round &baseline = history.baseline(), &best = history.best();
  const auto count = [&](const char* status) { return std::ranges::count(history.rounds, status, &Round::status); };
  rows.insert(rows.end(),
              {{"device", history.rounds.back().device},
               {"rounds", fmt::format("{} kept, {} discarded, {} crashed; {} in all", count(kKeep) - 1, count(kDiscard),
                                      count(kCrash), count_of(history.runs.size(), "run"))},
               {"baseline", fmt::format("{:.6f}{}", baseline.val_bpb,
                                        baseline.device != best.device ? " on " + baseline.device : "")},
               {"best", fmt::format("{:.6f} ({:+.6f}), from round {}, commit {}", best.val_bpb,
                                    best.val_bpb - baseline.val_bpb, best.number, best.short_commit())},
               {"noise", fmt::format("{:.6f} from seed to seed", noise_of(history))}});
  if (!history.hidden.best.empty()) rows.push_back({"hidden split", hidden_text(history.hidden)});
  return rows;
}

std::string standing_text(const History& history) {
  std::string text;
  for (const Table::Row& row : standing_of(history)) text += fmt::format("{:<14}{}\n", row[0] + ":", one_line(row[1]));
  return text;
}

Table rounds_table(const History& history, size_t latest) {
  Table table{{"round", "commit", "status", "kind", history.protocol.score_name(), "change", "description"}};
  for (size_t i = 0; i < history.rounds.size(); ++i) {
    const Round& round = history.rounds[i];
    if (round.status != kKeep && i + latest < history.rounds.size()) continue;
    table.rows.push_back({std::to_string(round.number), round.short_commit(), round.status, round.kind,
                          has_score(round) ? fmt::format("{:.6f}", round.val_bpb) : "",
                          has_rival(round) ? fmt::format("{:+.6f}", round.val_bpb - round.reference) : "",
                          round.description});
  }
  return table;
}

Outcome status_of(const Workspace& workspace, bool is_busy) {
  const History& history = workspace.history();
  std::string text = fmt::format("{:<14}{}\n{}", "branch:", history.branch, standing_text(history));
  const std::string name = history.protocol.score_name();
  Json result{{"status", nullptr}, {name, nullptr}, {"noise", nullptr}, {"reason", nullptr}};
  if (!history.rounds.empty()) {
    result = {{"status", history.rounds.back().status},
              {name, history.best().val_bpb},
              {"noise", noise_of(history)},
              {"reason", history.rounds.back().reason},
              {"baseline", json_of(history.baseline(), history.protocol)},
              {"best", json_of(history.best(), history.protocol)}};
    result["model"] = model_of(workspace);
    text += fmt::format("{:<14}{}\n{:<14}{}\n", "model:", model_of(workspace), "page:", page_file(workspace).string());
  }
  result.update({{"hidden", hidden_json(history.hidden, name)},
                 {"branch", history.branch},
                 {"workspace", workspace.root().string()},
                 {"report", page_file(workspace).string()},
                 {"protocol", parse_json(history.protocol.text())},
                 {"busy", is_busy}});
  for (const char* list : {"running", "interrupted", "rounds"}) result[list] = Json::array();
  for (const Round& round : history.running) {
    text += fmt::format("{:<14}round {} ({}), for {}\n", "running:", round.number, one_line(round.description),
                        format_duration(unix_time() - round.started));
    result["running"].push_back({{"round", round.number}, {"description", round.description}});
  }
  for (const Round& round : history.interrupted) {
    text += fmt::format("{:<14}round {} ({}), commit {}: {}\n", "interrupted:", round.number,
                        one_line(round.description), round.short_commit(), one_line(round.reason));
    result["interrupted"].push_back(
        {{"round", round.number}, {"commit", round.short_commit()}, {"reason", round.reason}});
  }
  for (const Round& round : history.rounds) result["rounds"].push_back(json_of(round, history.protocol));
  if (history.rounds.size() > 1) text += "\n" + rounds_table(history, kRoundsInStatus).text();
  return {text, to_text(result)};
}

}  // namespace scoria::research
