#include "train/stored_tensors.h"

#include <scoria/tensor.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "data/text_reader.h"
#include "engine/compiler/strides.h"

namespace scoria::inline train {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPartsKey = "scoria.parts";

std::set<Path> files_in(const Path& folder) {
  std::set<Path> files;
  if (const Path index = folder / "model.safetensors.index.json"; fs::exists(index)) {
    const SortedJson listed = read_json(index);
    if (!listed.contains("weight_map")) refuse("{}: damaged: it has no weight_map", index.string());
    for (const SortedJson& name : listed["weight_map"])
      files.insert(folder / (name.is_string() ? name.get<std::string>() : ""));
    return files;
  }
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == ".safetensors" && !entry.path().filename().string().starts_with('.'))
      files.insert(entry);
  }
  return files;
}

// Calls copy(offset in one, offset in the other, count) for each run of elements that two boxes share.
template <class Copy>
void for_each_shared_run(Dims start, Dims shape, Dims other_start, Dims other_shape, Copy copy) {
  // A scalar, too, needs a last axis.
  for (Dims* starts : {&start, &other_start}) starts->insert(starts->begin(), 0);
  for (Dims* extents : {&shape, &other_shape}) extents->insert(extents->begin(), 1);
  const int64_t last = std::ssize(shape) - 1;
  Dims first(shape.size()), shared(shape.size());
  for (int64_t axis = 0; axis <= last; ++axis) {
    first[axis] = std::max(start[axis], other_start[axis]);
    shared[axis] = std::min(start[axis] + shape[axis], other_start[axis] + other_shape[axis]) - first[axis];
    if (shared[axis] <= 0) return;
  }
  const Dims strides = dense_strides(shape), other_strides = dense_strides(other_shape);
  for (int64_t row = 0; row < product(shared, 0, last); ++row) {
    int64_t offset = 0, other_offset = 0;
    for (int64_t axis = last, rest = row * shared[last]; axis >= 0; rest /= shared[axis--]) {
      const int64_t index = first[axis] + rest % shared[axis];
      offset += (index - start[axis]) * strides[axis];
      other_offset += (index - other_start[axis]) * other_strides[axis];
    }
    copy(offset, other_offset, shared[last]);
  }
}

}  // namespace

void write_shards(const Path& path, std::vector<TensorSource> tensors, const Shards& shards) {
  Json parts = Json::object();
  for (const TensorSource& tensor : tensors) {
    const Shard& shard = shards.at(tensor.name);
    parts[tensor.name] = {{"whole", shard.whole}, {"start", shard.start}};
  }
  write_safetensors(path, std::move(tensors), {{"format", "pt"}, {kPartsKey, to_text(parts)}});
}

StoredTensors::StoredTensors(const Path& path, Place (*place_of)(std::string name)) : path_(path) {
  std::error_code error;
  for (const Path& file : fs::is_directory(path, error) ? files_in(path) : std::set{path}) add_file(file, place_of);
  if (!files_.empty()) return;
  refuse("{}: there are no safetensors files here{}", path.string(),
         fs::exists(path / ".metadata", error) || fs::exists(path / "pytorch_model.bin", error)
             ? ", only PyTorch's pickles; convert them to Hugging Face's safetensors first"
             : "");
}

void StoredTensors::add_file(const Path& path, Place (*place_of)(std::string name)) {
  const SafetensorsFile& file = files_.emplace_back(path);
  const bool is_sharded = file.metadata().contains(kPartsKey);
  try {
    const SortedJson parts = parse_sorted_json(is_sharded ? file.metadata().at(kPartsKey) : "{}");
    for (const auto& [name, entry] : file.entries()) {
      Dims whole = is_sharded ? parts.at(name).at("whole").get<Dims>() : entry.shape, shape = entry.shape;
      Dims start = is_sharded ? parts.at(name).at("start").get<Dims>() : Dims(whole.size());
      const Place place = place_of != nullptr ? place_of(name) : Place{name};
      if (place.entry) {
        whole.insert(whole.begin(), *place.entry + 1);
        start.insert(start.begin(), *place.entry);
        shape.insert(shape.begin(), 1);
      }
      Tensor& tensor = tensors_.try_emplace(place.name, Tensor{whole}).first->second;
      if (place.entry && !tensor.whole.empty()) whole[0] = tensor.whole[0] = std::max(whole[0], tensor.whole[0]);
      if (tensor.whole != whole || start.size() != whole.size() || shape.size() != whole.size() ||
          !is_sound_shape(whole) || !std::ranges::all_of(start, [](int64_t at) { return is_sound_shape({at}); }))
        refuse("{}: '{}' does not fit its parts in the other files", path.string(), name);
      tensor.parts.push_back({&file, name, start, shape});
    }
  } catch (const Json::exception&) {
    refuse("{}: damaged: it does not say where its tensors belong", path.string());
  }
}

