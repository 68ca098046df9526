#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/files.h"
#include "engine/runtime/session.h"

namespace scoria::inline train {

using Metadata = std::map<std::string, std::string>;

// As this type, an unsigned byte is read as it is.
constexpr DType kRawByte = DType::boolean;

struct TensorSource : TensorInfo {
  // Called for each piece of its bytes in turn.
  std::function<void(void* data, int64_t bytes, int64_t start)> read;
};

// Whether its elements and their bytes can be counted.
bool is_sound_shape(const Dims& shape);

TensorSource source_of(Session& session, const Slot& slot);
// A source that holds its bytes.
TensorSource source_of(const TensorInfo& info, std::string bytes);
std::string bytes_of(const TensorSource& source);
// To another float type.
TensorSource converted(TensorSource source, DType dtype);

// Atomically. The metadata gains a checksum of the whole file.
void write_safetensors(const Path& path, std::vector<TensorSource> tensors, const Metadata& metadata);

class SafetensorsFile {
 public:
  struct Entry {
    std::string type;
    Dims shape;
    std::string_view bytes;
  };

  // Refuses a file whose header is malformed, or that is cut short.
  explicit SafetensorsFile(const Path& path);

  const Path& path() const { return path_; }
  const Metadata& metadata() const { return metadata_; }
  const std::map<std::string, Entry>& entries() const { return entries_; }
  bool has_checksum() const;
  // Refuses a file that fails its checksum, if it has one. Only the first call reads it.
  void verify() const;
  // Copies `count` elements of a tensor from `first` on, and converts between float types.
  void read(const std::string& name, int64_t first, int64_t count, DType dtype, void* data) const;
  void release_pages() const { file_.release_pages(); }

 private:
  void read_header();

  Path path_;
  MappedFile file_;
  Metadata metadata_;
  std::map<std::string, Entry> entries_;
  mutable bool is_verified_ = false;
};

}  // namespace scoria::inline train
