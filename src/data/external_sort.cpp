#include "data/external_sort.h"

#include <endian.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/environment.h"
#include "base/error.h"

namespace scoria::inline data {
namespace {

constexpr int64_t kMostOpenRuns = 128;
constexpr uint64_t kSignBit = uint64_t{1} << 63;
constexpr auto kHasLaterHead = [](const auto* a, const auto* b) { return a->head > b->head; };

}  // namespace

bool ExternalSort::Run::advance() {
  uint64_t size = 0;
  if (!file.read(reinterpret_cast<char*>(&size), sizeof(size)) && file.eof()) return false;
  head.resize(size);
  if (!file.read(head.data(), static_cast<std::streamsize>(size))) fail("a file of sorted rows cannot be read back");
  return true;
}

void ExternalSort::add(std::string record) {
  bytes_ += record.capacity() + sizeof(std::string);
  held_.push_back(std::move(record));
  if (bytes_ > most_bytes_) spill();
}

void ExternalSort::spill() {
  std::ranges::sort(held_);
  write_run([&] { return next_held(); });
  held_.clear();
  bytes_ = taken_ = 0;
}

void ExternalSort::write_run(const std::function<std::optional<std::string>()>& source) {
  if (!folder_) folder_.emplace(scoria_home() / "work");
  const Path path = *folder_ / std::to_string(written_++);
  std::ofstream file(path, std::ios::binary);
  while (const std::optional<std::string> record = source()) {
    const uint64_t size = record->size();
    file.write(reinterpret_cast<const char*>(&size), sizeof(size)) << *record;
  }
  if (!file.flush()) fail_to_store("{}: cannot write rows to sort them: {}", path.string(), system_error_text());
}

void ExternalSort::open_runs() {
  runs_ = std::vector<Run>(std::min(written_ - opened_, kMostOpenRuns));
  for (Run& run : runs_) {
    const Path path = *folder_ / std::to_string(opened_++);
    run.file.open(path, std::ios::binary);
    std::filesystem::remove(path);
    if (run.advance()) heap_.push_back(&run);
  }
  std::ranges::make_heap(heap_, kHasLaterHead);
}

std::optional<std::string> ExternalSort::next_held() {
  return taken_ < held_.size() ? std::optional(std::move(held_[taken_++])) : std::nullopt;
}

std::optional<std::string> ExternalSort::next_merged() {
  if (heap_.empty()) return std::nullopt;
  std::ranges::pop_heap(heap_, kHasLaterHead);
  std::string least = std::move(heap_.back()->head);
  if (heap_.back()->advance()) {
    std::ranges::push_heap(heap_, kHasLaterHead);
  } else {
    heap_.pop_back();
  }
  return least;
}

std::optional<std::string> ExternalSort::next() {
  if (!std::exchange(is_closed_, true)) {
    written_ > 0 ? spill() : static_cast<void>(std::ranges::sort(held_));
    for (open_runs(); opened_ < written_; open_runs()) write_run([&] { return next_merged(); });
  }
  return written_ > 0 ? next_merged() : next_held();
}

SortKey& SortKey::integer(uint64_t value) {
  value = htobe64(value);
  bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value));
  return *this;
}

// A double's bits rise with its size, so the negative ones are turned round, and the others put above them.
SortKey& SortKey::real(double value) {
  const auto bits = std::bit_cast<uint64_t>(value + 0.0);
  return integer((bits & kSignBit) != 0 ? ~bits : bits | kSignBit);
}

SortKey& SortKey::text(std::string_view value) {
  integer(value.size()).bytes_ += value;
  return *this;
}

uint64_t SortedRecord::integer() {
  uint64_t value = 0;
  std::memcpy(&value, rest_.data(), sizeof(value));
  rest_.remove_prefix(sizeof(value));
  return be64toh(value);
}

double SortedRecord::real() {
  const uint64_t bits = integer();
  return std::bit_cast<double>((bits & kSignBit) != 0 ? bits ^ kSignBit : ~bits);
}

std::string_view SortedRecord::text() {
  const size_t size = integer();
  return std::exchange(rest_, rest_.substr(size)).substr(0, size);
}

}  // namespace scoria::inline data
