#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/console.h"
#include "base/environment.h"
#include "base/text.h"
#include "report/escape.h"
#include "report/secrets.h"
#include "tools/research/inspection.h"
#include "tools/research/instructions.h"
#include "tools/research/proposer.h"

namespace scoria::research {
namespace {

namespace fs = std::filesystem;

constexpr int kMostFailures = 6, kMostRepairs = 2;
constexpr double kFirstPause = 1, kFirstPauseAtLimit = 4, kLongestPause = 600;
// Longer than any provider's window for a quota of hours.
constexpr double kLongestOutage = 12 * 3600;
constexpr double kGraceSeconds = 5;
constexpr size_t kLongestIdea = 300;
// The shell's statuses for a command that it cannot run, and cannot find. Those of signals lie above.
constexpr int kCannotRun = 126, kNotFound = 127;
constexpr int kBadUsage = 2;

// The agent runs in another folder than the one where its command was typed.
std::string with_full_path(const std::string& command) {
  const std::string first = command.substr(0, command.find(' '));
  std::error_code error;
  if (first.find('/') == std::string::npos || !fs::is_regular_file(first, error)) return command;
  return shell_word(fs::absolute(first).string()) + command.substr(first.size());
}

class Agent final : public Proposer {
 public:
  Agent(Workspace& workspace, AgentOptions options) : workspace_(workspace), options_(std::move(options)) {
    options_.command = with_full_path(options_.command);
  }

  std::optional<std::string> propose(const Path& folder, const Base& base) override {
    const Stopwatch outage;
    for (int calls = 0, failures = 0; !options_.is_over(); ++calls) {
      const Path records = new_call_folder();
      const ProcessResult result = call(folder, records);
      std::string idea = idea_of(result, folder, base, records);
      return_to_branch(folder);
      if (result.succeeded() && files_in(folder) != base.files) {
        has_worked_ = true;
        let_it_mend(folder, base, idea);
        return idea;
      }
      const std::string said =
          one_line(last_line(result.errors.empty() || result.succeeded() ? result.output : result.errors));
      std::string fault = fmt::format("the agent {}{}", result.succeeded() ? "made no edit" : result.ending(),
                                      said.empty() ? "" : ": " + said);
      if (const std::string commit = workspace_.put_aside(folder, base, "an agent's unfinished edit"); !commit.empty())
        fault += fmt::format("; its unfinished edit is commit {}", commit.substr(0, 7));
      const bool will_pass = may_pass(result, options_.is_open_ended);
      failures += will_pass || (options_.is_open_ended && has_worked_) ? 0 : 1;
      const bool cannot_start = !has_worked_ && (result.exit_code == kNotFound || result.exit_code == kCannotRun);
      const std::string ending = fmt::format("{}\nThe loop ends after {}; what it printed is in {}", fault,
                                             count_of(calls + 1, "failed call"), records.string());
      if (cannot_start || failures == kMostFailures || outage.seconds() > kLongestOutage) fail("{}", ending);
      const double seconds = std::min((will_pass ? kFirstPauseAtLimit : kFirstPause) * std::exp2(calls), kLongestPause);
      warn("{}; it is called again in {}", fault, format_duration(seconds));
      for (const Stopwatch clock; clock.seconds() < seconds && !options_.is_over();)
        workspace_.stop_request().pause(0.25);
      // Hours in which the agent never answered are no success.
      if (options_.is_over() && !has_worked_ && calls + 1 >= kMostFailures) fail("{}", ending);
    }
    return std::nullopt;
  }

 private:
  Path new_call_folder() {
    const auto guard = workspace_.hold();
    make_directories(workspace_.records() / "agent");
    for (;;) {
      Path folder = workspace_.records() / "agent" / std::to_string(++last_call_);
      if (fs::create_directory(folder)) return folder;
    }
  }

  // A slip that takes the agent a moment should not cost its idea. What is still broken then is the round's verdict.
  void let_it_mend(const Path& folder, const Base& base, const std::string& idea) {
    for (int calls = 0; calls < kMostRepairs && !options_.is_over(); ++calls) {
      const std::string errors = errors_in(folder);
      if (errors.empty()) return;
      const Files broken = files_in(folder);
      note("the edit does not build, so the agent gets its errors: {}", one_line(errors.substr(0, errors.find('\n'))));
      const std::string request = fmt::format(
          "\n# Mend your edit first\n\nYou have made this round's edit, which is in `train.cpp`: {}\nIt does not "
          "build. Keep the idea, and mend these errors:\n\n{}",
          one_line(idea), markdown_block(errors));
      const ProcessResult result = call(folder, new_call_folder(), request);
      return_to_branch(folder);
      if (!result.succeeded() || files_in(folder) == base.files) set_files(folder, broken);
      if (files_in(folder) == broken) return;
    }
  }

