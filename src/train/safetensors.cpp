#include "train/safetensors.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/limits.h"

namespace scoria::inline train {
namespace {

// The checksum is the digest of the file with the checksum's own digits as zeros. It comes first in the header.
constexpr const char* kChecksumKey = "scoria.checksum";
constexpr std::string_view kHeaderStart = R"({"__metadata__":{"scoria.checksum":")";
constexpr size_t kChecksumOffset = sizeof(uint64_t) + kHeaderStart.size(), kChecksumDigits = 32;
constexpr int64_t kPieceBytes = 1 << 20;

constexpr std::array<std::string_view, 8> kTypeNames{"F32", "BF16", "F16", "I32", "I64", "BOOL", "F8_E4M3", "F8_E5M2"};

std::optional<DType> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kTypeNames, name);
  return found == kTypeNames.end() ? std::nullopt : std::optional(static_cast<DType>(found - kTypeNames.begin()));
}

}  // namespace

bool is_sound_shape(const Dims& shape) {
  double elements = 1;
  for (const int64_t extent : shape) elements *= extent < 0 ? INFINITY : std::max(1.0, static_cast<double>(extent));
  return shape.size() <= 64 && elements <= 0x1p48;
}

TensorSource source_of(Session& session, const Slot& slot) {
  return {slot, [&session, slot](void* data, int64_t bytes, int64_t start) { session.read(slot, data, bytes, start); }};
}

TensorSource source_of(const TensorInfo& info, std::string bytes) {
  return {info, [held = std::make_shared<std::string>(std::move(bytes))](void* data, int64_t count, int64_t start) {
            held->copy(static_cast<char*>(data), count, start);
          }};
}

std::string bytes_of(const TensorSource& source) {
  std::string bytes(source.bytes(), '\0');
  source.read(bytes.data(), source.bytes(), 0);
  return bytes;
}

TensorSource converted(TensorSource source, DType dtype) {
  if (source.dtype == dtype) return source;
  return {{source.name, dtype, source.shape}, [source, dtype](void* data, int64_t bytes, int64_t start) {
            const int64_t count = bytes / size_of(dtype), size = size_of(source.dtype);
            std::vector<char> given(count * size);
            source.read(given.data(), count * size, start / size_of(dtype) * size);
            for (int64_t i = 0; i < count; ++i)
              store_element(dtype, data, i, load_element(source.dtype, given.data(), i));
          }};
}

