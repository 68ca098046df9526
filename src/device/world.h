#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "device/device.h"

namespace scoria {

class Transport;
class RollCall;

// The ranks of a job. For the main thread alone.
class World {
 public:
  // Joins on first use. Outside a launcher it has one rank and MPI is never loaded.
  static World& current();

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(hosts_.size()); }
  // Among the ranks of this host.
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }
  const std::string& host_of(int rank) const { return hosts_[rank]; }
  // "rank 3 on node7", or "ranks 0, 1 on node6 and rank 3 on node7".
  std::string names_of(const std::vector<int>& ranks) const;
  // This rank's share of the processors that it may use; 0 if there are more ranks than those.
  int own_cpus() const { return own_cpus_; }

  // Every rank's bytes, by rank; also serves as a barrier.
  std::vector<std::string> exchange(std::string_view own);
  // For every later wait (default 300), stretched by scaled_timeout.
  void set_timeout(double seconds);
  double timeout() const { return timeout_; }

  // Polls `is_done`. At the timeout it fails, naming the ranks that are not waiting for others themselves. That
  // includes this one while `is_held_by_own_device`.
  void await(const std::function<bool()>& is_done, const std::function<bool()>& is_held_by_own_device = {});
  // Only with several ranks.
  Transport& transport() const { return *transport_; }

 private:
  friend class RankEnding;
  World();
  ~World();
  // Null before the first use, and with one rank.
  static World* joined();
  void share_out_cpus();
  // -1 stands for a rank that is leaving.
  std::vector<int> exchange_sizes(int own);
  void pause(double waited_seconds) const;
  [[noreturn]] void time_out(const std::function<bool()>& is_held_by_own_device);

  int rank_ = 0, local_rank_ = 0, local_size_ = 1, own_cpus_ = 0;
  std::vector<std::string> hosts_;
  double timeout_;
  Transport* transport_ = nullptr;
  std::unique_ptr<RollCall> roll_call_;
};

// --device auto|cpu|hip|cuda for this rank: the GPU of its local rank, or its only visible one; or a CPU device, with
// its share of the cores when `threads` is 0. All ranks call it, and later load their plans, at the same point. With
// one rank it is open_device.
std::unique_ptr<Device> open_rank_device(const std::string& name, int threads);

}  // namespace scoria