  std::string errors_in(const Path& folder) const {
    try {
      inspect(folder, workspace_.history().protocol);
    } catch (const Crash& crash) {
      if (crash.kind == "compile-error" || crash.kind == "error")
        return fmt::format("{}\n{}", crash.what(), crash.details);
    }
    return "";
  }

  // A worktree has a link to the notes, unless there were none yet or the agent has replaced it. `earlier` is what they
  // were as the call began. If another lane has written since, both are kept.
  void bring_notes_back(const Path& folder, const std::string& earlier) const {
    const auto guard = workspace_.hold();
    const Path own = folder / kNotesFile, shared = workspace_.root() / kNotesFile;
    if (!fs::is_regular_file(fs::symlink_status(own))) return;
    const std::string now = read_tail(shared, UINT32_MAX), written = read_file(own);
    write_file(shared,
               now == earlier ? written : now + written.substr(written.starts_with(earlier) ? earlier.size() : 0));
    fs::remove(own);
  }

  // Agents that know autoresearch make a branch of their own.
  void return_to_branch(const Path& folder) const {
    const auto guard = workspace_.hold();
    if (folder == workspace_.root()) workspace_.repository().attach_to(workspace_.history().branch);
  }

  ProcessResult call(const Path& folder, const Path& records, const std::string& repair = "") const {
    write_file(records / "prompt.md", prompt_for_round(workspace_) + repair, false);
    const std::string notes = read_tail(workspace_.root() / kNotesFile, UINT32_MAX);
    // The shell sends the streams to files, where they can be read while it works.
    const std::string streams =
        fmt::format("exec <{} >{} 2>{}\n", shell_word((records / "prompt.md").string()),
                    shell_word((records / "output").string()), shell_word((records / "errors").string()));
    Process process({.arguments = {"/bin/sh", "-c", streams + options_.command},
                     .environment = {{"SCORIA_PROMPT_FILE", records / "prompt.md"},
                                     {kIdeaVariable, records / "idea"},
                                     {"SCORIA_REPAIR", repair.empty() ? "" : "1"},
                                     {"SCORIA_WORKSPACE", workspace_.root()},
                                     {"PWD", folder}},
                     .directory = folder,
                     .unset = repository_variables(),
                     .grace_seconds = kGraceSeconds},
                    options_.timeout);
    ProcessResult result = workspace_.stop_request().wait_for(process);
    for (const char* name : {"output", "errors", "idea"}) Secrets::credentials().mask_file(records / name);
    if (folder != workspace_.root()) bring_notes_back(folder, notes);
    result.output = read_tail(records / "output", 1 << 16);
    result.errors += read_tail(records / "errors", 1 << 16);
    return result;
  }

  std::string idea_of(const ProcessResult& result, const Path& folder, const Base& base, const Path& records) const {
    const auto guard = workspace_.hold();
    for (const std::string& words :
         {read_tail(records / "idea", 1 << 16), workspace_.repository().new_subject(folder, base.commit),
          last_line(printable(result.output))}) {
      if (!trimmed(words).empty()) return printable(trimmed(words).substr(0, kLongestIdea));
    }
    return "an edit that the agent did not describe";
  }

  Workspace& workspace_;
  AgentOptions options_;
  std::atomic<bool> has_worked_ = false;
  int64_t last_call_ = 0;
};

}  // namespace

// Agents word their limits and outages as they like, and reword them. So any call that gives up with a message may have
// met one, which waiting cures. A crash, a hang, silence and a usage error are something else.
bool may_pass(const ProcessResult& result, bool is_open_ended) {
  if (result.timed_out || trimmed(result.output + result.errors).empty()) return false;
  // In a pipeline the agent's own status is lost. With rounds to reach, it may also have run out of ideas.
  if (result.exit_code == 0) return is_open_ended;
  return result.exit_code > 0 && result.exit_code < kCannotRun && result.exit_code != kBadUsage;
}

std::unique_ptr<Proposer> make_agent(Workspace& workspace, AgentOptions options) {
  return std::make_unique<Agent>(workspace, std::move(options));
}

}  // namespace scoria::research
