// A record is its length, that length's checksum, an Event in protocol buffers' encoding, and the Event's checksum.
#include "report/tensorboard.h"

#include <fmt/format.h>
#include <unistd.h>

#include <bit>

#include "base/host.h"

namespace scoria::inline reporting {
namespace {

// A field's number and its kind of value, from TensorFlow's event.proto and summary.proto.
constexpr char kWallTime = 1 << 3 | 1, kStep = 2 << 3, kFileVersion = 3 << 3 | 2, kSummary = 5 << 3 | 2;
constexpr char kValue = 1 << 3 | 2, kTag = 1 << 3 | 2, kSimpleValue = 2 << 3 | 5;

template <class T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string delimited(char field, const std::string& bytes) { return field + varint(bytes.size()) + bytes; }

std::string with_checksum(const std::string& bytes) { return bytes + raw(std::rotr(crc32c(bytes), 15) + 0xa282ead8U); }

}  // namespace

uint32_t crc32c(std::string_view bytes) {
  uint32_t crc = UINT32_MAX;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0x82f63b78U : 0);
  }
  return ~crc;
}

TensorBoardFile::TensorBoardFile(const Path& folder)
    : path_(folder /
            fmt::format("events.out.tfevents.{}.{}.{}", static_cast<int64_t>(unix_time()), host_name(), ::getpid())) {
  make_directories(folder);
  append(delimited(kFileVersion, "brain.Event:2"));
}

void TensorBoardFile::add(int64_t step, const Scalars& scalars) const {
  std::string summary;
  for (const auto& [tag, value] : scalars)
    summary += delimited(kValue, delimited(kTag, tag) + kSimpleValue + raw(static_cast<float>(value)));
  append(kStep + varint(step) + delimited(kSummary, summary));
}

void TensorBoardFile::append(const std::string& fields) const {
  const std::string event = kWallTime + raw(unix_time()) + fields;
  append_to_file(path_, with_checksum(raw<uint64_t>(event.size())) + with_checksum(event));
}

}  // namespace scoria::inline reporting
