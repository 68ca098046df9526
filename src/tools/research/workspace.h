#pragma once

// A campaign's folder. Each change goes into the history first, and the branch, the files and results.tsv are then made
// to agree with it, so the next command can finish whatever a killed one began.

#include <mutex>

#include "tools/research/history.h"
#include "tools/research/repository.h"
#include "tools/research/stop_request.h"

namespace scoria::research {

constexpr const char* kRecordsFolder = ".research";

// Those of a run, whole or not.
std::vector<Path> checkpoints_in(const Path& run);

// What an edit starts from.
struct Base {
  int64_t round;
  std::string commit;
  Files files;
};

class Workspace {
 public:
  // The one at or above `start`, which may be empty for the current folder. Refuses if there is none.
  static Path find(const Path& start);
  explicit Workspace(Path root);

  const Path& root() const { return root_; }
  Path records() const { return root_ / kRecordsFolder; }
  Path history_file() const { return records() / "history.json"; }
  Path round_folder(int64_t number) const { return records() / "rounds" / std::to_string(number); }
  const Repository& repository() const { return repository_; }
  StopRequest stop_request() const { return StopRequest(records() / "stop"); }

  // One process at a time works here; others only read. Taking the lock reads the history, and recovers.
  bool try_lock(double patience_seconds = 0);
  // Refuses if it stays busy.
  void lock();
  void unlock();
  int lock_descriptor() const { return lock_->descriptor(); }

  // Threads hold this while they use the history or the repository.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> hold() const { return std::unique_lock(mutex_); }
  History& history() { return history_; }
  const History& history() const { return history_; }
  void load() { history_ = History::load(history_file()); }
  void save() const { write_file(history_file(), history_.stored()); }
  // A file of that name with other text moves into the records.
  void write_keeping_earlier(const std::string& name, const std::string& text) const;

  // Refuses if another branch is checked out. Takes in commits that leave the experiment's files as they are.
  void follow_branch();
  Base base() const;
  // Commits the folder's files, and enters the round as running. The folder is the workspace or one of its worktrees.
  Round begin_round(const Path& folder, const Base& base, const std::string& description);
  // Writes the round's diff, and gives a folder with its files that later edits cannot reach.
  Path freeze(const Round& round) const;
  // Enters the verdict, and keeps or reverts.
  void finish_round(Round round);
  // Leaves its edit where it is.
  void interrupt_round(int64_t number, const std::string& reason);
  // Commits the folder's edit to no branch, and then reverts it. Gives the commit, or nothing if there is no edit.
  std::string put_aside(const Path& folder, const Base& base, const std::string& message);
  void settle();

 private:
  void recover();
  // The branch's head, if it has commits that the tip lacks. Otherwise empty.
  std::string foreign_head() const;
  void adopt_commits();
  void write_results() const;
  void remove_unused_checkpoints() const;

  Path root_;
  Repository repository_;
  History history_;
  std::optional<FileLock> lock_;
  mutable std::recursive_mutex mutex_;
};

}  // namespace scoria::research
