#include "engine/compiler/gpu/merging.h"

#include <algorithm>
#include <map>

namespace scoria::gpu {
namespace {

// What merging may add to the workspace.
constexpr int64_t kSpareBytes = 32 << 20;
// An operation that moves more than this hides the cost of its launch, so it is not taken far from its neighbours,
// whose results may still be in cache.
constexpr int64_t kLargeBytes = 48 << 20, kShortMove = 12;

// Moves operations to earlier launches. On a reversed list, it moves them to later ones.
class Merger {
 public:
  Merger(std::vector<UnplacedLaunch> launches, const std::vector<Buffer>& buffers)
      : launches_(std::move(launches)),
        buffers_(buffers),
        followers_(launches_.size()),
        awaited_(launches_.size()),
        alive_(launches_.size()) {
    find_dependencies();
    for (const auto& [buffer, users] : users_) add_alive(*users.begin(), *users.rbegin() + 1, buffers_[buffer].bytes());
  }

  int64_t most_alive() const { return alive_.empty() ? 0 : std::ranges::max(alive_); }

  std::vector<UnplacedLaunch> run(int64_t limit) {
    std::map<Operation, std::set<int64_t>> ready;
    for (int64_t i = 0; i < std::ssize(launches_); ++i) {
      if (awaited_[i] == 0) ready[launches_[i].launch.op].insert(i);
    }
    std::vector<UnplacedLaunch> merged;
    for (int64_t now = 0; now < std::ssize(launches_); ++now) {
      std::set<int64_t>& equal = ready[launches_[now].launch.op];
      if (!equal.contains(now)) continue;
      std::vector<int64_t> members;
      for (const int64_t other : equal) {
        if (other != now && !may_move(other, now, limit)) break;
        move(other, now);
        members.push_back(other);
      }
      merged.push_back(launches_[now]);
      for (const int64_t member : members) {
        equal.erase(member);
        if (member != now) append(merged.back(), launches_[member]);
        for (const int64_t follower : followers_[member]) {
          if (--awaited_[follower] == 0) ready[launches_[follower].launch.op].insert(follower);
        }
      }
    }
    return merged;
  }

 private:
  static std::set<int> buffers_of(const UnplacedLaunch& launch) {
    std::set<int> buffers;
    for (const BufferOffset& operand : launch.operands) buffers.insert(operand.buffer);
    buffers.erase(kNoBuffer);
    return buffers;
  }

  // Reads may pass each other, and so may writes of pieces.
  void find_dependencies() {
    enum class Access : uint8_t { read, piece, write };
    struct History {
      Access access = Access::write;
      std::vector<int64_t> latest, before;
    };
    std::map<int, History> histories;
    for (int64_t i = 0; i < std::ssize(launches_); ++i) {
      const UnplacedLaunch& launch = launches_[i];
      for (const int buffer : buffers_of(launch)) {
        const Access access = launch.pieces.contains(buffer)    ? Access::piece
                              : launch.written.contains(buffer) ? Access::write
                                                                : Access::read;
        History& history = histories[buffer];
        if (access == Access::write || access != history.access) history = {access, {}, history.latest};
        history.latest.push_back(i);
        for (const int64_t earlier : history.before) followers_[earlier].push_back(i);
        awaited_[i] += std::ssize(history.before);
        if (buffers_[buffer].kind == Buffer::Kind::workspace) users_[buffer].insert(i);
      }
    }
  }

  void add_alive(int64_t from, int64_t to, int64_t bytes) {
    for (int64_t time = from; time < to; ++time) alive_[time] += bytes;
  }

  bool may_move(int64_t from, int64_t to, int64_t limit) const {
    const Launch& launch = launches_[from].launch;
    if (is_communication(launch.op) || launches_[from].loop != kNoNode) return false;
    if (launch.bytes_moved > kLargeBytes * launch.instances && from - to > kShortMove) return false;
    int64_t added = 0;
    for (const int buffer : buffers_of(launches_[from])) {
      if (users_.contains(buffer) && *users_.at(buffer).begin() > to) added += buffers_[buffer].bytes();
    }
    return *std::max_element(alive_.begin() + to, alive_.begin() + from) + added <= limit;
  }

  void move(int64_t from, int64_t to) {
    for (const int buffer : buffers_of(launches_[from])) {
      if (!users_.contains(buffer)) continue;
      std::multiset<int64_t>& users = users_[buffer];
      const int64_t first = *users.begin(), last = *users.rbegin();
      users.erase(users.find(from));
      users.insert(to);
      add_alive(to, first, buffers_[buffer].bytes());
      add_alive(*users.rbegin() + 1, last + 1, -buffers_[buffer].bytes());
    }
  }

  static void append(UnplacedLaunch& into, const UnplacedLaunch& from) {
    into.operands.insert(into.operands.end(), from.operands.begin(), from.operands.end());
    into.written.insert(from.written.begin(), from.written.end());
    into.pieces.insert(from.pieces.begin(), from.pieces.end());
    Launch& launch = into.launch;
    launch.constants.insert(launch.constants.end(), from.launch.constants.begin(), from.launch.constants.end());
    launch.instances += from.launch.instances;
    launch.flops += from.launch.flops;
    launch.bytes_moved += from.launch.bytes_moved;
  }

  std::vector<UnplacedLaunch> launches_;
  const std::vector<Buffer>& buffers_;
  std::vector<std::vector<int64_t>> followers_;
  std::vector<int64_t> awaited_;
  std::vector<int64_t> alive_;                   // Bytes of workspace, at each launch.
  std::map<int, std::multiset<int64_t>> users_;  // Of each workspace buffer.
};

void discount_shared_operands(UnplacedLaunch& next) {
  Launch& launch = next.launch;
  const auto* op = std::get_if<MatmulOp>(&launch.op);
  if (op == nullptr) return;
  for (const int which : {0, 1}) {
    std::set<std::pair<int, int64_t>> distinct;
    for (size_t i = which; i < next.operands.size(); i += launch.extents.size())
      distinct.emplace(next.operands[i].buffer, next.operands[i].bytes);
    const int64_t bytes =
        std::min(op->batch * (which == 0 ? op->m : op->n) * op->k * size_of(op->operands), launch.extents[which].bytes);
    launch.shared_bytes += (launch.instances - std::ssize(distinct)) * bytes;
  }
  launch.bytes_moved -= launch.shared_bytes;
}

}  // namespace

void merge_launches(std::vector<UnplacedLaunch>& launches, const std::vector<Buffer>& buffers, int64_t& busiest_bytes) {
  for (const bool is_first : {true, false}) {
    Merger merger(std::move(launches), buffers);
    if (is_first) busiest_bytes = std::max(busiest_bytes, merger.most_alive());
    launches = merger.run(busiest_bytes + kSpareBytes);
    std::ranges::reverse(launches);
  }
  std::ranges::for_each(launches, discount_shared_operands);
}

}  // namespace scoria::gpu
