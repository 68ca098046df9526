#pragma once

// Files from a Hugging Face hub, such as the ClimbMix shards that autoresearch trains on.

#include <string>
#include <vector>

#include "base/files.h"

namespace scoria::inline data {

// HF_ENDPOINT, or the usual one. It has no slash at its end.
std::string hub_endpoint();
// Goes on from what an earlier call left. `bytes` is -1 if it is unknown, and `remedy` ends the message of a failure.
void download_file(const std::string& url, const Path& file, int64_t bytes, const char* remedy);

constexpr int kValidationShard = 6542;

std::string shard_name(int index);

struct DownloadOptions {
  int shards = 10;  // For training; -1 for all.
  int workers = 8;
  std::string endpoint;
  Path folder;
  Path other_copy;  // A folder whose whole shards are used where they lie.
};

// Returns the training shards and then the validation shard. What has arrived is kept if another shard fails.
std::vector<Path> download_shards(const DownloadOptions& options);

}  // namespace scoria::inline data
