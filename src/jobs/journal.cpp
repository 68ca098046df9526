#include "jobs/journal.h"

#include <array>
#include <random>

#include "base/console.h"
#include "base/error.h"
#include "base/formats.h"
#include "base/host.h"
#include "base/text.h"
#include "fleet/messages.h"
#include "fleet/system_files.h"

namespace scoria::jobs {
namespace {

namespace fs = std::filesystem;

constexpr const char* kJournal = "journal.jsonl";
constexpr std::array kOutputs{"logs", "results.json", "junit.xml", "summary.md", "timeline.html"};

// A line that was cut short is left out.
std::vector<Json> lines_of(const Path& file) {
  return is_there(file) ? messages_in(read_file(file)) : std::vector<Json>();
}

bool is_unfinished(const std::vector<Json>& lines) { return !lines.empty() && !lines.back().contains("finished"); }

Path lock_file_in(const Path& folder) {
  for (const char* name : kOutputs) {
    if (is_there(folder / name) && !is_there(folder / kJournal))
      refuse("{}: it would be replaced, but is not from scoria jobs; choose another --out", (folder / name).string());
  }
  make_directories(folder);
  return folder / ".lock";
}

}  // namespace

Journal::Journal(const Path& folder, const std::string& key, bool may_resume)
    : file_(folder / kJournal), lock_(lock_file_in(folder), FileLock::Mode::try_once) {
  if (!lock_.held()) refuse("{}: another runner is using it; choose another --out", folder.string());
  const std::vector<Json> lines = lines_of(file_);
  if (!lines.empty() && lines[0].value("format", Json()).is_number_unsigned()) kJobsRunFormat.check(file_, lines[0]);
  if (may_resume && is_unfinished(lines) && lines[0].value("key", Json()) == key) {
    try {
      run_id_ = lines[0].at("run");
      for (const Json& line : std::span(lines).subspan(1)) earlier_.push_back(line.get<JobResult>());
    } catch (const Json::exception&) {
      refuse("{}: it is damaged; --fresh starts the run again", file_.string());
    }
    append_to_file(file_, "\n");
  } else {
    if (may_resume && is_unfinished(lines))
      note("{}: its unfinished run was of other jobs or another commit, so this one starts afresh", folder.string());
    run_id_ = fmt::format("{}-{:08x}", utc_text(unix_time()), std::random_device()());
    write_file(file_, kJobsRunFormat.stamped({{"run", run_id_}, {"key", key}}), false);
    for (const char* name : kOutputs) fs::remove_all(folder / name);
  }
  make_directories(folder / "logs");
}

std::optional<Path> Journal::find_unfinished(const Path& parent, const std::string& key) {
  std::map<fs::file_time_type, Path, std::greater<>> runs;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(parent, error)) {
    if (is_there(entry.path() / kJournal)) runs[fs::last_write_time(entry.path() / kJournal)] = entry;
  }
  for (const auto& [time, folder] : runs) {
    const std::vector<Json> lines = lines_of(folder / kJournal);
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

void Journal::finish() { append({{"finished", unix_time()}}); }

}  // namespace scoria::jobs
