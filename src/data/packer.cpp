#include "data/packer.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <sstream>

#include "base/error.h"

namespace scoria::inline data {
namespace {

constexpr size_t kLeastPoolSize = 1000;
constexpr std::array kPartNames{"all", "first-half", "second-half"};

}  // namespace

Part part_named(std::string_view name) {
  const auto* found = std::ranges::find(kPartNames, name);
  if (found == kPartNames.end()) refuse("'{}' is no part of a split", name);
  return static_cast<Part>(found - kPartNames.begin());
}

const char* name_of(Part part) { return kPartNames[static_cast<int>(part)]; }

Packer::Packer(const CorpusSplit& split, int64_t seq_len, Part part)
    : split_(&split),
      part_(part),
      first_(part == Part::second_half ? split.documents() / 2 : 0),
      documents_(part == Part::first_half ? split.documents() / 2 : split.documents() - first_),
      row_(seq_len + 1) {
  if (documents_ == 0 || (part != Part::whole && split.documents() < 2))
    refuse("the corpus has too few validation documents to halve them; prepare it with more text");
}

void Packer::add_to_pool(int64_t arrival) { pool_.emplace(split_->document_length(document_of(arrival)), arrival); }

void Packer::refill() {
  while (pool_.size() < kLeastPoolSize) {
    const int64_t next = document_of(arrived_);
    // A half is often smaller than the pool, and would be scored with some documents twice and others never.
    if (part_ != Part::whole && next == first_ && !pool_.empty()) return;
    for (int64_t left = std::min(split_->chunk_end(next), first_ + documents_) - next; left > 0; --left)
      add_to_pool(arrived_++);
  }
}

void Packer::fill_row() {
  for (std::span<int32_t> room = row_; !room.empty();) {
    refill();
    auto chosen = pool_.upper_bound({std::ssize(room), INT64_MAX});
    if (chosen != pool_.begin()) chosen = pool_.lower_bound({std::prev(chosen)->first, 0});
    const int64_t length = std::min(chosen->first, std::ssize(room));
    split_->read(document_of(chosen->second), room.first(length));
    room = room.subspan(length);
    pool_.erase(chosen);
  }
}

void Packer::next_batch(std::span<int32_t> inputs, std::span<int32_t> targets) {
  for (int64_t start = 0; start < std::ssize(inputs); start += std::ssize(row_) - 1) {
    fill_row();
    std::copy(row_.begin(), row_.end() - 1, inputs.begin() + start);
    std::copy(row_.begin() + 1, row_.end(), targets.begin() + start);
  }
}

int64_t Packer::epoch() const { return std::max<int64_t>(arrived_ - 1, 0) / documents_ + 1; }

std::string Packer::position() const {
  std::string text = std::to_string(arrived_);
  for (const auto& [length, arrival] : pool_) text += " " + std::to_string(arrival);
  return text;
}

void Packer::restore(std::string_view position) {
  std::istringstream numbers{std::string(position)};
  numbers >> arrived_;
  pool_.clear();
  const std::vector<int64_t> pooled(std::istream_iterator<int64_t>(numbers), {});
  if (arrived_ < 0 || std::ranges::any_of(pooled, [&](int64_t arrival) { return arrival < 0 || arrival >= arrived_; }))
    refuse("the checkpoint's position in the corpus is damaged");
  for (const int64_t arrival : pooled) add_to_pool(arrival);
}

}  // namespace scoria::inline data
