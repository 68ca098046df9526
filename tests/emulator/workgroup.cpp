#include "emulator/workgroup.h"

#include <algorithm>
#include <array>
#include <bit>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdio>
#include <cstring>
#include <map>
#include <numeric>
#include <optional>
#include <random>
#include <vector>

#include "emulator/hopper.h"

namespace emulator {
namespace {

namespace context = boost::context;

constexpr int kMostThreads = 1024;
constexpr size_t kStackBytes = 256 << 10, kSharedRoom = 256 << 10, kCopyBytes = 16;

class Workgroup {
 public:
  void run(const std::function<void()>& kernel, int threads, const Limits& limits) {
    kernel_ = &kernel;
    limits_ = limits;
    variables_.clear();
    shared_used_ = 0;
    // It comes first, so that static variables count against the same limit.
    if (limits.dynamic_bytes > 0) shared(this, limits.dynamic_bytes);
    for (Copies& copies : std::span(copies_).first(threads)) copies = {};
    std::vector<int> running(threads / limits.wave);
    std::iota(running.begin(), running.end(), 0);
    std::fill_n(has_ended_.begin(), threads, false);
    std::fill_n(is_blocked_.begin(), running.size(), false);
    units_.emplace(std::span(shared_).first(limits.dynamic_bytes));
    for (std::vector<int> at_barrier; !running.empty();) {
      std::ranges::shuffle(running, random_);
      has_moved_ = false;
      std::erase_if(running, [&](int wave) {
        if (run_to_barrier(wave)) at_barrier.push_back(wave);
        return !is_blocked_[wave];
      });
      if (!has_moved_) crash("the waves of a workgroup wait for each other for ever");
      if (running.empty()) running.swap(at_barrier);
    }
    if (!units_->is_idle()) crash("a workgroup ends before its copies or its products do");
  }

  AsyncUnits& units() { return *units_; }
  unsigned shared_address(const void* place) const { return static_cast<const char*>(place) - shared_.data(); }

  void take_part(const Request& request) {
    requests_[machine().thread] = &request;
    scheduler_ = std::move(scheduler_).resume();
  }

  void* shared(const void* site, size_t bytes) {
    const auto [entry, is_new] = variables_.try_emplace(site, shared_used_);
    if (is_new) {
      shared_used_ += (bytes + 127) / 128 * 128;
      if (shared_used_ > limits_.shared_bytes) crash("a kernel uses too much shared memory");
      // Also what lies just beyond.
      std::memset(&shared_[entry->second], 0xff, bytes + 1024);
    }
    return &shared_[entry->second];
  }

  void* dynamic_shared(size_t bytes) {
    if (bytes > limits_.dynamic_bytes) crash("a kernel uses more shared memory than its launch gives it");
    return shared_.data();
  }

  void copy(void* to, const void* from) {
    const size_t offset = static_cast<char*>(to) - shared_.data();
    if (offset >= shared_used_ || offset % kCopyBytes != 0 || std::bit_cast<uintptr_t>(from) % kCopyBytes != 0)
      crash("an asynchronous copy is not aligned, or does not go to shared memory");
    Copies& copies = copies_[machine().thread];
    Copy& made = copies.unfinished.emplace_back(Copy{to, copies.groups, {}});
    if (from != nullptr) std::memcpy(made.bytes.data(), from, kCopyBytes);
    std::memset(to, 0xff, kCopyBytes);
  }

  void commit() { ++copies_[machine().thread].groups; }

  void wait(unsigned groups) {
    Copies& copies = copies_[machine().thread];
    std::erase_if(copies.unfinished, [&](const Copy& one) {
      const bool lands = one.group + groups < copies.groups;
      if (lands) std::memcpy(one.to, one.bytes.data(), kCopyBytes);
      return lands;
    });
  }

 private:
  struct Copy {
    void* to;
    unsigned group;
    std::array<char, kCopyBytes> bytes;
  };
  struct Copies {
    std::vector<Copy> unfinished;
    unsigned groups = 0;  // That have been committed.
  };

