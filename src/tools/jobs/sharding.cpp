// The longest goes first, to where it would end soonest. Then the last shard to finish trades with the others.
#include "tools/jobs/sharding.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace scoria::jobs {
namespace {

// Tasks that are placed as one.
struct Unit {
  std::vector<int> members;
  Task shape;
};

std::vector<Unit> units_of(const std::vector<Task>& tasks, int lanes) {
  std::vector<int> leaders(tasks.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  const auto leader_of = [&](int task) {
    while (leaders[task] != task) task = leaders[task] = leaders[leaders[task]];
    return task;
  };
  for (int task = 0; task < std::ssize(tasks); ++task) {
    for (const int earlier : tasks[task].after) {
      const int own = leader_of(task), other = leader_of(earlier);
      leaders[std::max(own, other)] = std::min(own, other);
    }
  }
  std::vector<Unit> units(tasks.size());
  for (int task = 0; task < std::ssize(tasks); ++task) units[leader_of(task)].members.push_back(task);
  std::erase_if(units, [](const Unit& unit) { return unit.members.empty(); });
  for (Unit& unit : units) {
    unit.shape = tasks[unit.members[0]];
    if (unit.members.size() == 1) continue;
    double work = 0;
    for (const int member : unit.members) work += tasks[member].seconds * tasks[member].lanes_taken(lanes);
    const double seconds = std::max(finish_time(tasks_among(tasks, unit.members), lanes), 1e-9);
    unit.shape = {seconds, std::clamp(static_cast<int>(std::lround(work / seconds)), 1, lanes)};
  }
  std::ranges::stable_sort(units, std::greater(), [](const Unit& unit) { return unit.shape.seconds; });
  return units;
}

// A shard's time is that of the tasks which fill every lane, and then that of its longest lane.
class Load {
 public:
  explicit Load(int lanes) : lanes_(lanes) {}

  double end() const { return alone_ + lanes_.back(); }
  double end_of(const Task& task) const { return alone_ + lanes_[width_of(task) - 1] + task.seconds; }

  void add(const Task& task) {
    const int width = width_of(task);
    if (width == std::ssize(lanes_)) {
      alone_ += task.seconds;
      return;
    }
    const double ends = lanes_[width - 1] + task.seconds;
    std::fill_n(lanes_.begin(), width, ends);
    std::rotate(lanes_.begin(), lanes_.begin() + width, std::upper_bound(lanes_.begin() + width, lanes_.end(), ends));
  }

 private:
  int width_of(const Task& task) const { return task.lanes_taken(static_cast<int>(lanes_.size())); }

  double alone_ = 0;
  std::vector<double> lanes_;  // Ascending.
};

class Sharder {
 public:
  Sharder(const std::vector<Task>& tasks, int shards, int lanes)
      : lanes_(lanes), units_(units_of(tasks, lanes)), shards_(shards) {
    std::vector<Load> loads(shards, Load(lanes));
    for (int unit = 0; unit < std::ssize(units_); ++unit) {
      const Task& shape = units_[unit].shape;
      int best = 0;
      // Among equals, the one with the fewest, so that none is left empty.
      const auto cost = [&](int shard) { return std::pair(loads[shard].end_of(shape), shards_[shard].size()); };
      for (int shard = 1; shard < shards; ++shard) best = cost(shard) < cost(best) ? shard : best;
      loads[best].add(shape);
      shards_[best].push_back(unit);
    }
    std::ranges::transform(loads, std::back_inserter(ends_), &Load::end);
  }

  // Counted work and not the clock bounds this, since every machine must stop at the same point.
  void improve(double lower_bound) {
    constexpr double kNearEnough = 1.002;
    while (std::ranges::max(ends_) > kNearEnough * lower_bound && relieve_last()) {
    }
  }

  std::vector<std::vector<int>> members() const {
    std::vector<std::vector<int>> result;
    for (const std::vector<int>& shard : shards_) {
      std::vector<int>& tasks = result.emplace_back();
      for (const int unit : shard) tasks.insert(tasks.end(), units_[unit].members.begin(), units_[unit].members.end());
      std::ranges::sort(tasks);
    }
    return result;
  }

 private:
  static constexpr int kNone = -1;

  static std::vector<int> traded(std::vector<int> shard, int given, int taken) {
    std::erase(shard, given);
    if (taken != kNone) shard.insert(std::ranges::lower_bound(shard, taken), taken);
    return shard;
  }

  double end_of(const std::vector<int>& shard) {
    work_left_ -= std::ssize(shard) + lanes_;
    Load load(lanes_);
    for (const int unit : shard) load.add(units_[unit].shape);
    return load.end();
  }

  bool try_trade(size_t last, size_t other, int given, int taken) {
    std::vector<int> lighter = traded(shards_[last], given, taken), heavier = traded(shards_[other], taken, given);
    const double limit = ends_[last] * (1 - 1e-6), heavier_end = end_of(heavier);
    const double lighter_end = heavier_end < limit ? end_of(lighter) : limit;
    if (lighter_end >= limit) return false;
    std::tie(shards_[last], ends_[last]) = std::pair(std::move(lighter), lighter_end);
    std::tie(shards_[other], ends_[other]) = std::pair(std::move(heavier), heavier_end);
    return true;
  }

  bool relieve_last() {
    const size_t last = std::ranges::max_element(ends_) - ends_.begin();
    std::vector<size_t> others(shards_.size());
    std::iota(others.begin(), others.end(), 0);
    std::ranges::stable_sort(others, {}, [&](size_t shard) { return ends_[shard]; });
    std::erase(others, last);
    for (const bool swaps : {false, true}) {
      for (const size_t other : others) {
        const std::vector<int> offers = swaps ? shards_[other] : std::vector{kNone};
        for (const int given : shards_[last]) {
          for (const int taken : offers) {
            if (work_left_ <= 0) return false;
            if (try_trade(last, other, given, taken)) return true;
          }
        }
      }
    }
    return false;
  }

  int lanes_;
  std::vector<Unit> units_;               // Longest first.
  std::vector<std::vector<int>> shards_;  // Units, ascending.
  std::vector<double> ends_;
  int64_t work_left_ = 20000000;
};

}  // namespace

double lower_bound_of(const std::vector<Task>& tasks, int shards, int lanes) {
  double work = 0, longest = 0;
  for (const Task& task : tasks) {
    work += task.seconds * task.lanes_taken(lanes);
    longest = std::max(longest, task.seconds);
  }
  return std::max(work / lanes / shards, longest);
}

std::vector<std::vector<int>> make_shards(const std::vector<Task>& tasks, int shards, int lanes) {
  Sharder sharder(tasks, shards, lanes);
  sharder.improve(lower_bound_of(tasks, shards, lanes));
  return sharder.members();
}

}  // namespace scoria::jobs
