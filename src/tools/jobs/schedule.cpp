#include "tools/jobs/schedule.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace scoria::jobs {

std::vector<Task> tasks_among(const std::vector<Task>& tasks, const std::vector<int>& members) {
  std::vector<Task> chosen;
  for (const int member : members) {
    for (int& earlier : chosen.emplace_back(tasks[member]).after)
      earlier = static_cast<int>(std::ranges::lower_bound(members, earlier) - members.begin());
  }
  return chosen;
}

Backlog::Backlog(const std::vector<Task>& tasks)
    : followers_(tasks.size()), awaited_(tasks.size()), order_(tasks.size()), places_(tasks.size()) {
  std::iota(order_.begin(), order_.end(), 0);
  for (const int task : order_) {
    is_barrier_.push_back(tasks[task].is_barrier);
    awaited_[task] = static_cast<int>(tasks[task].after.size());
    for (const int earlier : tasks[task].after) followers_[earlier].push_back(task);
  }
  // From the ends of the chains backwards.
  std::vector<double> chains(tasks.size());
  std::vector<size_t> followers_seen(tasks.size());
  std::vector<int> open;
  std::ranges::copy_if(order_, std::back_inserter(open), [&](int task) { return followers_[task].empty(); });
  while (!open.empty()) {
    const int task = open.back();
    open.pop_back();
    chains[task] += tasks[task].seconds;
    for (const int earlier : tasks[task].after) {
      chains[earlier] = std::max(chains[earlier], chains[task]);
      if (++followers_seen[earlier] == followers_[earlier].size()) open.push_back(earlier);
    }
  }
  std::ranges::stable_sort(order_, std::greater(), [&](int task) {
    return std::tuple(tasks[task].is_serial, tasks[task].slots, chains[task]);
  });
  for (int place = 0; place < std::ssize(order_); ++place) {
    places_[order_[place]] = place;
    if (awaited_[order_[place]] == 0) ready_.insert(ready_.end(), place);
  }
}

void Backlog::finish(int task) {
  for (const int follower : followers_[task]) {
    if (--awaited_[follower] == 0) is_barrier_[follower] ? finish(follower) : put_back(follower);
  }
}

double finish_time(const std::vector<Task>& tasks, int lanes) {
  Backlog backlog(tasks);
  std::multimap<double, int> running;  // By when they end.
  double time = 0;
  for (int free = lanes; backlog.has_ready() || !running.empty();) {
    if (backlog.has_ready() && tasks[backlog.first()].lanes_taken(lanes) <= free) {
      free -= tasks[backlog.first()].lanes_taken(lanes);
      running.emplace(time + tasks[backlog.first()].seconds, backlog.first());
      backlog.take_first();
      continue;
    }
    time = running.begin()->first;
    free += tasks[running.begin()->second].lanes_taken(lanes);
    backlog.finish(running.begin()->second);
    running.erase(running.begin());
  }
  return time;
}

}  // namespace scoria::jobs