  // A thread's fiber is made once, and runs one kernel after another.
  void resume(int thread) {
    context::fiber& fiber = fibers_[thread];
    if (!fiber) {
      fiber = {std::allocator_arg, context::protected_fixedsize_stack(kStackBytes),
               [this](context::fiber&& scheduler) -> context::fiber {
                 for (scheduler_ = std::move(scheduler);; scheduler_ = std::move(scheduler_).resume()) {
                   (*kernel_)();
                   has_ended_[machine().thread] = true;
                 }
               }};
    }
    machine().thread = thread;
    fiber = std::move(fiber).resume();
  }

  // False if the wave has ended instead, or is blocked at an mbarrier.
  bool run_to_barrier(int wave) {
    const int first = wave * limits_.wave;
    while (true) {
      if (is_blocked_[wave] && !units_->has_ended(*static_cast<const void* const*>(requests_[first]->a),
                                                  *static_cast<const unsigned*>(requests_[first]->b)))
        return false;
      is_blocked_[wave] = false;
      has_moved_ = true;
      const Request* example = nullptr;
      int count = 0;
      for (int thread = first; thread < first + limits_.wave; ++thread) {
        if (!has_ended_[thread]) resume(thread);
        if (has_ended_[thread]) continue;
        if (example != nullptr && requests_[thread]->instruction != example->instruction)
          crash("the lanes of a wave have diverged");
        example = requests_[thread];
        ++count;
      }
      if (example == nullptr) return false;
      if (count < limits_.wave) crash("a wave goes on to an instruction that needs all lanes without some of them");
      const std::span lanes = std::span(requests_).subspan(first, limits_.wave);
      switch (example->instruction) {
        case Instruction::barrier:
          return true;
        case Instruction::mbarrier_wait:
          is_blocked_[wave] = true;
          break;
        case Instruction::wgmma:
          units_->start_product(wave, lanes);
          break;
        case Instruction::wgmma_commit:
          units_->commit(wave);
          break;
        case Instruction::wgmma_wait:
          units_->wait(wave, *static_cast<const unsigned*>(example->a));
          break;
        default:
          execute(lanes);
      }
    }
  }

  const std::function<void()>* kernel_ = nullptr;
  Limits limits_{};
  std::array<context::fiber, kMostThreads> fibers_;
  context::fiber scheduler_;
  std::array<const Request*, kMostThreads> requests_{};
  std::array<bool, kMostThreads> has_ended_{};
  std::array<bool, kMostThreads / 32> is_blocked_{};  // By wave.
  bool has_moved_ = false;
  std::optional<AsyncUnits> units_;
  std::array<Copies, kMostThreads> copies_;
  std::minstd_rand random_{std::random_device()()};
  std::map<const void*, size_t> variables_;
  size_t shared_used_ = 0;
  alignas(1024) std::array<char, kSharedRoom> shared_{};
};

// Never destroyed, since that would unwind the fibers.
Workgroup& workgroup() {
  static auto* const only = new Workgroup;
  return *only;
}

}  // namespace

Machine& machine() {
  static Machine only{0,
                      0,
                      0,
                      [](const Request& request) { workgroup().take_part(request); },
                      [](const void* site, unsigned long bytes) { return workgroup().shared(site, bytes); },
                      [](unsigned long bytes) { return workgroup().dynamic_shared(bytes); },
                      [](void* to, const void* from) { workgroup().copy(to, from); },
                      [] { workgroup().commit(); },
                      [](unsigned groups) { workgroup().wait(groups); },
                      to_byte,
                      from_format,
                      [](const void* place) { return workgroup().shared_address(place); },
                      [](const void* barrier, unsigned arrivals) { workgroup().units().set_up(barrier, arrivals); },
                      [](const void* barrier, unsigned bytes) { workgroup().units().arrive(barrier, bytes); },
                      [](void* to, const void* from, unsigned bytes, const void* barrier) {
                        workgroup().units().copy(to, from, bytes, barrier);
                      },
                      [](void* to, const void* map, const int* corner, const void* barrier) {
                        workgroup().units().copy_box(to, *static_cast<const TensorMap*>(map), corner, barrier);
                      }};
  return only;
}

void crash(const std::string& cause) {
  (void)std::fprintf(stderr, "emulated GPU: %s\n", cause.c_str());
  std::abort();
}

void run_workgroup(const std::function<void()>& kernel, unsigned group, int threads, const Limits& limits) {
  machine().group = group;
  workgroup().run(kernel, threads, limits);
}

}  // namespace emulator
