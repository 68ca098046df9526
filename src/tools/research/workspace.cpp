#include "tools/research/workspace.h"

#include <fmt/ranges.h>

#include <set>

#include "base/console.h"
#include "tasks/rows/checkpoints.h"
#include "tasks/text/run_folder.h"

namespace scoria::research {
namespace {

namespace fs = std::filesystem;

// A reader holds the lock only while it recovers.
constexpr double kLockSeconds = 3;

}  // namespace

Path Workspace::find(const Path& start) {
  std::error_code error;
  const Path given = fs::canonical(start.empty() ? "." : start, error);
  if (error) refuse("{}: {}", start.string(), error.message());
  for (Path folder = given;; folder = folder.parent_path()) {
    if (fs::exists(Workspace(folder).history_file(), error) && fs::is_directory(folder / ".git", error)) return folder;
    if (folder == folder.parent_path())
      refuse("{}: this is no research workspace; make one with scoria research init DIR", given.string());
  }
}

Workspace::Workspace(Path root) : root_(std::move(root)), repository_(root_, records() / "scratch") {}

bool Workspace::try_lock(double patience_seconds) {
  for (const Stopwatch clock; !lock_.emplace(records() / "lock", FileLock::Mode::try_once).held();) {
    lock_.reset();
    if (clock.seconds() >= patience_seconds) return false;
    Process::await_any({}, 0.02);
  }
  repository_.share_lock(lock_->descriptor());
  stop_request().withdraw();
  if (fs::exists(history_file())) recover();
  return true;
}

void Workspace::lock() {
  if (try_lock(kLockSeconds)) return;
  refuse(
      "{}: a round or a loop is still running here\nscoria research wait gives its verdict, and scoria research stop "
      "ends it.",
      root_.string());
}

void Workspace::unlock() {
  repository_.share_lock(-1);
  lock_.reset();
}

void Workspace::recover() {
  load();
  // The first commit's is the one that no edit can reach.
  history_.protocol = Protocol::from_text(repository_.file_of(history_.first, kProtocolFile));
  if (!history_.running.empty() || !history_.unsettled.empty()) repository_.remove_stale_locks();
  while (!history_.running.empty()) interrupt_round(history_.running[0].number, "its process was killed");
  history_.unsettled.empty() ? write_results() : settle();
}

void Workspace::write_keeping_earlier(const std::string& name, const std::string& text) const {
  if (fs::exists(root_ / name) && read_file(root_ / name) != text)
    fs::rename(root_ / name, records() / fmt::format("{}.{:.0f}", name, 1e3 * unix_time()));
  write_file(root_ / name, text);
}

std::string Workspace::foreign_head() const {
  std::string head = repository_.head_of(history_.branch);
  if (head == history_.tip || repository_.descends(history_.tip, head)) head.clear();
  return head;
}

void Workspace::adopt_commits() {
  const std::string head = foreign_head();
  if (!head.empty() && repository_.files_of(head) == repository_.files_of(history_.tip)) history_.tip = head;
}

void Workspace::follow_branch() {
  const auto guard = hold();
  if (repository_.current_branch() != history_.branch)
    refuse("{0}: the campaign's branch is not checked out; run git switch {1}", root_.string(), history_.branch);
  adopt_commits();
}

Base Workspace::base() const {
  const auto guard = hold();
  return {history_.rounds.empty() ? 0 : history_.best().number, history_.tip, repository_.files_of(history_.tip)};
}

Round Workspace::begin_round(const Path& folder, const Base& base, const std::string& description) {
  const auto guard = hold();
  Round round{.number = history_.next_round++,
              .base_round = base.round,
              .description = description,
              .base = base.commit,
              .is_in_workspace = folder == root_,
              .started = unix_time()};
  round.commit = repository_.commit(base.commit, files_in(folder), description);
  make_directories(round_folder(round.number));
  history_.running.push_back(round);
  history_.interrupted.clear();
  history_.hidden = {};
  save();
  return round;
}

Path Workspace::freeze(const Round& round) const {
  const auto guard = hold();
  const Path folder = round_folder(round.number);
  Path source = folder / "source";
  make_directories(source);
  set_files(source, repository_.files_of(round.commit));
  // Once judged, the round may have been committed anew on top of the user's commits.
  if (round.base.empty() || !round.status.empty()) return source;
  // New headers stay in the workspace whatever the verdict, and git apply would refuse to make them again.
  const bool is_split = round.is_in_workspace;
  write_file(folder / "change.diff", repository_.diff(round.base, round.commit, 3, is_split ? "DMT" : "ADMT"), false);
  if (const std::string added = is_split ? repository_.diff(round.base, round.commit, 3, "A") : ""; !added.empty())
    write_file(folder / "new-headers.diff", added, false);
  return source;
}

void Workspace::finish_round(Round round) {
  const auto guard = hold();
  history_.unsettled = round.is_in_workspace ? round.commit : history_.tip;
  if (round.status == kKeep && !round.base.empty()) {
    const std::string head = foreign_head(), parent = head.empty() ? history_.tip : head;
    // The user has committed meanwhile.
    if (round.base != parent) {
      round.base = parent;
      round.commit = repository_.commit(parent, repository_.files_of(round.commit), round.description);
    }
    history_.tip = round.commit;
  }
  std::erase_if(history_.running, [&](const Round& other) { return other.number == round.number; });
  history_.rounds.push_back(std::move(round));
  save();
  settle();
}

void Workspace::interrupt_round(int64_t number, const std::string& reason) {
  const auto guard = hold();
  const auto round = std::ranges::find(history_.running, number, &Round::number);
  if (round == history_.running.end()) return;
  history_.interrupted.emplace_back(*round).reason = reason;
  history_.running.erase(round);
  // This first, since a full disk may be what ended the round.
  remove_unused_checkpoints();
  save();
}

std::string Workspace::put_aside(const Path& folder, const Base& base, const std::string& message) {
  const auto guard = hold();
  const Files files = files_in(folder);
  if (files == base.files) return "";
  std::string commit = repository_.commit(base.commit, files, message);
  if (folder == root_) {
    history_.unsettled = commit;
    save();
    settle();
  } else {
    set_files(folder, base.files);
  }
  return commit;
}

void Workspace::settle() {
  const auto guard = hold();
  while (!repository_.advance_branch(history_.branch, history_.tip)) {
    // Others' commits stay on the branch. If they changed the recipe, one more brings the best back.
    const std::string head = repository_.head_of(history_.branch);
    const Files best = repository_.files_of(history_.tip);
    history_.tip =
        repository_.files_of(head) == best ? head : repository_.overlay(head, best, "Return to the best recipe");
    save();
  }
  if (!history_.unsettled.empty() && repository_.current_branch() == history_.branch) {
    const std::vector<std::string> left =
        revert_files(root_, repository_.files_of(history_.unsettled), repository_.files_of(history_.tip));
    if (!left.empty() && !history_.rounds.empty()) {
      history_.rounds.back().details += fmt::format(
          "{} changed during the round, and was left as it is; git diff shows how it differs from the best\n",
          fmt::join(left, ", "));
    }
  }
  write_results();
  remove_unused_checkpoints();
  history_.unsettled.clear();
  save();
}

void Workspace::write_results() const {
  const Path file = root_ / "results.tsv";
  const std::string rows = history_.results_tsv(), present = fs::is_regular_file(file) ? read_file(file) : "";
  if (present == rows) return;
  if (!rows.starts_with(present)) {
    const Path copy = records() / fmt::format("results-{:.0f}.tsv", 1e3 * unix_time());
    write_file(copy, present);
    warn("results.tsv is written from the history; the edited one is now {}", copy.string());
  }
  write_file(file, rows);
}

std::vector<Path> checkpoints_in(const Path& run) {
  std::vector<Path> found;
  std::error_code error;
  for (const Path& entry : fs::directory_iterator(run, error)) {
    // A killed run may leave half a checkpoint under a longer name.
    if (entry.string().starts_with(text::checkpoint_file(run).string()) || rows::is_checkpoint_name(entry.filename()))
      found.push_back(entry);
  }
  return found;
}

void Workspace::remove_unused_checkpoints() const {
  if (history_.rounds.empty()) return;
  std::set<Path> kept;
  for (const Run& run : history_.runs) {
    if (run.program == history_.baseline().recipe.program || run.program == history_.best().recipe.program)
      kept.insert(records() / run.folder);
  }
  for (const Round& round : history_.running) kept.insert(round_folder(round.number));
  std::error_code error;
  for (const auto& round : fs::directory_iterator(records() / "rounds", error)) {
    if (kept.contains(round)) continue;
    for (const auto& run : fs::directory_iterator(round, error)) {
      if (kept.contains(run)) continue;
      for (const Path& checkpoint : checkpoints_in(run)) fs::remove_all(checkpoint, error);
    }
  }
}

}  // namespace scoria::research
