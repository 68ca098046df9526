#pragma once

// Collectives among CPU ranks, as messages between pairs and sums in the members' order. MPI's own non-blocking ones
// allocate and copy through temporaries, and leave the order of a sum open.

#include <deque>
#include <functional>
#include <map>
#include <memory>

#include "engine/compiler/plan.h"
#include "engine/device/cpu/thread_pool.h"

namespace scoria::inline device {
class World;
}

namespace scoria::cpu {

// What a message is for. Its tag holds this, the type, and a number for its group, so that tools can tell them apart.
struct MessageTag {
  static constexpr int kKinds = 10, kTypes = 16, kGroups = 199;
  // Beside the kinds of collective: the second half of an all-reduce.
  static constexpr int kSummedPart = kKinds - 1;

  static constexpr int of(int kind, DType dtype, int group) {
    return kind + kKinds * (static_cast<int>(dtype) + kTypes * group);
  }
  static constexpr int kind(int tag) { return tag % kKinds; }
  static constexpr DType dtype(int tag) { return static_cast<DType>(tag / kKinds % kTypes); }
};

// Those of one loaded plan.
class Collectives {
 public:
  // All ranks make theirs at the same point.
  Collectives(const Plan& plan, char* arena, World& world, ThreadPool& pool);
  ~Collectives();
  Collectives(const Collectives&) = delete;
  Collectives& operator=(const Collectives&) = delete;

  // For one of the plan's own CollectiveOps or WaitOps.
  std::function<void()> prepare(const Launch& launch);
  // MPI moves messages only while it is called, so this belongs between launches.
  void make_progress();
  // If so after an error, MPI may still write to the arena.
  bool are_in_flight() const { return !in_flight_.empty(); }

 private:
  class Exchange;
  void add(const FunctionPlan& function, char* arena);

  World& world_;
  ThreadPool& pool_;
  std::vector<std::unique_ptr<Exchange>> exchanges_;
  std::map<const Launch*, Exchange*> by_launch_;
  std::deque<std::vector<char>> scratches_;  // Each serves one exchange at a time.
  std::vector<Exchange*> in_flight_;         // In the order of their starts.
};

}  // namespace scoria::cpu
