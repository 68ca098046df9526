#include "interop/paddlerec/output_folder.h"

#include <algorithm>

#include "base/error.h"
#include "base/outputs.h"

namespace scoria::paddlerec {

namespace fs = std::filesystem;

OutputFolder::OutputFolder(const Path& path, std::vector<Path> names, const std::vector<Path>& inputs)
    : path_(fs::absolute(path).lexically_normal()), names_(std::move(names)) {
  if (!path_.has_filename()) path_ = path_.parent_path();
  work_ = path_ / ".scoria-convert";
  std::error_code error;
  was_there_ = fs::exists(path_, error);
  if (was_there_ && !fs::is_directory(path_, error)) refuse("--out {}: it is a file; choose a folder", path.string());
  for (const Path& input : inputs) {
    if (std::ranges::any_of(names_, [&](const Path& name) { return fs::equivalent(input, path_ / name, error); }))
      refuse("{}: this command reads that file, and would replace it; choose another --out", input.string());
  }
  try {
    claim();
  } catch (...) {
    tidy_up();
    throw;
  }
}

void OutputFolder::claim() {
  make_directories(work_);
  if (!lock_.emplace(work_ / "lock", FileLock::Mode::try_once).held())
    refuse("--out {}: another conversion is writing there", path_.string());
  if (fs::exists(publishing_mark())) remove_files();
  fs::remove(publishing_mark());
  if (!may_overwrite() && std::distance(fs::directory_iterator(path_), {}) > 1)
    refuse("--out {}: it exists and is not empty; choose a new folder, or add --overwrite", path_.string());
  fs::remove_all(draft());
  make_directories(draft());
}

void OutputFolder::remove_files() const {
  for (const Path& name : names_) {
    fs::remove(path_ / name);
    // Only if that leaves it empty.
    if (std::error_code error; name.has_parent_path()) fs::remove(path_ / name.parent_path(), error);
  }
}

void OutputFolder::publish() {
  open_to_append(publishing_mark());
  remove_files();
  for (const Path& name : names_) {
    if (!fs::exists(draft() / name)) continue;
    make_directories((path_ / name).parent_path());
    fs::rename(draft() / name, path_ / name);
  }
  fs::remove(publishing_mark());
}

void OutputFolder::tidy_up() {
  std::error_code error;
  if ((lock_ && !lock_->held()) || fs::exists(publishing_mark(), error)) return;
  // NFS would keep the folder for as long as a file in it is open.
  lock_.reset();
  fs::remove_all(work_, error);
  if (!was_there_) fs::remove(path_, error);
}

}  // namespace scoria::paddlerec
