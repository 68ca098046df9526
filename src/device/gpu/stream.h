#pragma once

#include <functional>
#include <map>
#include <memory>

#include "compiler/plan.h"
#include "device/gpu/driver.h"

namespace scoria::gpu {

// Something of the driver's, released with its last owner.
using Owned = std::shared_ptr<void>;

struct LoadedKernel {
  Handle function = nullptr;
  int threads = 0;
  int64_t groups = 0;  // Of one instance.
};

// Which of a launch's workgroups run: first, first + step, and so on.
struct Workgroups {
  int64_t count = 0, first = 0, step = 1;
};

// One GPU's queue of work. Only wait() and seconds_of() wait for it.
class Stream {
 public:
  explicit Stream(GpuInfo info);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  const GpuInfo& info() const { return info_; }
  const Driver& driver() const { return driver_; }
  const Target& target() const { return target_; }
  Handle handle() const;

  uint64_t free_bytes() const;
  Owned allocate(int64_t bytes) const;

  // `data` may be changed as soon as this returns.
  void upload(void* memory, const void* data, int64_t bytes);
  // New memory that holds the table.
  Owned uploaded(const std::vector<int64_t>& table);
  // `data` is filled by the next wait().
  void download(void* data, const void* memory, int64_t bytes);

  // False if copies to that GPU must pass through the host.
  bool open_to_peer(const GpuInfo& peer) const;
  void copy_to_peer(void* theirs, void* ours, int64_t bytes) const;

  // Compiles what the cache lacks, and counts that.
  std::vector<LoadedKernel> load(const std::vector<KernelSource>& kernels);
  int kernels_compiled() const { return compiled_; }
  void launch(const LoadedKernel& kernel, void* arena, const void* table, Workgroups groups);

  // Queues `work` as one graph from then on. Throws if the driver or a library does not allow that.
  std::function<void()> capture(const std::function<void()>& work);

  void wait();
  // On the GPU's clock.
  double seconds_of(const std::function<void()>& work);

 private:
  struct Delivery {
    void* data;
    const void* staged;
    int64_t bytes;
  };

  template <class Make>
  Owned make(Make make_it, int (*release)(Handle), std::string_view action) const;
  char* stage(int64_t bytes);
  Handle module_of(const Path& library);

  GpuInfo info_;
  const Driver& driver_;
  Target target_;
  Owned stream_;
  std::map<Path, Owned> modules_;
  std::map<std::string, Handle> functions_;  // By definition.
  int compiled_ = 0;
  // Pinned memory for the copies since the last wait.
  std::vector<Owned> blocks_;
  int64_t staged_bytes_ = 0;
  std::vector<Delivery> deliveries_;
};

}  // namespace scoria::gpu
