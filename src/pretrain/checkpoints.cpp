#include "pretrain/checkpoints.h"

#include <algorithm>

#include "base/console.h"
#include "base/hash.h"
#include "train/agreement.h"

namespace scoria::pretrain {

namespace fs = std::filesystem;

std::string shard_file_name() {
  return fmt::format("rank-{:05}-of-{:05}.safetensors", World::current().rank(), World::current().size());
}

CheckpointWriter::CheckpointWriter(const Job& job, const Dataset& data, const Shards& shards)
    : job_(job), data_(data), shards_(shards), folder_(job.folder("checkpoint.folder")) {
  const std::string obstacle = of_first_rank(!is_first_rank() ? "" : failure_of([&] {
    make_directories(folder_);
    if (!lock_.emplace(folder_ / ".lock", FileLock::Mode::try_once).held())
      refuse("{}: another job is saving here; choose another --job.dump_folder", folder_.string());
    remove_leftovers(folder_, [](const std::string& name) { return name.starts_with(kStepPrefix); });
  }));
  if (!obstacle.empty()) refuse("{}", obstacle);
}

void CheckpointWriter::save(const SavedProgress& progress, std::vector<TensorSource> tensors, bool is_last) {
  commit(/*waits=*/true);
  pending_ = progress;
  const bool is_async = !is_last && job_.config.text("checkpoint.async_mode") != "disabled";
  for (TensorSource& tensor : tensors) {
    if (progress.is_model_only)
      tensor = converted(tensor, dtype_to_export(job_.config.text("checkpoint.export_dtype")));
    if (is_async) tensor = source_of(tensor, bytes_of(tensor));
  }
  const Path file = partial_folder() / (is_merged() ? "shards" : "") / shard_file_name();
  writing_ = std::async(is_async ? std::launch::async : std::launch::deferred,
                        [this, file, tensors = std::move(tensors)]() mutable {
                          return failure_of([&] {
                            make_directories(file.parent_path());
                            write_shards(file, std::move(tensors), shards_);
                          });
                        });
  if (!is_async) commit(/*waits=*/true);
}

void CheckpointWriter::commit(bool waits) {
  if (!pending_ || (!waits && on_any_rank(writing_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)))
    return;
  const std::string own = writing_.get();
  const std::vector<std::string> failures = World::current().all_gather<std::string>(own);
  std::string failure = std::ranges::max(failures, {}, &std::string::size);
  if (is_first_rank()) {
    if (failure.empty()) failure = failure_of([&] { publish(); });
    if (std::error_code error; !failure.empty()) fs::remove_all(partial_folder(), error);
  }
  failure.empty() ? note("saved {}", final_folder().string()) : note_failure(failure);
  pending_.reset();
}

void CheckpointWriter::publish() {
  const Path partial = partial_folder();
  const DType dtype = dtype_to_export(pending_->is_model_only ? job_.config.text("checkpoint.export_dtype")
                                                              : job_.config.text("training.dtype"));
  const Path of_shards = is_merged() ? partial / "shards" : partial;
  const auto files = std::distance(fs::directory_iterator(of_shards), fs::directory_iterator());
  if (files != World::current().size())
    fail("{}: it has the files of {} of the {} ranks; all nodes must share the dump folder", partial.string(), files,
         World::current().size());
  if (is_merged()) {
    write_weights(StoredTensors(of_shards), dtype, partial);
    fs::remove_all(of_shards);
  }
  pending_->digests.emplace();
  for (const Path& file : write_description(job_.model, data_.tokenizer(), data_.settings(), dtype, partial))
    pending_->digests->emplace(file.filename(), digest(read_file(file)));
  write_progress(*pending_, partial);
  publish_step(folder_, pending_->step, continued_);
  continued_ = pending_->step;
  if (const int64_t kept = job_.kept_checkpoints(); kept > 0) prune_steps(folder_, pending_->step, kept);
}

void CheckpointWriter::note_failure(const std::string& cause) {
  if (is_first_rank()) warn("step {} was not saved: {}", pending_->step, cause);
  if (error_.empty()) error_ = fmt::format("step {} was not saved: {}", pending_->step, cause);
}

}  // namespace scoria::pretrain
