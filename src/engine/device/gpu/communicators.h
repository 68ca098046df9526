#pragma once

#include <deque>
#include <set>

#include "engine/device/gpu/ccl.h"
#include "engine/device/gpu/stream.h"
#include "engine/device/watchdog.h"
#include "engine/device/world.h"

namespace scoria::gpu {

// One GPU's connections to the other ranks', which its plans share. While it lives, no wait for the GPU outlasts the
// world's timeout.
class Communicators final : public DeviceWatch {
 public:
  // Of one collective.
  struct Events {
    Owned has_input, has_result;
  };

  Communicators(Stream& stream, World& world);
  ~Communicators() override;
  Communicators(const Communicators&) = delete;
  Communicators& operator=(const Communicators&) = delete;

  Stream& stream() const { return stream_; }
  World& world() const { return world_; }
  const Ccl& ccl() const { return ccl_; }

  // All ranks call it with the same groups. Each opens those that it is in and lacks.
  void open(const std::vector<RankGroup>& groups);
  std::set<RankGroup> groups() const;
  // Null once it is aborted.
  const Handle& communicator(const RankGroup& group) const { return communicators_.at(group); }
  // The stream of all collectives. Those of several communicators may deadlock unless the device has them in one order,
  // says NCCL's guide: each holds compute units while it waits for its peers.
  Handle queue() const { return queue_.get(); }
  const Events& new_events();
  // For a call in which the library may wait for the group's other members, as it does to connect them.
  Watchdog guard(const RankGroup& group) const;
  // For a destructor: afterwards no collective is under way. After an error they may never finish, and are aborted.
  void settle() noexcept;

  void check() override;
  bool holds_this_rank() override;
  void abandon(const std::string& reason) override;

 private:
  void abort();

  Stream& stream_;
  World& world_;
  Ccl ccl_;
  Owned queue_;
  std::map<RankGroup, Handle> communicators_;
  std::set<RankGroup> known_;  // Those of all ranks.
  std::deque<Events> events_;
};

}  // namespace scoria::gpu
