#include "tools/research/referee.h"

#include <algorithm>
#include <atomic>

#include "base/console.h"
#include "base/text.h"
#include "tasks/text/settings.h"
#include "tools/research/instructions.h"
#include "tools/research/page.h"

namespace scoria::research {
namespace {

// About a line. Less than that is not worth the runs that it takes to show two recipes equal.
constexpr int64_t kLeastTokensSaved = 8;
// Causality lies in a model's structure, so two sets of weights and of cuts are enough.
constexpr size_t kAuditedRuns = 2;

// A run was stopped, so its score is of a shorter training.
struct Hopeless {};

void summarize(const std::vector<Run>& runs, Round& round) {
  round.runs = std::ssize(runs);
  round.val_bpb = mean_of(scores_of(runs));
  round.tokens_per_second = 0;
  for (const Run& run : runs) round.tokens_per_second += run.tokens_per_second / static_cast<double>(runs.size());
  round.steps = runs[0].steps;
  round.memory_mb = runs[0].memory_mb;
}

void conclude(Round& round, const char* status, std::string kind, std::string reason) {
  round.status = status;
  round.kind = std::move(kind);
  round.reason = std::move(reason);
}

}  // namespace

// One candidate against the recipe that it was made from.
class Referee::Match {
 public:
  Match(const Referee& referee, Round& round, Round incumbent, double& busy_seconds)
      : referee_(referee), round_(round), incumbent_(std::move(incumbent)), busy_seconds_(busy_seconds) {}

  // Leaves the verdict in the round.
  void play() {
    const std::vector<Run> rivals = referee_.runs_of(incumbent_);
    // One run decides against the result in results.tsv, unless that came from another device.
    const bool uses_record = referee_.rule_ == Rule::single && incumbent_.device == round_.device;
    rival_scores_ = uses_record ? std::vector{incumbent_.val_bpb} : scores_of(rivals);
    summarize(rivals, incumbent_);
    round_.reference = mean_of(rival_scores_);
    round_.reference_speed = incumbent_.tokens_per_second;
    round_.noise = pool().deviation();
    try {
      enter();
      round_.recipe.program == incumbent_.recipe.program ? judge_same(rivals) : judge(rivals);
    } catch (const Hopeless&) {
      summarize({runs_.back()}, round_);
      conclude(
          round_, kDiscard, "hopeless",
          fmt::format("a hopeless loss, stopped early at {:.0f}% of the budget, far behind the best's training loss",
                      100 * runs_.back().curve.back()[0]));
    } catch (const Crash& crash) {
      if (crash.kind == kUnexplained) check_machine(crash);
      round_.val_bpb = round_.memory_mb = round_.tokens_per_second = 0;
      round_.runs = round_.steps = 0;
      round_.details = crash.details;
      conclude(round_, kCrash, crash.kind, (crash.kind == "refused" ? "refused: " : "") + std::string(crash.what()));
    }
  }

  bool is_outdated() const {
    const auto guard = workspace().hold();
    return workspace().history().best().number != incumbent_.number;
  }
  const std::vector<Run>& runs() const { return runs_; }

 private:
  Workspace& workspace() const { return referee_.workspace_; }
  NoisePool pool() const {
    const auto guard = workspace().hold();
    return workspace().history().noise_pool(round_.device);
  }
  int64_t tokens_saved() const { return incumbent_.recipe.code_size - round_.recipe.code_size; }

  void enter() {
    const Protocol& protocol = workspace().history().protocol;
    experiment_ = {.round = round_.number, .source = workspace().freeze(round_)};
    round_.recipe = experiment_.recipe = inspect(experiment_.source, protocol);
    if (protocol.steps > 0 &&
        value_of(round_.recipe, text::kBatchHyper) != value_of(incumbent_.recipe, text::kBatchHyper))
      throw Crash("refused",
                  fmt::format("it changes the protocol, which fixes the steps and so {} too", text::kBatchHyper));
  }

