#include "engine/compiler/memory.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "engine/graph/types.h"

namespace scoria::inline compiler {
namespace {

// Calls start(i) and end(i) for each buffer in the order of time.
template <class Start, class End>
void walk(const std::vector<Lifetime>& buffers, Start start, End end) {
  std::vector<std::pair<int64_t, size_t>> events;  // Odd times are ends.
  for (size_t i = 0; i < buffers.size(); ++i) {
    events.emplace_back(2 * buffers[i].first, i);
    events.emplace_back(2 * buffers[i].last + 1, i);
  }
  std::ranges::sort(events);
  for (const auto& [time, i] : events) time % 2 == 0 ? start(i) : end(i);
}

class Heap {
 public:
  int64_t size() const { return size_; }

  int64_t allocate(int64_t bytes) {
    auto fit = by_size_.lower_bound({bytes, 0});
    if (fit == by_size_.end()) {
      const bool ends_free = !gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_;
      const int64_t missing = bytes - (ends_free ? gaps_.rbegin()->second : 0);
      release(std::exchange(size_, size_ + missing), missing);
      fit = by_size_.lower_bound({bytes, 0});
    }
    const auto [length, offset] = *fit;
    remove(gaps_.find(offset));
    if (length > bytes) release(offset + bytes, length - bytes);
    return offset;
  }

  void release(int64_t offset, int64_t bytes) {
    if (const auto after = gaps_.find(offset + bytes); after != gaps_.end()) bytes += remove(after);
    if (auto before = gaps_.lower_bound(offset); before != gaps_.begin()) {
      --before;
      if (before->first + before->second == offset) {
        offset = before->first;
        bytes += remove(before);
      }
    }
    gaps_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }

 private:
  int64_t remove(std::map<int64_t, int64_t>::iterator gap) {
    const int64_t length = gap->second;
    by_size_.erase({length, gap->first});
    gaps_.erase(gap);
    return length;
  }

  std::map<int64_t, int64_t> gaps_;  // Offset to length.
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t size_ = 0;
};

}  // namespace

int64_t place_buffers(std::vector<Lifetime>& buffers) {
  Heap heap;
  const auto room = [&](size_t i) { return round_up(std::max<int64_t>(buffers[i].bytes, 1), kAlignment); };
  walk(
      buffers, [&](size_t i) { buffers[i].offset = heap.allocate(room(i)); },
      [&](size_t i) { heap.release(buffers[i].offset, room(i)); });
  return heap.size();
}

void verify_placement(const std::vector<Lifetime>& buffers, int64_t bytes) {
  std::map<int64_t, int64_t> alive{{-1, 0}, {bytes, bytes}};  // Start to end, between two fences.
  const auto start = [&](size_t i) {
    const int64_t begin = buffers[i].offset, end = begin + buffers[i].bytes;
    const auto after = alive.lower_bound(begin);
    if (begin < 0 || after == alive.end() || after->first < end || std::prev(after)->second > begin) {
      fail("internal error: the memory plan reuses bytes {} to {} before their last use", begin, end);
    }
    alive[begin] = end;
  };
  walk(buffers, start, [&](size_t i) { alive.erase(buffers[i].offset); });
}

}  // namespace scoria::inline compiler
