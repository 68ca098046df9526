#include "train/checkpoint_folders.h"

#include <fcntl.h>
#include <unistd.h>

#include <vector>

namespace scoria {

namespace fs = std::filesystem;

void publish_folder(const Path& checkpoint) {
  const Path replaced = Path(checkpoint).concat(".replaced");
  if (fs::exists(checkpoint)) fs::rename(checkpoint, replaced);
  fs::rename(partial_folder_of(checkpoint), checkpoint);
  // The new name must reach the disk before any older checkpoint leaves it.
  ::fsync(Descriptor(::open(fs::absolute(checkpoint).parent_path().c_str(), O_RDONLY | O_CLOEXEC)).get());
  fs::remove_all(replaced);
}

// By way of another name, so that a kill never leaves half a checkpoint under its own.
void discard_folder(const Path& checkpoint) {
  const Path doomed = Path(checkpoint).concat(".discarded");
  fs::rename(checkpoint, doomed);
  fs::remove_all(doomed);
}

void remove_leftovers(const Path& folder, const std::function<bool(const std::string&)>& is_ours) {
  for (const auto& entry : std::vector(fs::directory_iterator(folder), fs::directory_iterator())) {
    const Path &path = entry.path(), kind = path.extension(), own = Path(path).replace_extension();
    if (!is_ours(own.filename())) continue;
    if (kind == ".replaced" && !fs::exists(own)) fs::rename(path, own);
    if (kind == ".partial" || kind == ".discarded" || kind == ".replaced") fs::remove_all(path);
  }
}

std::string failure_of(const std::function<void()>& work) {
  try {
    work();
    return "";
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace scoria
