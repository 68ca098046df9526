#include "tools/research/history.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/formats.h"
#include "base/json.h"
#include "report/escape.h"

namespace scoria {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HyperInfo, name, type, value, low, high)

namespace research {

#define SCORIA_PROTOCOL_KEYS                                                                             \
  data, corpus, vocab, seq_len, eval_tokens, time_budget, steps, device, precision, threads, batch_size, \
      total_batch_size, deadline, rule

// A language model's has no metric.
template <class Stored>
void to_json(Stored& nlohmann_json_j, const Protocol& nlohmann_json_t) {
  NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, SCORIA_PROTOCOL_KEYS))
  if (nlohmann_json_t.is_ranking()) nlohmann_json_j["metric"] = nlohmann_json_t.metric;
}

template <class Stored>
void from_json(const Stored& nlohmann_json_j, Protocol& nlohmann_json_t) {
  NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_FROM, SCORIA_PROTOCOL_KEYS))
  nlohmann_json_t.metric = nlohmann_json_j.value("metric", "");
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RecipeFacts, program, family, code_size, hypers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Run, folder, program, device, round, seed, steps, epochs, val_bpb, tokens_per_second,
                                   memory_mb, parameters_m, training_seconds, evaluation_seconds, total_seconds,
                                   was_stopped, curve)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Round, number, base_round, description, base, commit, device, is_in_workspace,
                                   recipe, status, kind, reason, details, runs, steps, val_bpb, reference, noise,
                                   tokens_per_second, reference_speed, memory_mb, started, seconds, overhead_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HiddenScores, baseline, best)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(History, protocol, branch, first, tip, rounds, running, interrupted, runs,
                                   next_round, next_run, unsettled, sample, hidden)

std::string Protocol::text() const { return Json(*this).dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

Protocol Protocol::from_text(const std::string& text) { return parse_json(text).get<Protocol>(); }

std::string Protocol::changes_in(const std::string& file) const {
  const Json fixed = parse_json(text()), found = try_parse_json(file);
  if (!found.is_object()) return "it is missing or is no JSON object";
  std::vector<std::string> changes;
  for (const auto& [key, value] : fixed.items()) {
    const auto now = found.find(key);
    const std::string text = now == found.end() || now->is_structured() ? "gone" : to_text(*now);
    if (now == found.end() || *now != value)
      changes.push_back(fmt::format("{} is {}, not {}", key, text, to_text(value)));
  }
  for (const auto& [key, value] : found.items()) {
    if (!fixed.contains(key)) changes.push_back(key + " is new");
  }
  return fmt::format("{}", fmt::join(changes, "; "));
}

const Round& History::best() const {
  const auto kept = std::ranges::find(std::views::reverse(rounds), kKeep, &Round::status);
  if (kept.base() == rounds.begin()) fail("the baseline has not been measured");
  return *kept;
}

std::vector<Run> History::runs_of(const std::string& program, const std::string& device) const {
  std::vector<Run> found;
  for (const Run& run : runs) {
    if (run.program != program || run.device != device || run.was_stopped) continue;
    if (std::ranges::count(found, run.seed, &Run::seed) == 0) found.push_back(run);
  }
  return found;
}

NoisePool History::noise_pool(const std::string& device) const {
  NoisePool pool;
  std::set<std::string> seen;
  for (const Run& run : runs) {
    if (run.device == device && seen.insert(run.program).second) pool.add(scores_of(runs_of(run.program, device)));
  }
  return pool;
}

std::string History::results_tsv() const {
  std::string text = fmt::format("commit\t{}\tmemory_gb\tstatus\tdescription\n", protocol.score_name());
  for (const Round& round : rounds) {
    text += fmt::format("{}\t{:.6f}\t{:.1f}\t{}\t{}{}\n", round.short_commit(), round.val_bpb, round.memory_mb / 1024,
                        round.status, cell_text(round.description), round.kind == "simpler" ? " [simpler]" : "");
  }
  return text;
}

std::string History::stored() const { return kWorkspaceFormat.stamped(*this); }

History History::load(const Path& file) try {
  return kWorkspaceFormat.read(file).get<History>();
} catch (const Json::exception& error) {
  refuse("{}: the campaign's record is damaged: {}\nThe branch and results.tsv still hold what was kept.",
         file.string(), cause_of(error));
}

std::vector<double> scores_of(const std::vector<Run>& runs) {
  std::vector<double> scores(runs.size());
  std::ranges::transform(runs, scores.begin(), &Run::val_bpb);
  return scores;
}

}  // namespace research
}  // namespace scoria
