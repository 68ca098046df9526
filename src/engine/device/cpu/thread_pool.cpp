#include "engine/device/cpu/thread_pool.h"

#include <linux/futex.h>
#include <pmmintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

#include <system_error>

#include "base/error.h"

namespace scoria::cpu {
namespace {

// A few hundred microseconds: longer than most gaps between two launches, and far shorter than a time slice.
constexpr int kPauses = 12000;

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

}  // namespace

// Not std::atomic's wait, which yields first. Beside a busy process, each yield gives up a whole time slice.
template <class Ready>
void ThreadPool::Counter::wait_until(Ready ready) {
  for (int i = 0; i < kPauses && !ready(value); ++i) _mm_pause();
  for (int32_t seen = value; !ready(seen); seen = value) {
    ++sleepers;
    ::syscall(SYS_futex, &value, FUTEX_WAIT_PRIVATE, seen, nullptr);
    --sleepers;
  }
}

void ThreadPool::Counter::wake() {
  if (sleepers > 0) ::syscall(SYS_futex, &value, FUTEX_WAKE_PRIVATE, INT_MAX);
}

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
  unclaimed_.value = -1;
  unclaimed_.wake();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::take_tasks(int thread) {
  for (int32_t left = unclaimed_.value; left > 0;) {
    if (!unclaimed_.value.compare_exchange_weak(left, left - 1)) continue;
    call_(context_, tasks_ - left, thread);
    if (--unfinished_.value == 0) unfinished_.wake();
    left = unclaimed_.value;
  }
}

void ThreadPool::serve(int thread) {
  const FlushDenormals flush;
  while (unclaimed_.value >= 0) {
    take_tasks(thread);
    unclaimed_.wait_until([](int32_t left) { return left != 0; });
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
  unfinished_.value = tasks_ = static_cast<int32_t>(tasks);
  unclaimed_.value = tasks_;
  unclaimed_.wake();
  take_tasks(0);
  unfinished_.wait_until([](int32_t left) { return left == 0; });
}

}  // namespace scoria::cpu
