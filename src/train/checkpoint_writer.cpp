#include "train/checkpoint_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include "train/agreement.h"

namespace scoria::inline train {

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

std::string own_file_name(const std::string& stem) {
  const World& world = World::current();
  if (world.size() == 1 && stem != "rank") return stem + ".safetensors";
  return fmt::format("{}-{:05}-of-{:05}.safetensors", stem, world.rank(), world.size());
}

CheckpointWriter::CheckpointWriter(const Saving& saving, const std::function<bool(const std::string&)>& is_ours)
    : folder_(saving.folder) {
  on_first_rank([&] {
    make_directories(folder_);
    if (!lock_.emplace(folder_ / ".lock", FileLock::Mode::try_once).held())
      refuse("{}: another run is saving here; choose another {}", folder_.string(), saving.setting);
    for (const auto& entry : std::vector(fs::directory_iterator(folder_), fs::directory_iterator())) {
      const Path &path = entry.path(), kind = path.extension(), own = Path(path).replace_extension();
      // A file's draft is NAME.safetensors.WRITER.tmp.
      if (kind == ".tmp" && own.stem().extension() == ".safetensors" && is_ours(own.stem())) fs::remove(path);
      if (!is_ours(own.filename())) continue;
      if (kind == ".replaced" && !fs::exists(own)) fs::rename(path, own);
      if (kind == ".partial" || kind == ".discarded" || kind == ".replaced") fs::remove_all(path);
    }
  });
}

void CheckpointWriter::require_shared_folder() const {
  // Making it also gets past NFS's memory that it was not there.
  std::error_code error;
  fs::create_directories(folder_, error);
  if (on_any_rank(!fs::exists(folder_ / ".lock", error)))
    refuse("{}: all nodes must share this folder, and some do not", folder_.string());
}

void CheckpointWriter::begin(int64_t step, Snapshot snapshot, std::vector<std::vector<TensorSource>> parts,
                             const Shards& shards, bool is_async) {
  step_ = step;
  pending_ = std::move(snapshot);
  std::vector<Path> files;
  for (size_t i = 0; i < parts.size(); ++i) {
    files.push_back(partial_folder_of(folder_ / pending_->name) / own_file_name(pending_->parts[i].stem));
    for (TensorSource& tensor : parts[i]) {
      if (is_async) tensor = source_of(tensor, bytes_of(tensor));
    }
  }
  const auto write = [this, &shards, files, parts = std::move(parts), is_first = is_first_rank()] {
    if (pending_->is_one_file && is_first)
      write_checkpoint_file(folder_ / pending_->name, parts.at(0), pending_->record);
    for (size_t i = 0; !pending_->is_one_file && i < parts.size(); ++i) {
      make_directories(files[i].parent_path());
      write_shards(files[i], parts[i], shards);
    }
  };
  writing_ = std::async(is_async ? std::launch::async : std::launch::deferred, [write] { return failure_of(write); });
}

std::optional<CheckpointWriter::Saved> CheckpointWriter::commit(bool waits) {
  if (!pending_ || (!waits && on_any_rank(writing_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)))
    return std::nullopt;
  const Path checkpoint = folder_ / pending_->name;
  std::string failure = std::ranges::max(World::current().all_gather(writing_.get()), {}, &std::string::size);
  if (is_first_rank()) {
    if (failure.empty()) failure = failure_of([&] { publish(checkpoint); });
    if (std::error_code error; !failure.empty()) fs::remove_all(partial_folder_of(checkpoint), error);
  }
  pending_.reset();
  writing_ = {};
  return Saved{step_, checkpoint, of_first_rank(failure)};
}

void CheckpointWriter::publish(const Path& checkpoint) {
  if (!pending_->is_one_file) {
    const Path partial = partial_folder_of(checkpoint);
    if (std::distance(fs::directory_iterator(partial), {}) != std::ssize(pending_->parts) * World::current().size())
      fail("{}: some ranks' files are missing; all nodes must share the folder", partial.string());
    if (pending_->complete) pending_->complete(partial, pending_->record);
    write_record(partial, pending_->record);
  }
  pending_->publish(checkpoint);
}

}  // namespace scoria::inline train
