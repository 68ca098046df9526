#include <atomic>
#include <cmath>

#include "base/console.h"
#include "base/interrupts.h"
#include "base/text.h"
#include "report/escape.h"
#include "tools/research/commands.h"
#include "tools/research/page.h"
#include "tools/research/proposer.h"
#include "tools/research/referee.h"
#include "tools/research/summary.h"

namespace scoria::research {
namespace {

namespace fs = std::filesystem;

constexpr double kAgentSeconds = 20 * 60;

class Loop {
 public:
  Loop(const LoopOptions& options, Workspace& workspace)
      : options_(options),
        workspace_(workspace),
        laboratory_(workspace, options.slots, options.data),
        referee_(laboratory_, rule_named(options.rule.empty() ? workspace.history().protocol.rule : options.rule)),
        rounds_left_(options.rounds.value_or(INT64_MAX)) {}

  void run() {
    // An earlier loop's hidden score must not reach the agent.
    workspace_.history().hidden = {};
    workspace_.save();
    write_page(workspace_);
    referee_.prepare();
    try_waiting_edit();
    proposer_ = options_.agent.empty()
                    ? make_search(workspace_, laboratory_.devices())
                    : make_agent(workspace_, {options_.agent, options_.agent_timeout.value_or(kAgentSeconds),
                                              !options_.rounds, [this] { return is_over(); }});
    in_parallel(laboratory_.devices().lanes(), [this](int lane) {
      try {
        while (!is_over() && rounds_left_-- > 0 && play_round(lane)) {
        }
      } catch (...) {
        has_failed_ = true;
        throw;
      }
    });
    referee_.score_hidden();
  }

 private:
  bool is_over() const { return has_failed_ || clock_.seconds() >= 3600 * options_.hours.value_or(INFINITY); }

  void play(const Round& round) const {
    note("round {}: trying {}", round.number, one_line(round.description));
    print_message(verdict_text(referee_.play(round), workspace_.history().protocol));
  }

  // The user's, or that of a round or an agent that was interrupted.
  void try_waiting_edit() {
    const Base base = workspace_.base();
    const Files files = files_in(workspace_.root());
    if (files == base.files) return;
    std::string description = "the edit that was waiting in the workspace";
    for (const Round& round : workspace_.history().interrupted) {
      if (workspace_.repository().files_of(round.commit) == files) description = round.description;
    }
    --rounds_left_;
    play(workspace_.begin_round(workspace_.root(), base, description));
  }

  bool play_round(int lane) {
    workspace_.stop_request().check();
    auto guard = workspace_.hold();
    workspace_.follow_branch();
    const Base base = workspace_.base();
    // A lone agent works where it was set up to, among its notes.
    const bool is_in_workspace = !options_.agent.empty() && laboratory_.devices().lanes() == 1;
    const Path folder = is_in_workspace ? workspace_.root() : worktree_at(base, lane);
    guard.unlock();
    const std::optional<std::string> idea = proposer_->propose(folder, base);
    if (!idea) return false;
    const Round round = workspace_.begin_round(folder, base, *idea);
    // It is committed now. Whatever is found here later was never tried.
    if (!is_in_workspace) set_files(folder, {});
    play(round);
    return true;
  }

  // It has links to the workspace's other files, such as program.md and an agent's notes.
  Path worktree_at(const Base& base, int lane) {
    Path folder = workspace_.records() / "worktrees" / std::to_string(lane);
    workspace_.repository().point_worktree(folder, base.commit);
    if (!files_in(folder).empty()) workspace_.put_aside(folder, base, "an unfinished edit");
    set_files(folder, base.files);
    for (const auto& entry : fs::directory_iterator(workspace_.root())) {
      const Path name = entry.path().filename();
      if (!is_experiment_file(name.string()) && !fs::exists(fs::symlink_status(folder / name)))
        fs::create_symlink("../../.." / name, folder / name);
    }
    return folder;
  }

  const LoopOptions& options_;
  Workspace& workspace_;
  Laboratory laboratory_;
  Referee referee_;
  std::unique_ptr<Proposer> proposer_;
  Stopwatch clock_;
  std::atomic<int64_t> rounds_left_;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace

Outcome loop(const LoopOptions& options) {
  check_range("--rounds", options.rounds, 1, INT32_MAX);
  if (options.hours && !(*options.hours > 0)) refuse("--hours must be a positive number");
  Workspace workspace(Workspace::find(options.folder));
  workspace.lock();
  workspace.follow_branch();
  catch_interrupts();
  std::string error;
  try {
    Loop(options, workspace).run();
  } catch (const Stopped&) {
    error = "the loop was stopped; run it again to go on, or score the best with scoria research report --final";
  }
  Outcome outcome = status_of(workspace, false);
  outcome.error = error;
  return outcome;
}

}  // namespace scoria::research