  void judge_same(const std::vector<Run>& rivals) {
    summarize(rivals, round_);
    round_.val_bpb = round_.reference;
    round_.runs = 0;
    if (tokens_saved() <= 0)
      return conclude(round_, kDiscard, "same", "no gain: it computes exactly what the best does, so it was not run");
    conclude(round_, kKeep, "simpler",
             fmt::format("simpler: an equal result from less code ({} fewer), which computes exactly the same",
                         count_of(tokens_saved(), "token")));
  }

  void judge(const std::vector<Run>& rivals) {
    const Rule rule = referee_.rule_;
    experiment_.has_first_seed = rule == Rule::single;
    if (rule == Rule::noise) experiment_.rivals = rivals;
    Contest contest(rule, rival_scores_, pool(), tokens_saved() >= kLeastTokensSaved);
    const auto measure = [&] { return this->measure(); };
    Decision decision = contest.decide(measure);
    if (is_win(decision) && !is_outdated()) decision = contest.confirm(decision, measure);
    summarize(runs_, round_);
    round_.noise = contest.noise();
    explain(decision);
  }

  double measure() {
    experiment_.audits = runs_.size() < kAuditedRuns;
    const Run& run = runs_.emplace_back(referee_.laboratory_.train(experiment_, busy_seconds_));
    if (run.was_stopped) throw Hopeless();
    experiment_.rivals.clear();
    return run.val_bpb;
  }

  void explain(Decision decision) {
    const std::string runs = count_of(runs_.size(), "run");
    if (referee_.rule_ == Rule::single && decision != Decision::simpler) {
      return decision == Decision::gain ? conclude(round_, kKeep, "gain", "a gain in one run, which may be noise")
                                        : conclude(round_, kDiscard, "no-gain", "no gain in one run");
    }
    switch (decision) {
      case Decision::gain:
        return conclude(round_, kKeep, "gain", fmt::format("a gain beyond the noise, confirmed in {}", runs));
      case Decision::simpler:
        return conclude(round_, kKeep, "simpler",
                        fmt::format("simpler: an equal result in {} from less code ({} fewer)", runs,
                                    count_of(tokens_saved(), "token")));
      case Decision::no_gain:
        return conclude(round_, kDiscard, "no-gain", fmt::format("no gain beyond the noise in {}", runs));
      case Decision::loss:
        return conclude(round_, kDiscard, "loss", fmt::format("a clear loss in {}", runs));
    }
  }

  // The idea is to blame only if the best recipe still runs.
  void check_machine(const Crash& crash) {
    try {
      referee_.laboratory_.train({round_.number, workspace().freeze(incumbent_), incumbent_.recipe}, busy_seconds_);
    } catch (const Crash&) {
      fail("the best recipe fails too, so the machine is at fault: {}; see scoria doctor", crash.what());
    }
  }

