#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace scoria::cpu {

// Threads that spin briefly between jobs and then sleep. A job never waits for a thread that has not joined it, so a
// busy machine slows the pool only in proportion.
class ThreadPool {
 public:
  // The caller of parallel_for is one of the threads.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls body(task, thread) for each task, with denormal floats treated as zero. Not reentrant; `body` must not throw.
  template <class Body>
  void parallel_for(int64_t tasks, const Body& body) {
    run(tasks, &body,
        [](const void* context, int64_t task, int thread) { (*static_cast<const Body*>(context))(task, thread); });
  }

 private:
  struct alignas(64) Counter {
    std::atomic<int32_t> value = 0, sleepers = 0;

    template <class Ready>
    void wait_until(Ready ready);
    void wake();
  };

  using Call = void (*)(const void* context, int64_t task, int thread);
  void run(int64_t tasks, const void* context, Call call);
  void take_tasks(int thread);
  void serve(int thread);
  void stop();

  // Written only while no task is unclaimed or running.
  Call call_ = nullptr;
  const void* context_ = nullptr;
  int32_t tasks_ = 0;

  Counter unclaimed_;  // Negative tells the workers to end.
  Counter unfinished_;
  std::vector<std::thread> workers_;
};

}  // namespace scoria::cpu
