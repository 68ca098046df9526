#include "tools/research/repository.h"

#include <unistd.h>

#include <cstring>

#include "base/environment.h"
#include "base/text.h"
#include "report/escape.h"

namespace scoria::research {
namespace {

namespace fs = std::filesystem;

constexpr double kGitSeconds = 120;
// An editor's or an agent's git holds its locks for moments.
constexpr double kGitLockSeconds = 2;

std::string ref_of(const std::string& branch) { return "refs/heads/" + branch; }

}  // namespace

std::vector<std::string> repository_variables() {
  return {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE"};
}

ProcessResult Repository::try_git(const Arguments& arguments, Index index, const Path& worktree) const {
  const Path folder = worktree.empty() ? root_ : worktree;
  Command command{.arguments = {"git", "-c", "core.hooksPath=/dev/null", "-c", "gc.auto=0", "-c",
                                "core.quotePath=false", "-c", "core.fsync=committed"},
                  .environment = {{"GIT_DIR", folder / ".git"},
                                  {"GIT_WORK_TREE", folder},
                                  {"GIT_CONFIG_NOSYSTEM", "1"},
                                  {"HOME", "/nonexistent"},
                                  {"LC_ALL", "C"},
                                  {"GIT_AUTHOR_NAME", "Scoria"},
                                  {"GIT_AUTHOR_EMAIL", "scoria@localhost"},
                                  {"GIT_COMMITTER_NAME", "Scoria"},
                                  {"GIT_COMMITTER_EMAIL", "scoria@localhost"}},
                  .directory = folder,
                  .unset = {"XDG_CONFIG_HOME"},
                  // On SIGTERM git removes its locks.
                  .grace_seconds = 1,
                  .held = lock_};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (name.starts_with("GIT_") && name != "GIT_EXEC_PATH") command.unset.push_back(name);
  }
  if (index == Index::scratch) command.environment["GIT_INDEX_FILE"] = scratch_ / "index";
  command.arguments.insert(command.arguments.end(), arguments.begin(), arguments.end());
  if (!find_program("git")) refuse("research needs the git program, which is not on the PATH; install it");
  for (const Stopwatch clock;; Process::await_any({}, 0.1)) {
    ProcessResult result = run_process(command, kGitSeconds);
    if (result.errors.find(".lock': File exists") == std::string::npos || clock.seconds() > kGitLockSeconds)
      return result;
  }
}

std::string Repository::git(const Arguments& arguments, Index index, const Path& worktree) const {
  ProcessResult result = try_git(arguments, index, worktree);
  if (!result.succeeded()) {
    fail("{}: git {} {}: {}", root_.string(), arguments[0], result.ending(),
         one_line(result.errors.substr(0, result.errors.find('\n'))));
  }
  return std::move(result.output);
}

std::string Repository::word_from(const Arguments& arguments, Index index) const {
  return std::string(trimmed(git(arguments, index)));
}

std::string Repository::create(const std::string& branch, const std::map<std::string, std::string>& files) const {
  remove_stale_locks();
  git({"init", "--quiet", "--template="});
  // It was given as a variable, and would tie the repository to this path.
  try_git({"config", "--unset", "core.worktree"});
  attach_to(branch);
  std::string first = commit(head_of(branch), files, "baseline");
  advance_branch(branch, first);
  git({"read-tree", first});
  return first;
}

std::string Repository::current_branch() const {
  const std::string ref(trimmed(try_git({"symbolic-ref", "--quiet", "HEAD"}).output));
  return ref.starts_with(ref_of("")) ? ref.substr(ref_of("").size()) : "";
}

std::string Repository::head_of(const std::string& branch) const {
  return std::string(trimmed(try_git({"rev-parse", "--quiet", "--verify", ref_of(branch)}).output));
}

bool Repository::descends(const std::string& commit, const std::string& ancestor) const {
  return try_git({"merge-base", "--is-ancestor", ancestor, commit}).succeeded();
}

std::string Repository::new_subject(const Path& worktree, const std::string& base) const {
  return std::string(
      trimmed(try_git({"log", "-1", "--format=%s", base + "..HEAD", "--"}, Index::users, worktree).output));
}

std::string Repository::file_of(const std::string& commit, const std::string& name) const {
  return git({"cat-file", "blob", commit + ":" + name});
}

Files Repository::files_of(const std::string& commit) const {
  Files files;
  // Each entry is "MODE TYPE OBJECT\tNAME".
  for (const std::string& entry : split(git({"ls-tree", "-z", commit}), '\0')) {
    const size_t tab = entry.find('\t');
    if (tab == std::string::npos || !is_experiment_file(entry.substr(tab + 1))) continue;
    if (split(entry, ' ')[1] == "blob") files[entry.substr(tab + 1)] = file_of(commit, entry.substr(tab + 1));
  }
  return without_unused_headers(std::move(files));
}

std::string Repository::diff(const std::string& from, const std::string& to, int context_lines,
                             const char* kinds) const {
  return git({"diff-tree", "--patch", "--binary", fmt::format("--unified={}", context_lines),
              fmt::format("--diff-filter={}", kinds), from, to});
}

void Repository::start_index(const std::string& commit) const {
  fs::remove_all(scratch_);
  make_directories(scratch_);
  git({"read-tree", commit.empty() ? "--empty" : commit}, Index::scratch);
}

std::string Repository::commit_index(const std::string& parent, const std::string& message) const {
  write_file(scratch_ / "message", fmt::format("{}\n", trimmed(printable(message))), false);
  Arguments arguments{"commit-tree", "-F", scratch_ / "message", word_from({"write-tree"}, Index::scratch)};
  if (!parent.empty()) arguments.insert(arguments.end(), {"-p", parent});
  std::string made = word_from(arguments);
  preserve(made);
  return made;
}

std::string Repository::commit(const std::string& parent, const Files& files, const std::string& message) const {
  start_index(parent);
  for (const auto& [name, text] : parent.empty() ? Files() : files_of(parent)) {
    if (!files.contains(name)) git({"update-index", "--force-remove", "--", name}, Index::scratch);
  }
  add_to_index(files);
  return commit_index(parent, message);
}

std::string Repository::overlay(const std::string& parent, const Files& files, const std::string& message) const {
  start_index(parent);
  add_to_index(files);
  return commit_index(parent, message);
}

void Repository::add_to_index(const Files& files) const {
  Arguments update{"update-index", "--add"};
  for (const auto& [name, text] : files) {
    write_file(scratch_ / "blob", text, false);
    const std::string blob = word_from({"hash-object", "-w", "--no-filters", scratch_ / "blob"});
    update.insert(update.end(), {"--cacheinfo", fmt::format("100644,{},{}", blob, name)});
  }
  git(update, Index::scratch);
}

std::string Repository::replay(const std::string& base, const std::string& commit, const std::string& onto,
                               const std::string& message) const {
  // Hyperparameters stand on neighbouring lines, where any context, and any merge, would conflict.
  for (const int context_lines : {3, 1, 0}) {
    start_index(onto);
    write_file(scratch_ / "patch", diff(base, commit, context_lines), false);
    Arguments arguments{"apply", "--cached", scratch_ / "patch"};
    if (context_lines == 0) arguments.insert(arguments.begin() + 1, "--unidiff-zero");
    if (try_git(arguments, Index::scratch).succeeded()) return commit_index(onto, message);
  }
  return "";
}

void Repository::preserve(const std::string& commit) const { git({"update-ref", "refs/research/" + commit, commit}); }

void Repository::attach_to(const std::string& branch) const { git({"symbolic-ref", "HEAD", ref_of(branch)}); }

bool Repository::advance_branch(const std::string& branch, const std::string& commit) const {
  if (const std::string head = head_of(branch); head != commit) {
    if (!head.empty() && !descends(commit, head)) return false;
    // With the old value, git itself refuses if someone has committed since.
    git({"update-ref", "-m", "scoria research", ref_of(branch), commit, head});
  }
  if (current_branch() == branch)
    git({"reset", "--quiet", commit, "--", kRecipeFile, kProtocolFile, ":(glob)*.h", ":(glob)*.hpp"});
  return true;
}

void Repository::point_worktree(const Path& folder, const std::string& commit) const {
  // The link is absolute, so after the workspace was moved or copied it leads to another repository.
  const std::string link = fmt::format("gitdir: {}/", (root_ / ".git/worktrees").string());
  const bool is_ours = read_tail(folder / ".git", 1 << 13).starts_with(link);
  if (is_ours && try_git({"reset", "--quiet", commit, "--"}, Index::users, folder).succeeded()) return;
  if (fs::exists(folder)) fs::rename(folder, fmt::format("{}.{:.0f}", folder.string(), 1e3 * unix_time()));
  git({"worktree", "add", "--force", "--force", "--detach", folder, commit});
}

void Repository::remove_stale_locks() const {
  std::vector<Path> locks;
  std::error_code error;
  for (const auto& entry : fs::recursive_directory_iterator(root_ / ".git", error)) {
    if (entry.path().extension() == ".lock") locks.push_back(entry);
  }
  const Stopwatch clock;
  for (const Path& lock : locks) {
    while (fs::exists(lock, error) && clock.seconds() < kGitLockSeconds) Process::await_any({}, 0.05);
    fs::remove(lock, error);
  }
}

}  // namespace scoria::research
