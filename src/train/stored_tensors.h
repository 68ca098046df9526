#pragma once

#include <deque>

#include "engine/compiler/parallel/layout.h"
#include "train/safetensors.h"

namespace scoria::inline train {

// By the state's name. State without an entry is whole.
using Shards = std::map<std::string, Shard>;

// One rank's file of a sharded set. Its metadata says where in the whole each tensor lies.
void write_shards(const Path& path, std::vector<TensorSource> tensors, const Shards& shards);

// The tensors of a safetensors file, or of a folder of them. Each may lie in parts, cut in any way.
class StoredTensors {
 public:
  // The tensor that one of the files' is, or is an entry of along the first axis.
  struct Place {
    std::string name;
    std::optional<int64_t> entry;
  };
  // Of a folder with a model.safetensors.index.json, it takes the files which that names.
  explicit StoredTensors(const Path& path, Place (*place_of)(std::string name) = nullptr);
  // The parts point into the files.
  StoredTensors(StoredTensors&&) noexcept = default;

  const SafetensorsFile& first_file() const { return files_.front(); }
  std::vector<std::string> names() const;
  const Dims& shape_of(const std::string& name) const;
  // As safetensors names it: "F32".
  const std::string& type_of(const std::string& name) const {
    const Part& part = tensors_.at(name).parts.at(0);
    return part.file->entries().at(part.name).type;
  }
  // Whole, or one entry along the first axis. It is read on first use, and dropped after its last byte.
  TensorSource source(const std::string& name, DType dtype, std::optional<int64_t> entry = {}) const;
  // Converts between float types. Refuses a tensor that is missing, in part too, or has another shape.
  void load(const Slot& slot, const Shards& shards, Session& session) const;
  // The part of that shape which begins at `start`.
  std::string read(const TensorInfo& wanted, const Dims& start) const;

  // For weights that are stored in a code: gives the values of any one part, as `read` would.
  using Decoder = std::function<std::vector<float>(const Dims& start, const Dims& shape)>;
  // The tensor `name` is then what `decode` makes of those that are `coded`, which are no longer listed.
  void decode_as(const std::string& name, const Dims& shape, const std::vector<std::string>& coded, Decoder decode);

 private:
  struct Part {
    const SafetensorsFile* file;
    std::string name;  // In that file.
    Dims start, shape;
  };
  struct Tensor {
    Dims whole;
    std::vector<Part> parts;
    Decoder decode;
  };

  void add_file(const Path& path, Place (*place_of)(std::string name));

  Path path_;
  std::deque<SafetensorsFile> files_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace scoria::inline train
