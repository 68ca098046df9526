#pragma once

// The folder that `convert` fills. Its files appear only once all are written, and a rerun clears what a kill left.

#include <optional>
#include <vector>

#include "base/files.h"

namespace scoria::paddlerec {

class OutputFolder {
 public:
  // `names` are all the files that may be written, from the folder. Refuses to replace one of `inputs`, and unless
  // overwriting is allowed a folder that has anything in it.
  OutputFolder(const Path& path, std::vector<Path> names, const std::vector<Path>& inputs);
  ~OutputFolder() { tidy_up(); }
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;

  const Path& path() const { return path_; }
  // Where to write.
  Path draft() const { return work_ / "draft"; }
  void publish();

 private:
  void claim();
  void remove_files() const;
  void tidy_up();
  // While it is there, the folder's files are an unfinished set of ours.
  Path publishing_mark() const { return work_ / "publishing"; }

  Path path_, work_;
  std::vector<Path> names_;
  bool was_there_ = false;
  std::optional<FileLock> lock_;
};

}  // namespace scoria::paddlerec
