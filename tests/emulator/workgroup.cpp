#include "emulator/workgroup.h"

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdio>
#include <cstring>
#include <map>
#include <numeric>
#include <random>
#include <vector>

namespace emulator {
namespace {

namespace context = boost::context;

constexpr int kMostThreads = 1024;
constexpr size_t kStackBytes = 256 << 10, kSharedRoom = 256 << 10;

class Workgroup {
 public:
  void run(const std::function<void()>& kernel, int threads, const Limits& limits) {
    kernel_ = &kernel;
    limits_ = limits;
    variables_.clear();
    shared_used_ = 0;
    std::vector<int> running(threads / limits.wave);
    std::iota(running.begin(), running.end(), 0);
    std::fill_n(has_ended_.begin(), threads, false);
    while (!running.empty()) {
      std::ranges::shuffle(running, random_);
      std::erase_if(running, [&](int wave) { return !run_to_barrier(wave * limits.wave); });
    }
  }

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

 private:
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

  // False if the wave has ended instead.
  bool run_to_barrier(int first) {
    while (true) {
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
      if (example->instruction == Instruction::barrier) return true;
      execute(std::span(requests_).subspan(first, limits_.wave));
    }
  }

  const std::function<void()>* kernel_ = nullptr;
  Limits limits_{};
  std::array<context::fiber, kMostThreads> fibers_;
  context::fiber scheduler_;
  std::array<const Request*, kMostThreads> requests_{};
  std::array<bool, kMostThreads> has_ended_{};
  std::minstd_rand random_{std::random_device()()};
  std::map<const void*, size_t> variables_;
  size_t shared_used_ = 0;
  alignas(128) std::array<char, kSharedRoom> shared_{};
};

// Never destroyed, since that would unwind the fibers.
Workgroup& workgroup() {
  static auto* const only = new Workgroup;
  return *only;
}

}  // namespace

Machine& machine() {
  static Machine only{0, 0, [](const Request& request) { workgroup().take_part(request); },
                      [](const void* site, unsigned long bytes) { return workgroup().shared(site, bytes); }};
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
