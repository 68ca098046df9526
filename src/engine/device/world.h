#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/archive.h"
#include "engine/device/device.h"

namespace scoria::inline device {

class Transport;
class RollCall;

// A device that works on while its rank waits.
class DeviceWatch {
 public:
  virtual ~DeviceWatch() = default;
  // Fails if its exchanges have.
  virtual void check() = 0;
  // Whether it is busy with work that depends on no other rank.
  virtual bool holds_this_rank() = 0;
  // A wait has timed out, and the job is about to end.
  virtual void abandon(const std::string& reason) = 0;
};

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
  // The same for ranks of one host, and for no others.
  int host_number(int rank) const { return host_numbers_[rank]; }
  // "rank 3 on node7", or "ranks 0, 1 on node6 and rank 3 on node7".
  std::string names_of(const std::vector<int>& ranks) const;
  // This rank's share of the processors that it may use; 0 if there are more ranks than those.
  int own_cpus() const { return own_cpus_; }

  // Every rank's value, by rank. See base/archive.h for the types.
  template <class T>
  std::vector<T> all_gather(const T& own) {
    std::vector<T> values;
    for (const std::string& bytes : exchange(to_bytes(own))) values.push_back(from_bytes<T>(bytes));
    return values;
  }
  void barrier() { exchange(""); }
  // For every later wait (default 300), stretched by scaled_timeout.
  void set_timeout(double seconds);
  double timeout() const { return timeout_; }

  // Polls `is_done`. At the timeout it fails, naming the ranks that are not waiting for others themselves.
  void await(const std::function<bool()>& is_done);
  // Null for none.
  void watch(DeviceWatch* device) { device_ = device; }
  // For a destructor, which cannot throw. The next wait fails with it.
  void fail_later(const std::string& message) { late_failure_ = message; }
  // Only with several ranks.
  Transport& transport() const { return *transport_; }

 private:
  friend class RankEnding;
  World();
  ~World();
  // Null before the first use, and with one rank.
  static World* joined();
  std::vector<std::string> exchange(std::string_view own);
  void find_neighbours();
  void share_out_cpus();
  // -1 stands for a rank that is leaving.
  std::vector<int> exchange_sizes(int own);
  void pause(double waited_seconds) const;
  bool is_held_by_own_device() const { return device_ != nullptr && device_->holds_this_rank(); }
  bool has_lost_a_peer() const;
  std::string cause_of_timeout();

  int rank_ = 0, local_rank_ = 0, local_size_ = 1, own_cpus_ = 0;
  std::vector<std::string> hosts_;
  std::vector<int> host_numbers_{0};
  double timeout_;
  Transport* transport_ = nullptr;
  std::unique_ptr<RollCall> roll_call_;
  DeviceWatch* device_ = nullptr;
  std::string late_failure_;
};

// --device auto|cpu|hip|cuda for this rank: the GPU of its local rank, or its only visible one; or a CPU device, with
// its share of the cores when `threads` is 0. All ranks call it, and later load their plans, at the same point. With
// one rank it is open_device.
std::unique_ptr<Device> open_rank_device(const std::string& name, int threads);

}  // namespace scoria::inline device