  const Referee& referee_;
  Round& round_;
  Round incumbent_;
  double& busy_seconds_;
  std::vector<double> rival_scores_;
  Experiment experiment_;
  std::vector<Run> runs_;
};

std::vector<Run> Referee::runs_of(const Round& round) const {
  const auto guard = workspace_.hold();
  return workspace_.history().runs_of(round.recipe.program, laboratory_.devices().description());
}

void Referee::top_up(const Round& round, size_t count, double& busy_seconds) const {
  const size_t present = runs_of(round).size();
  if (present >= count) return;
  note("measuring {} on {}: {}", round.number == 0 ? "the baseline" : "the best recipe",
       laboratory_.devices().description(), count_of(count - present, "run"));
  const Path source = workspace_.freeze(round);
  const int lanes = std::min(laboratory_.devices().lanes(), static_cast<int>(count - present));
  std::vector<double> seconds(lanes);
  std::atomic<size_t> next = present;
  try {
    in_parallel(lanes, [&](int lane) {
      for (size_t run = next++; run < count; run = next++)
        laboratory_.train({round.number, source, round.recipe, run < kAuditedRuns, run == 0}, seconds[lane]);
    });
  } catch (const Crash& crash) {
    fail("{} fails: {}\nIts logs are in {}", round.number == 0 ? "the baseline" : "the best recipe", crash.what(),
         workspace_.round_folder(round.number).string());
  }
  busy_seconds += std::ranges::max(seconds);
}

void Referee::measure_baseline() const {
  History& history = workspace_.history();
  Round round{.description = "baseline",
              .commit = history.first,
              .device = laboratory_.devices().description(),
              .started = unix_time()};
  try {
    round.recipe = inspect(workspace_.freeze(round), history.protocol);
  } catch (const Crash& crash) {
    refuse("{}", crash.what());
  }
  double busy_seconds = 0;
  top_up(round, kSeeds, busy_seconds);
  const std::vector<Run> runs = runs_of(round);
  summarize(runs, round);
  // Every later run will have that seed too.
  if (rule_ == Rule::single) summarize({std::ranges::min(runs, {}, &Run::seed)}, round);
  round.noise = history.noise_pool(round.device).deviation();
  conclude(round, kKeep, "baseline", fmt::format("the baseline, from {}", count_of(round.runs, "run")));
  add_measurements(workspace_, round, runs[0]);
  if (runs[0].epochs > 1 && !history.protocol.is_ranking()) {
    warn(
        "one run repeats its corpus ({} passes begun), so the campaign may reward memorising\nPrepare more text, as "
        "scoria prepare does with ClimbMix, or shorten the budget.",
        runs[0].epochs);
  }
  finish(round, busy_seconds, laboratory_.sample(runs[0]));
}

void Referee::prepare() const {
  if (workspace_.history().rounds.empty()) measure_baseline();
  double busy_seconds = 0;
  top_up(Round(workspace_.history().best()), rule_ == Rule::single ? 1 : kSeeds, busy_seconds);
}

void Referee::finish(Round& round, double busy_seconds, const std::optional<std::string>& sample) const {
  const auto guard = workspace_.hold();
  round.seconds = unix_time() - round.started;
  round.overhead_seconds = std::max(round.seconds - busy_seconds, 0.0);
  if (sample) workspace_.history().sample = *sample;
  workspace_.finish_round(round);
  round = workspace_.history().rounds.back();
  write_page(workspace_);
}

Round Referee::play(Round round) const try {
  round.device = laboratory_.devices().description();
  double busy_seconds = unix_time() - round.started;
  for (auto guard = workspace_.hold();;) {
    const History& history = workspace_.history();
    const Round incumbent = *std::ranges::find(history.rounds, round.base_round, &Round::number);
    guard.unlock();
    Match match(*this, round, incumbent, busy_seconds);
    match.play();
    std::optional<std::string> sample;
    if (round.status == kKeep && !match.runs().empty() && !match.is_outdated())
      sample = laboratory_.sample(match.runs()[0]);
    guard.lock();
    if (round.status == kKeep && match.is_outdated()) {
      const int64_t best = history.best().number;
      const std::string replayed =
          workspace_.repository().replay(round.base, round.commit, history.tip, round.description);
      if (!replayed.empty()) {
        note("round {}: it beat round {}, and is measured again on top of round {}", round.number, round.base_round,
             best);
        std::tie(round.base, round.base_round, round.commit) = std::tuple(history.tip, best, replayed);
        continue;
      }
      conclude(round, kDiscard, "conflict",
               fmt::format("it beat round {}, but round {} has since changed the same lines", round.base_round, best));
      sample.reset();
    }
    finish(round, busy_seconds, sample);
    return round;
  }
} catch (const std::exception& error) {
  workspace_.interrupt_round(round.number, error.what());
  throw;
}

void Referee::score_hidden() const {
  History& history = workspace_.history();
  prepare();
  const Round baseline = history.baseline(), best = history.best();
  double busy_seconds = 0;
  top_up(baseline, kSeeds, busy_seconds);
  note("scoring the baseline and the best on the hidden split");
  const auto scores = [&](const Round& round) {
    std::vector<double> values;
    for (const Run& run : runs_of(round)) {
      if (!checkpoints_in(workspace_.records() / run.folder).empty())
        values.push_back(laboratory_.score_hidden(run, round));
    }
    if (values.empty()) fail("round {}: its checkpoints have been removed, so it cannot be scored", round.number);
    return values;
  };
  HiddenScores hidden{scores(baseline)};
  hidden.best = best.recipe.program == baseline.recipe.program ? hidden.baseline : scores(best);
  history.hidden = hidden;
  workspace_.save();
  write_page(workspace_);
}

}  // namespace scoria::research