std::vector<std::string> StoredTensors::names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (const auto& [name, tensor] : tensors_) names.push_back(name);
  return names;
}

const Dims& StoredTensors::shape_of(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) refuse("{}: it has no tensor '{}', which the model needs", path_.string(), name);
  return found->second.whole;
}

std::string StoredTensors::read(const TensorInfo& wanted, const Dims& start) const {
  std::string bytes(wanted.bytes(), '\0');
  if (const Decoder& decode = tensors_.at(wanted.name).decode) {
    // One matrix of a stack at a time, which bounds the memory.
    Dims first = start, shape = wanted.shape;
    if (shape.size() > 2) shape[0] = 1;
    for (int64_t done = 0; done < product(wanted.shape); ++first[0]) {
      for (const float value : decode(first, shape)) store_element(wanted.dtype, bytes.data(), done++, value);
    }
    return bytes;
  }
  int64_t filled = 0;
  for (const Part& part : tensors_.at(wanted.name).parts) {
    const int64_t before = filled;
    for_each_shared_run(start, wanted.shape, part.start, part.shape, [&](int64_t to, int64_t from, int64_t count) {
      part.file->read(part.name, from, count, wanted.dtype, &bytes[to * size_of(wanted.dtype)]);
      filled += count;
    });
    if (filled > before) part.file->release_pages();
  }
  if (filled != product(wanted.shape)) {
    refuse("{}: {}", path_.string(),
           filled < product(wanted.shape)
               ? fmt::format("a part of '{}' is missing, so a file must be", wanted.name)
               : fmt::format("several files have '{}'; keep only one model here", wanted.name));
  }
  return bytes;
}

void StoredTensors::decode_as(const std::string& name, const Dims& shape, const std::vector<std::string>& coded,
                              Decoder decode) {
  Tensor decoded{shape, tensors_.at(coded.at(0)).parts, std::move(decode)};
  for (const std::string& part : coded) tensors_.erase(part);
  tensors_[name] = std::move(decoded);
}

TensorSource StoredTensors::source(const std::string& name, DType dtype, std::optional<int64_t> entry) const {
  TensorInfo info{name, dtype, shape_of(name)};
  // A header alone must not be able to ask for the machine's memory.
  int64_t stored_bytes = 0;
  for (const Part& part : tensors_.at(name).parts) stored_bytes += std::ssize(part.file->entries().at(part.name).bytes);
  if (stored_bytes * (tensors_.at(name).decode ? 2 : 1) < product(info.shape))
    refuse("{}: a part of '{}' is missing, so a file must be", path_.string(), name);
  Dims first(info.shape.size());
  TensorInfo shown = info;
  if (entry) {
    first.at(0) = *entry;
    info.shape[0] = 1;
    shown.shape.erase(shown.shape.begin());
  }
  return {shown, [this, info, first, held = std::make_shared<std::string>()](void* data, int64_t bytes, int64_t start) {
            if (held->empty()) *held = read(info, first);
            held->copy(static_cast<char*>(data), bytes, start);
            if (start + bytes == info.bytes()) std::string().swap(*held);
          }};
}

void StoredTensors::load(const Slot& slot, const Shards& shards, Session& session) const {
  const Shard shard = shards.contains(slot.name) ? shards.at(slot.name) : Shard{slot.shape, Dims(slot.shape.size())};
  if (shape_of(slot.name) != shard.whole) {
    refuse("{}: '{}' is {}, but the model needs {}", path_.string(), slot.name, to_string(shape_of(slot.name)),
           to_string(shard.whole));
  }
  session.write(slot, read(slot, shard.start).data(), slot.bytes());
}

}  // namespace scoria::inline train
