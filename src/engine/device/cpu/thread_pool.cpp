#include "engine/device/cpu/thread_pool.h"

#include <pmmintrin.h>

#include <system_error>

#include "base/error.h"

namespace scoria::cpu {
namespace {

// Tens of microseconds, about the gap between two launches.
constexpr int kPauses = 2000;
// Then about a millisecond in which any other process gets the core first.
constexpr int kYields = 2000;

// Denormal operands can cost a hundred cycles each.
class FlushDenormals {
 public:
  FlushDenormals() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
  ~FlushDenormals() { _mm_setcsr(saved_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  unsigned saved_ = _mm_getcsr();
};

template <class Ready>
void spin_until(Ready ready) {
  for (int i = 0; i < kPauses + kYields && !ready(); ++i) i < kPauses ? _mm_pause() : std::this_thread::yield();
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}; lower --threads", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  unclaimed_ = -1;
  unclaimed_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::take_tasks(int thread) {
  for (int32_t left = unclaimed_; left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    call_(context_, tasks_ - left, thread);
    if (--unfinished_ == 0) unfinished_.notify_one();
    left = unclaimed_;
  }
}

void ThreadPool::serve(int thread) {
  const FlushDenormals flush;
  while (unclaimed_ >= 0) {
    take_tasks(thread);
    spin_until([&] { return unclaimed_ != 0; });
    unclaimed_.wait(0);
  }
}

void ThreadPool::run(int64_t tasks, const void* context, Call call) {
  const FlushDenormals flush;
  if (tasks == 1 || workers_.empty()) {
    for (int64_t task = 0; task < tasks; ++task) call(context, task, 0);
    return;
  }
  call_ = call;
  context_ = context;
  unfinished_ = tasks_ = static_cast<int32_t>(tasks);
  unclaimed_ = tasks_;
  unclaimed_.notify_all();
  take_tasks(0);
  spin_until([&] { return unfinished_ == 0; });
  for (int32_t left = unfinished_; left != 0; left = unfinished_) unfinished_.wait(left);
}

}  // namespace scoria::cpu
