#include "tools/jobs/journal.h"

#include <array>
#include <random>

#include "base/console.h"
#include "base/error.h"
#include "base/formats.h"
#include "base/host.h"
#include "base/outputs.h"
#include "base/text.h"
#include "fleet/messages.h"
#include "fleet/system_files.h"
#include "report/escape.h"

namespace scoria::jobs {
namespace {

namespace fs = std::filesystem;

constexpr const char *kSourcesFile = ".sources", *kLogsFolder = "logs";
constexpr std::array kReports{"results.json", "junit.xml", "summary.md", "timeline.html"};

// A line that was cut short is left out.
std::vector<Json> lines_of(const Path& file) {
  return is_there(file) ? messages_in(read_file(file)) : std::vector<Json>();
}

bool is_unfinished(const std::vector<Json>& lines) { return !lines.empty() && !lines.back().contains("finished"); }

Path lock_file_in(const Path& folder) {
  const std::vector<Json> lines = lines_of(folder / kJournalFile);
  const bool is_ours = !lines.empty() && lines[0].contains("run") && lines[0].contains("key");
  std::vector<const char*> names{kJournalFile, kLogsFolder};
  names.insert(names.end(), kReports.begin(), kReports.end());
  for (const char* name : names) {
    if (!is_ours && !may_overwrite() && is_there(folder / name))
      refuse("{}: it is there already, but is not from scoria jobs; choose another --out, or add --overwrite",
             (folder / name).string());
  }
  make_directories(folder);
  return folder / ".lock";
}

// Relative to the folder. The journal does not name the logs of attempts that were cut short.
std::vector<Path> reports_and_logs(const Path& folder) {
  std::vector<Path> files;
  std::ranges::copy_if(kReports, std::back_inserter(files), [&](const char* name) { return is_there(folder / name); });
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder / kLogsFolder, error)) {
    const std::string attempt = entry.path().stem().extension();
    if (entry.path().extension() == ".log" && !attempt.empty() && whole_number<int>(attempt.substr(1)))
      files.push_back(kLogsFolder / entry.path().filename());
  }
  return files;
}

// Not the whole folder, which may hold the user's files. And hidden and two levels down, so that neither a search for
// junit.xml nor --baseline takes it for a run of today.
void clear_earlier_run(const Path& folder) {
  fs::remove(folder / kSourcesFile);
  if (may_overwrite()) {
    for (const Path& file : reports_and_logs(folder)) fs::remove(folder / file);
  } else if (is_there(folder / kJournalFile)) {
    const std::map<int, Path> others = numbered_entries(folder / ".earlier");
    const Path aside = folder / ".earlier" / std::to_string(others.empty() ? 1 : int64_t{others.rbegin()->first} + 1);
    make_directories(aside / kLogsFolder);
    // A copy, so that the folder is known as ours at every moment.
    write_file(aside / kJournalFile, read_file(folder / kJournalFile), false);
    for (const Path& file : reports_and_logs(folder)) fs::rename(folder / file, aside / file);
    note("the earlier run is now in {}; --overwrite would have replaced it", aside.string());
  }
}

}  // namespace

Journal::Journal(const Path& folder, const std::string& key, const Sources& sources, bool may_resume)
    : file_(folder / kJournalFile), lock_(lock_file_in(folder), FileLock::Mode::try_once) {
  if (!lock_.held()) refuse("{}: another runner is using it; choose another --out", folder.string());
  const std::vector<Json> lines = lines_of(file_);
  if (!lines.empty() && lines[0].value("format", Json()).is_number_unsigned()) kJobsRunFormat.check(file_, lines[0]);
  const bool is_wanted = may_resume && is_unfinished(lines);
  const std::string change = !is_wanted ? ""
                             : lines[0].value("key", Json()) != key
                                 ? "it was of other jobs or another commit"
                                 : sources.change_since(read_tail(folder / kSourcesFile, UINT32_MAX));
  if (is_wanted && change.empty()) {
    try {
      run_id_ = lines[0].at("run");
      for (const Json& line : std::span(lines).subspan(1)) earlier_.push_back(line.get<JobResult>());
    } catch (const Json::exception&) {
      refuse("{}: it is damaged; --fresh starts the run again", file_.string());
    }
    append_to_file(file_, "\n");
  } else {
    if (is_wanted) note("{}: its unfinished run is not resumed, since {}", folder.string(), one_line(change));
    clear_earlier_run(folder);
    run_id_ = fmt::format("{}-{:08x}", utc_text(unix_time()), std::random_device()());
    write_file(file_, kJobsRunFormat.stamped({{"run", run_id_}, {"key", key}}), false);
    write_file(folder / kSourcesFile, sources.stored(), false);
  }
  make_directories(folder / kLogsFolder);
}

std::optional<Path> Journal::find_unfinished(const Path& parent, const std::string& key) {
  std::map<fs::file_time_type, Path, std::greater<>> runs;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(parent, error)) {
    if (is_there(entry.path() / kJournalFile)) runs[fs::last_write_time(entry.path() / kJournalFile)] = entry;
  }
  for (const auto& [time, folder] : runs) {
    const std::vector<Json> lines = lines_of(folder / kJournalFile);
    if (is_unfinished(lines) && lines[0].value("key", Json()) == key) return folder;
  }
  return std::nullopt;
}

void Journal::append(const Json& line) {
  try {
    append_to_file(file_, (has_failed_ ? "\n" : "") + to_text(line) + "\n");
  } catch (const Error& error) {
    if (!std::exchange(has_failed_, true))
      warn("{}; if this run is interrupted, some jobs will run again", error.what());
  }
}

void Journal::add(const JobResult& result) { append(result); }

void Journal::finish() {
  append({{"finished", unix_time()}});
  fs::remove(file_.parent_path() / kSourcesFile);
}

}  // namespace scoria::jobs
