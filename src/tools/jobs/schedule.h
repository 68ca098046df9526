#pragma once

// The order in which a runner starts jobs, and so how long it takes.

#include <set>
#include <vector>

namespace scoria::jobs {

// What scheduling knows of a job.
struct Task {
  double seconds = 0;
  int slots = 1;
  bool is_serial = false;
  std::vector<int> after;
  bool is_barrier = false;  // It is never started, and ends with the last that it comes after.

  // A serial task fills them all.
  int lanes_taken(int lanes) const { return is_serial || slots > lanes ? lanes : slots; }
};

// Those with the numbers in `members`, which ascend, and include all that they come after.
std::vector<Task> tasks_among(const std::vector<Task>& tasks, const std::vector<int>& members);

// The tasks that can start, widest first, then by the longest chain that waits on them, then in their own order.
// A runner starts none ahead of the first, so a wide task is never starved by narrow ones.
class Backlog {
 public:
  explicit Backlog(const std::vector<Task>& tasks);

  bool has_ready() const { return !ready_.empty(); }
  int first() const { return order_[*ready_.begin()]; }
  void take_first() { ready_.erase(ready_.begin()); }
  void put_back(int task) { ready_.insert(places_[task]); }
  void finish(int task);

 private:
  std::vector<std::vector<int>> followers_;
  std::vector<int> awaited_, order_, places_;
  std::vector<bool> is_barrier_;
  std::set<int> ready_;  // Places in the order.
};

// The seconds that a runner with so many lanes takes, if the tasks take theirs.
double finish_time(const std::vector<Task>& tasks, int lanes);

}  // namespace scoria::jobs