void write_safetensors(const Path& path, std::vector<TensorSource> tensors, const Metadata& metadata) {
  // The widest types first, which keeps every tensor aligned.
  std::ranges::stable_sort(tensors, std::greater(), [](const TensorSource& tensor) { return size_of(tensor.dtype); });
  Json header{{"__metadata__", {{kChecksumKey, std::string(kChecksumDigits, '0')}}}};
  for (const auto& [key, value] : metadata) header["__metadata__"][key] = value;
  int64_t offset = 0;
  for (const TensorSource& tensor : tensors) {
    header[tensor.name] = {{"dtype", kTypeNames.at(static_cast<size_t>(tensor.dtype))},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text = to_text(header);
  text.resize(round_up(std::ssize(text), 8), ' ');
  const uint64_t header_bytes = text.size();

  AtomicFile file(path);
  Digest checksum;
  const auto write = [&](const void* data, size_t size) {
    checksum.add(data, size);
    file.write(data, size);
  };
  write(&header_bytes, sizeof(header_bytes));
  write(text.data(), text.size());
  std::vector<char> piece(kPieceBytes);
  for (const TensorSource& tensor : tensors) {
    for (int64_t start = 0; start < tensor.bytes(); start += kPieceBytes) {
      const int64_t size = std::min(kPieceBytes, tensor.bytes() - start);
      tensor.read(piece.data(), size, start);
      write(piece.data(), size);
    }
  }
  file.overwrite(kChecksumOffset, checksum.finish());
  file.commit();
}

SafetensorsFile::SafetensorsFile(const Path& path) : path_(path), file_(path) {
  try {
    read_header();
  } catch (const Json::exception&) {
    refuse("{}: damaged, or not a safetensors file: its header cannot be read", path.string());
  }
}

void SafetensorsFile::read_header() {
  const std::string_view bytes = file_.bytes();
  uint64_t header_bytes = UINT64_MAX;
  if (bytes.size() >= sizeof(header_bytes)) std::memcpy(&header_bytes, bytes.data(), sizeof(header_bytes));
  if (header_bytes > std::max(bytes.size(), sizeof(header_bytes)) - sizeof(header_bytes))
    refuse("{}: damaged, or not a safetensors file", path_.string());
  if (header_bytes > kMostResultBytes)
    refuse("{}: its header is larger than {} MB", path_.string(), kMostResultBytes >> 20);
  const std::string_view data = bytes.substr(sizeof(header_bytes) + header_bytes);
  const SortedJson header = parse_sorted_json(bytes.substr(sizeof(header_bytes), header_bytes));
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") {
      if (!entry.is_null()) metadata_ = entry;
      continue;
    }
    const std::array<uint64_t, 2> range = entry.at("data_offsets");
    if (range[0] > range[1] || range[1] > data.size())
      refuse("{}: damaged: the file ends before the tensor '{}' does", path_.string(), name);
    entries_[name] = {entry.at("dtype"), entry.at("shape"), data.substr(range[0], range[1] - range[0])};
    if (!is_sound_shape(entries_[name].shape))
      refuse("{}: damaged: '{}' has an impossible shape", path_.string(), name);
  }
}

// Another program that saves the file again moves the checksum, which then no longer applies.
bool SafetensorsFile::has_checksum() const { return file_.bytes().substr(sizeof(uint64_t)).starts_with(kHeaderStart); }

void SafetensorsFile::verify() const {
  if (!has_checksum() || is_verified_) return;
  const std::string_view bytes = file_.bytes();
  Digest checksum;
  checksum.add(bytes.substr(0, kChecksumOffset));
  checksum.add(std::string(kChecksumDigits, '0'));
  for (size_t start = kChecksumOffset + kChecksumDigits; start < bytes.size(); start += 16 * kPieceBytes) {
    checksum.add(bytes.substr(start, 16 * kPieceBytes));
    file_.release_pages();
  }
  if (checksum.finish() != bytes.substr(kChecksumOffset, kChecksumDigits))
    refuse("{}: damaged: its contents do not match its checksum", path_.string());
  is_verified_ = true;
}

void SafetensorsFile::read(const std::string& name, int64_t first, int64_t count, DType dtype, void* data) const {
  verify();
  const Entry& entry = entries_.at(name);
  const auto stored = entry.type == "U8" && dtype == kRawByte ? kRawByte : dtype_named(entry.type);
  const bool converts = is_float(dtype) && (entry.type == "F64" || (stored && is_float(*stored)));
  if (stored != dtype && !converts)
    refuse("{}: '{}' is {}, but the model needs {}", path_.string(), name, entry.type, name_of(dtype));
  const int64_t size = stored ? size_of(*stored) : int64_t{sizeof(double)};
  if (std::ssize(entry.bytes) != product(entry.shape) * size)
    refuse("{}: damaged: '{}' has the wrong length", path_.string(), name);
  const std::string_view bytes = entry.bytes.substr(first * size, count * size);
  if (stored == dtype) std::memcpy(data, bytes.data(), bytes.size());
  for (int64_t i = 0; stored != dtype && i < count; ++i) {
    double value = stored ? load_element(*stored, bytes.begin(), i) : 0;
    if (!stored) std::memcpy(&value, &bytes[i * size], sizeof(value));
    store_element(dtype, data, i, value);
  }
}

}  // namespace scoria::inline train
