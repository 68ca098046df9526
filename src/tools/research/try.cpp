#include "base/console.h"
#include "base/environment.h"
#include "base/interrupts.h"
#include "base/json.h"
#include "base/line_follower.h"
#include "base/text.h"
#include "fleet/detach.h"
#include "report/escape.h"
#include "tools/research/commands.h"
#include "tools/research/instructions.h"
#include "tools/research/proposer.h"
#include "tools/research/referee.h"
#include "tools/research/summary.h"

namespace scoria::research {
namespace {

constexpr double kPollSeconds = 0.05, kStopSeconds = 60;

Outcome without_verdict(const char* status, const std::string& reason, bool is_failure = true) {
  return {is_failure ? "" : reason + "\n",
          to_text({{"status", status}, {"val_bpb", nullptr}, {"noise", nullptr}, {"reason", reason}}),
          is_failure ? reason : ""};
}

Outcome left_to_the_loop() {
  return without_verdict("running", "the loop that called you will try this edit as soon as you exit", false);
}

Outcome interruption_of(const Round& round) {
  return without_verdict(
      "interrupted", fmt::format("round {} has no verdict: {}\nIts edit is {}commit {}; it can be tried again.",
                                 round.number, one_line(round.reason),
                                 round.is_in_workspace ? "still in the workspace, and is " : "", round.short_commit()));
}

// Shows on a terminal what a detached round writes.
void show_new_lines(LineFollower& log) {
  if (!progress_redraws()) return;
  while (const std::optional<std::string> line = log.next()) print_message(*line);
}

Path log_of(const Workspace& workspace, int64_t round) { return workspace.round_folder(round) / "round.log"; }

// For that round's verdict, or for the next, or if nothing runs for the last.
Outcome await_verdict(Workspace& workspace, std::optional<int64_t> number, std::optional<double> timeout) {
  catch_interrupts();
  workspace.load();
  const History& history = workspace.history();
  if (!number && !history.running.empty()) number = history.running[0].number;
  const auto known = std::ssize(history.rounds);
  const auto awaited = [&] {
    return number ? std::ranges::find(history.rounds, *number, &Round::number) : history.rounds.begin() + known;
  };
  LineFollower log(log_of(workspace, number.value_or(0)));
  const Stopwatch clock;
  for (auto seen = std::filesystem::file_time_type::min(); !workspace.try_lock();
       Process::await_any({}, kPollSeconds)) {
    show_new_lines(log);
    if (const auto written = last_write_time(workspace.history_file()); std::exchange(seen, written) != written)
      workspace.load();
    if (awaited() != history.rounds.end() && history.unsettled.empty()) {
      // A lone round lets go once it has written the page; a loop does not.
      workspace.try_lock(1);
      break;
    }
    if (interrupt_received() != 0 || clock.seconds() >= timeout.value_or(INFINITY)) {
      return without_verdict(
          "running",
          "the round is still running; scoria research wait gives its verdict, and scoria research stop ends it",
          /*is_failure=*/interrupt_received() != 0);
    }
  }
  if (awaited() != history.rounds.end()) return verdict_of(*awaited(), history.protocol);
  if (!history.interrupted.empty()) return interruption_of(history.interrupted.back());
  if (history.rounds.empty())
    refuse("no round has been run, and the baseline was interrupted; scoria research try measures it");
  return verdict_of(history.rounds.back(), history.protocol);
}

}  // namespace

Outcome try_edit(const CampaignOptions& options, const std::string& description, std::optional<double> timeout) {
  if (trimmed(description).empty()) refuse("-m is required: say in a line what the edit tries");
  if (const auto idea_file = environment_variable(kIdeaVariable)) {
    write_file(*idea_file, description, false);
    return left_to_the_loop();
  }
  Workspace workspace(Workspace::find(options.folder));
  workspace.lock();
  workspace.follow_branch();
  const Base base = workspace.base();
  if (files_in(workspace.root()) == base.files)
    refuse("there is nothing to try: {} is the best so far; edit it first", kRecipeFile);
  const Laboratory laboratory(workspace, options.slots, options.data);
  const Referee referee(laboratory,
                        rule_named(options.rule.empty() ? workspace.history().protocol.rule : options.rule));
  const Round round = workspace.begin_round(workspace.root(), base, description);
  run_detached(log_of(workspace, round.number), std::array{workspace.lock_descriptor()}, [&] {
    catch_interrupts();
    try {
      referee.prepare();
    } catch (const std::exception& error) {
      workspace.interrupt_round(round.number, error.what());
      throw;
    }
    referee.play(round);
  });
  if (const std::string advice = advice_on_plateau(workspace.history()); !advice.empty()) note("{}", advice);
  workspace.unlock();
  note("round {} has begun; if this command is cut off, scoria research wait gives the verdict", round.number);
  return await_verdict(workspace, round.number, timeout);
}

Outcome wait(const std::string& folder, std::optional<double> timeout) {
  if (environment_variable(kIdeaVariable)) return left_to_the_loop();
  Workspace workspace(Workspace::find(folder));
  return await_verdict(workspace, std::nullopt, timeout);
}

Outcome stop(const std::string& folder) {
  Workspace workspace(Workspace::find(folder));
  if (!workspace.try_lock()) {
    workspace.stop_request().make();
    if (!workspace.try_lock(scaled_timeout(kStopSeconds)))
      fail("{}: the work there has not stopped", workspace.root().string());
  }
  return status_of(workspace, false);
}

}  // namespace scoria::research
