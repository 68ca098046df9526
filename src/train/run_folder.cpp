#include "train/run_folder.h"

#include <unistd.h>

#include <fstream>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/formats.h"
#include "base/outputs.h"
#include "train/checkpoint.h"

namespace scoria {
namespace {

namespace fs = std::filesystem;

Path lock_file(const Path& folder) {
  make_directories(folder);
  return folder / ".lock";
}

Scalars scalars_of_step(const Json& event) {
  Scalars scalars;
  for (const char* name : {"loss", "smoothed_loss", "seconds", "tokens_per_second", "mfu_percent"})
    scalars.emplace_back(name, event.at(name));
  for (const auto& [name, value] : event.at("reported").items()) scalars.emplace_back("reported/" + name, value);
  return scalars;
}

}  // namespace

Path choose_run_folder(const Path& out, bool resume) {
  if (!out.empty()) return out;
  if (!resume) return new_run_folder();
  std::error_code error;
  std::map<fs::file_time_type, Path> runs;
  for (const auto& entry : fs::directory_iterator(kRunsFolder, error)) {
    if (fs::exists(checkpoint_file(entry))) runs[fs::last_write_time(checkpoint_file(entry))] = entry;
  }
  if (runs.empty()) refuse("--resume: there is no run under ./runs; name one with --out");
  return runs.rbegin()->second;
}

void require_no_foreign_results(const Path& folder) {
  if (std::error_code error; fs::is_regular_file(folder / "events.jsonl", error)) {
    std::string first;
    std::getline(std::ifstream(folder / "events.jsonl"), first);
    if (first.starts_with(R"({"event":"start")")) return;
  }
  for (const char* name : {"events.jsonl", "result.json", "trace.json"}) require_replaceable(folder / name, "run");
}

RunFolder::RunFolder(const Path& path, bool is_keeper, const std::string& tensorboard_folder)
    : events_(path / "events.jsonl") {
  if (!is_keeper) return;
  if (!lock_.emplace(lock_file(path), FileLock::Mode::try_once).held())
    refuse("{}: another process is training here; choose another --out", path.string());
  // What a killed process left half written.
  for (const auto& entry : fs::directory_iterator(path)) {
    if (entry.path().string().starts_with(checkpoint_file(path).string() + ".") && entry.path().extension() == ".tmp")
      fs::remove(entry);
  }
  if (fs::is_regular_file(events_)) {
    const std::string events = read_file(events_);
    const Json first = try_parse_json(events.substr(0, events.find('\n')));
    if (first.contains("format") && first["format"].is_number_unsigned()) kRunFormat.check(path, first);
    fs::resize_file(events_, events.rfind('\n') + 1);
  }
  descriptor_ = open_to_append(events_);
  if (!tensorboard_folder.empty()) tensorboard_.emplace(path / tensorboard_folder);
}

void RunFolder::log(const char* event, const Json& fields) {
  Json line{{"event", event}};
  line.update(fields);
  const std::string text = to_text(line) + "\n";
  try_to_write([&] {
    const off_t end = ::lseek(descriptor_.get(), 0, SEEK_END);
    errno = ENOSPC;  // A short write sets none.
    if (::write(descriptor_.get(), text.data(), text.size()) == std::ssize(text)) return;
    const std::string cause = system_error_text();
    std::ignore = ::ftruncate(descriptor_.get(), end);
    fail("{}: cannot write: {}", events_.string(), cause);
  });
  if (!tensorboard_) return;
  if (line["event"] == "step") try_to_write([&] { tensorboard_->add(fields["step"], scalars_of_step(fields)); });
  if (fields.contains("val_bpb"))
    try_to_write([&] { tensorboard_->add(fields["num_steps"], {{"val_bpb", fields["val_bpb"]}}); });
}

bool RunFolder::try_to_write(const std::function<void()>& write) {
  try {
    if (lock_) write();
    return true;
  } catch (const Error& error) {
    if (write_error_.empty()) warn("{}", write_error_ = error.what());
    return false;
  }
}

}  // namespace scoria
