#pragma once

// Runs oneDNN's primitives on our threads.

#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include "engine/device/cpu/onednn/onednn.h"

namespace scoria::cpu {

class PoolAdapter final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit PoolAdapter(Workers workers) : workers_(std::move(workers)) {}
  int get_num_threads() const override { return workers_.threads; }
  bool get_in_parallel() const override { return in_parallel_; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int tasks, const std::function<void(int, int)>& body) override {
    if (in_parallel_) {
      for (int task = 0; task < tasks; ++task) body(task, tasks);
      return;
    }
    workers_.run(tasks, [&](int task) {
      in_parallel_ = true;
      body(task, tasks);
      in_parallel_ = false;
    });
  }

 private:
  static inline thread_local bool in_parallel_ = false;
  Workers workers_;
};

struct PoolStream {
  explicit PoolStream(const Workers& workers) : adapter(workers) {
    dnnl_threadpool_interop_set_max_concurrency(workers.threads);
  }

  PoolAdapter adapter;
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream = dnnl::threadpool_interop::make_stream(engine, &adapter);
};

inline dnnl::memory::data_type type_of(DType dtype) {
  return dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

}  // namespace scoria::cpu
