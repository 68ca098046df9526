#pragma once

// The workspace's git repository, through the git program. The user's configuration, hooks and GIT_ variables are
// ignored, so it can reach no other repository. One thread at a time.

#include "fleet/process.h"
#include "tools/research/source.h"

namespace scoria::research {

class Repository {
 public:
  // `scratch` is a folder for its temporary files.
  Repository(Path root, Path scratch) : root_(std::move(root)), scratch_(std::move(scratch)) {}
  // If this process is killed, the lock then lasts until its git has ended too.
  void share_lock(int descriptor) { lock_ = {descriptor}; }

  // Gives the campaign's first commit. A branch that is there already keeps its own.
  std::string create(const std::string& branch, const std::map<std::string, std::string>& files) const;

  // Empty if no branch is checked out.
  std::string current_branch() const;
  // Empty if there is no such branch.
  std::string head_of(const std::string& branch) const;
  bool descends(const std::string& commit, const std::string& ancestor) const;
  // Of the worktree's last commit. Empty if that is still `base`.
  std::string new_subject(const Path& worktree, const std::string& base) const;
  std::string file_of(const std::string& commit, const std::string& name) const;
  Files files_of(const std::string& commit) const;
  // `kinds` is for git's --diff-filter.
  std::string diff(const std::string& from, const std::string& to, int context_lines = 3,
                   const char* kinds = "ADMT") const;

  // These make a commit that no branch has, and that git never collects.
  std::string commit(const std::string& parent, const Files& files, const std::string& message) const;
  // The same, but it removes no file.
  std::string overlay(const std::string& parent, const Files& files, const std::string& message) const;
  // The change from `base` to `commit`, made to `onto`. Empty if it does not apply.
  std::string replay(const std::string& base, const std::string& commit, const std::string& onto,
                     const std::string& message) const;

  // Makes it the current one, with the files as they are.
  void attach_to(const std::string& branch) const;
  // It touches no file. Gives false, and does nothing, if the branch would lose a commit.
  bool advance_branch(const std::string& branch, const std::string& commit) const;
  // Makes the worktree if it is not there. Files that it already has stay as they are.
  void point_worktree(const Path& folder, const std::string& commit) const;
  // Those that a killed git has left.
  void remove_stale_locks() const;

 private:
  using Arguments = std::vector<std::string>;
  enum class Index : uint8_t { users, scratch };

  ProcessResult try_git(const Arguments& arguments, Index index = Index::users, const Path& worktree = {}) const;
  // Its output, which must be a success.
  std::string git(const Arguments& arguments, Index index = Index::users, const Path& worktree = {}) const;
  std::string word_from(const Arguments& arguments, Index index = Index::users) const;
  void start_index(const std::string& commit) const;
  void add_to_index(const Files& files) const;
  std::string commit_index(const std::string& parent, const std::string& message) const;
  void preserve(const std::string& commit) const;

  Path root_, scratch_;
  std::vector<int> lock_;
};

// The names of the GIT_ variables that would send git to another repository.
std::vector<std::string> repository_variables();

}  // namespace scoria::research
