#include "tools/jobs/sources.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "base/environment.h"
#include "base/text.h"
#include "fleet/leases.h"
#include "fleet/process.h"
#include "fleet/system_files.h"
#include "tools/jobs/journal.h"

namespace scoria::jobs {
namespace {

namespace fs = std::filesystem;

// About a second's work at each start.
constexpr size_t kMostSourceFiles = 500000;

Path resolved_path(const Path& path) {
  std::error_code error;
  return fs::weakly_canonical(path, error);
}

class SourceFinder {
 public:
  void add_folder(const Path& given, bool is_inner_repository = false) {
    const Path folder = resolved_path(given);
    if (is_inner_repository ? covered_.contains(folder) : is_under_covered(folder)) return;
    // The status is 1 only inside a repository that does not ignore the folder.
    const bool is_in_git = git_ && ask_git(folder, {"check-ignore", "--quiet", "."}).exit_code == 1;
    is_in_git ? add_repository(path_in(ask_git(folder, {"rev-parse", "--show-toplevel"}))) : walk(folder);
    covered_.insert(folder);
  }

  void add_file(const Path& file) {
    struct stat status{};
    if (::stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
    // Unlike the time of modification, this one cannot be set back, as cp -p and tar do.
    stamps[file] = fmt::format("{} {}.{}", status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }

  // A batch system or a redirection writes such files beside the code, while the run goes on.
  void add_unless_log(const Path& file) {
    if (file.extension() != ".log" && file.extension() != ".out" && file.extension() != ".err") add_file(file);
  }

  std::map<std::string, std::string> stamps;
  bool is_whole = true;

 private:
  static Path path_in(const ProcessResult& result) { return result.output.substr(0, result.output.rfind('\n')); }

  bool is_under_covered(Path folder) const {
    while (!covered_.contains(folder) && folder != folder.parent_path()) folder = folder.parent_path();
    return covered_.contains(folder);
  }

  ProcessResult ask_git(const Path& folder, std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), {git_.value(), "-C", folder});
    return run_process({arguments}, 600);
  }

  // What Scoria and CTest keep for themselves.
  bool holds_records(const Path& folder) const {
    return folder == home_ || folder == locks_ || folder.filename() == ".git" || is_there(folder / kJournalFile) ||
           (folder.filename() == "Testing" && is_there(folder.parent_path() / "CTestTestfile.cmake"));
  }

  bool lies_among_records(const Path& top, const Path& file) {
    for (Path folder = file.parent_path(); folder != top && folder != folder.parent_path();
         folder = folder.parent_path()) {
      const auto [known, is_new] = record_folders_.try_emplace(folder);
      if (is_new) known->second = holds_records(folder);
      if (known->second) return true;
    }
    return false;
  }

  void add_repository(const Path& top) {
    if (!covered_.insert(top).second) return;
    for (const bool is_tracked : {true, false}) {
      const ProcessResult listing =
          ask_git(top, {"ls-files", "-z", is_tracked ? "--cached" : "--others", "--exclude-standard"});
      is_whole &= listing.succeeded();
      for (const std::string& name : split(listing.output, '\0')) {
        const Path file = top / name;
        if (name.empty() || (!is_tracked && lies_among_records(top, file))) continue;
        is_tracked ? add_file(file) : add_unless_log(file);
        if (!stamps.contains(file) && is_there(file / ".git")) add_folder(file, /*is_inner_repository=*/true);
      }
    }
  }

  void walk(const Path& folder) {
    std::error_code error, ignored;
    for (fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, error), end;
         !error && is_whole && entry != end; entry.increment(error)) {
      is_whole = ++entries_ <= kMostSourceFiles;
      if (!entry->is_directory(ignored)) {
        add_unless_log(*entry);
      } else if (holds_records(*entry)) {
        entry.disable_recursion_pending();
      }
    }
    is_whole &= !error || !is_there(folder);
  }

  std::optional<Path> git_ = find_program("git");
  Path home_ = resolved_path(scoria_home()), locks_ = resolved_path(lock_directory());
  std::set<Path> covered_;
  std::map<Path, bool> record_folders_;
  size_t entries_ = 0;
};

}  // namespace

Sources::Sources(const JobList& list, const std::vector<int>& members) {
  SourceFinder finder;
  for (const Path& folder : list.code_folders) finder.add_folder(folder);
  std::set<Path> folders, named;
  const Path here = fs::current_path();
  for (const int member : members) {
    const Job& job = list.jobs[member];
    const Path& folder = *folders.insert(job.directory.empty() ? here : job.directory).first;
    for (std::string argument : job.arguments) {
      if (argument.find('/') == std::string::npos) continue;
      named.insert(folder / argument);
      std::ranges::replace_if(
          argument,
          [](char letter) { return std::string_view("\t\n;&|()<>='\"").find(letter) != std::string_view::npos; }, ' ');
      for (const std::string& word : split(argument, ' ')) {
        if (word.find('/') != std::string::npos) named.insert(folder / word);
      }
    }
  }
  for (const Path& folder : folders) finder.add_folder(folder);
  for (const Path& file : named) finder.add_unless_log(file.lexically_normal());
  is_whole_ = finder.is_whole;
  if (is_whole_) stamps_ = std::move(finder.stamps);
}

std::string Sources::stored() const {
  std::string text = is_whole_ ? "sources" : "";
  for (const auto& [file, stamp] : stamps_) text.append(1, '\0').append(file).append(1, '\0').append(stamp);
  return text;
}

std::string Sources::change_since(const std::string& earlier) const {
  const std::vector<std::string> fields = split(earlier, '\0');
  if (!is_whole_) return "the jobs' folders could not be searched whole for changes";
  if (fields.empty()) return "its code was not recorded";
  std::set<std::string_view> known;
  std::set<Path> suffixes;
  for (size_t i = 1; i + 1 < fields.size(); i += 2) {
    const auto now = stamps_.find(fields[i]);
    if (now == stamps_.end() || now->second != fields[i + 1]) return fields[i] + " has changed";
    known.insert(fields[i]);
    suffixes.insert(Path(fields[i]).extension());
  }
  // Jobs make files too, so a new one counts as code only if the code has others of its type.
  for (const auto& [file, stamp] : stamps_) {
    if (!known.contains(file) && Path(file).has_extension() && suffixes.contains(Path(file).extension()))
      return file + " is new";
  }
  return "";
}

}  // namespace scoria::jobs
