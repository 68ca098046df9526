#include "data/packer.h"

#include <algorithm>
#include <sstream>

namespace scoria {
namespace {

constexpr size_t kLeastPoolSize = 1000;

}  // namespace

Packer::Packer(const Split& split, int64_t seq_len) : split_(&split), row_(seq_len + 1) {}

void Packer::add_to_pool(int64_t arrival) {
  pool_.emplace(split_->document_length(arrival % split_->documents()), arrival);
}

void Packer::refill() {
  while (pool_.size() < kLeastPoolSize) {
    const int64_t first = arrived_ % split_->documents();
    for (int64_t left = split_->chunk_end(first) - first; left > 0; --left) add_to_pool(arrived_++);
  }
}

void Packer::fill_row() {
  for (std::span<int32_t> room = row_; !room.empty();) {
    refill();
    auto chosen = pool_.upper_bound({std::ssize(room), INT64_MAX});
    if (chosen != pool_.begin()) chosen = pool_.lower_bound({std::prev(chosen)->first, 0});
    const int64_t length = std::min(chosen->first, std::ssize(room));
    split_->read(chosen->second % split_->documents(), room.first(length));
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

int64_t Packer::epoch() const { return std::max<int64_t>(arrived_ - 1, 0) / split_->documents() + 1; }

std::string Packer::position() const {
  std::string text = std::to_string(arrived_);
  for (const auto& [length, arrival] : pool_) text += " " + std::to_string(arrival);
  return text;
}

void Packer::restore(std::string_view position) {
  std::istringstream numbers{std::string(position)};
  numbers >> arrived_;
  pool_.clear();
  for (int64_t arrival = 0; numbers >> arrival;) add_to_pool(arrival);
}

}  // namespace scoria
