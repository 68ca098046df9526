#include "train/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "train/settings_json.h"

namespace scoria {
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

void write_safetensors(const Path& path, Session& session, std::vector<Slot> slots, const Metadata& metadata) {
  // The widest types first, which keeps every tensor aligned.
  std::ranges::stable_sort(slots, std::greater(), [](const Slot& slot) { return size_of(slot.dtype); });
  Json header{{"__metadata__", {{kChecksumKey, std::string(kChecksumDigits, '0')}}}};
  for (const auto& [key, value] : metadata) header["__metadata__"][key] = value;
  int64_t offset = 0;
  for (const Slot& slot : slots) {
    header[slot.name] = {{"dtype", kTypeNames.at(static_cast<size_t>(slot.dtype))},
                         {"shape", slot.shape},
                         {"data_offsets", {offset, offset + slot.bytes()}}};
    offset += slot.bytes();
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
  for (const Slot& slot : slots) {
    for (int64_t start = 0; start < slot.bytes(); start += kPieceBytes) {
      const int64_t size = std::min(kPieceBytes, slot.bytes() - start);
      session.read(slot, piece.data(), size, start);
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
  if (has_checksum()) verify();
}

void SafetensorsFile::read_header() {
  const std::string_view bytes = file_.bytes();
  uint64_t header_bytes = UINT64_MAX;
  if (bytes.size() >= sizeof(header_bytes)) std::memcpy(&header_bytes, bytes.data(), sizeof(header_bytes));
  if (header_bytes > std::max(bytes.size(), sizeof(header_bytes)) - sizeof(header_bytes))
    refuse("{}: damaged, or not a safetensors file", path_.string());
  const std::string_view data = bytes.substr(sizeof(header_bytes) + header_bytes);
  const auto header = nlohmann::json::parse(bytes.substr(sizeof(header_bytes), header_bytes));
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") {
      if (!entry.is_null()) metadata_ = entry;
      continue;
    }
    const std::array<uint64_t, 2> range = entry.at("data_offsets");
    if (range[0] > range[1] || range[1] > data.size())
      refuse("{}: damaged: the file ends before the tensor '{}' does", path_.string(), name);
    entries_[name] = {entry.at("dtype"), entry.at("shape"), data.substr(range[0], range[1] - range[0])};
  }
}

// Another program that saves the file again moves the checksum, which then no longer applies.
bool SafetensorsFile::has_checksum() const { return file_.bytes().substr(sizeof(uint64_t)).starts_with(kHeaderStart); }

void SafetensorsFile::verify() const {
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
}

std::vector<std::string> SafetensorsFile::names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) names.push_back(name);
  return names;
}

void SafetensorsFile::load(const Slot& slot, Session& session) const {
  const auto found = entries_.find(slot.name);
  if (found == entries_.end()) refuse("{}: it has no tensor '{}', which the model needs", path_.string(), slot.name);
  const Entry& entry = found->second;
  if (entry.shape != slot.shape) {
    refuse("{}: '{}' is {}, but the model needs {}", path_.string(), slot.name, to_string(entry.shape),
           to_string(slot.shape));
  }
  const auto dtype = dtype_named(entry.type);
  const bool converts = is_float(slot.dtype) && (entry.type == "F64" || (dtype && is_float(*dtype)));
  if (dtype != slot.dtype && !converts)
    refuse("{}: '{}' is {}, but the model needs {}", path_.string(), slot.name, entry.type, name_of(slot.dtype));
  const int64_t count = product(slot.shape);
  if (std::ssize(entry.bytes) != count * (dtype ? size_of(*dtype) : 8))
    refuse("{}: damaged: '{}' has the wrong length", path_.string(), slot.name);
  if (dtype == slot.dtype) {
    session.write(slot, entry.bytes.data(), slot.bytes());
  } else {
    std::vector<char> converted(slot.bytes());
    for (int64_t i = 0; i < count; ++i) {
      double value = dtype ? load_element(*dtype, entry.bytes.data(), i) : 0;
      if (!dtype) std::memcpy(&value, &entry.bytes[i * sizeof(value)], sizeof(value));
      store_element(slot.dtype, converted.data(), i, value);
    }
    session.write(slot, converted.data(), slot.bytes());
  }
  file_.release_pages();
}

}  // namespace scoria
