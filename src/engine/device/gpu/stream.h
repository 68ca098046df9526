#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>

#include "engine/compiler/plan.h"
#include "engine/device/gpu/driver.h"

namespace scoria::gpu {

// Something of the driver's, released with its last owner.
using Owned = std::shared_ptr<void>;

struct LoadedKernel {
  Handle function = nullptr;
  int threads = 0;
  int64_t groups = 0;  // Of one instance.
  int64_t dynamic_shared_bytes = 0;
  std::vector<EncodedTensorMap> tensor_maps;  // A persistent kernel's, for the operands of one launch.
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
  // For destructors: waits for the queued work, and passes over any error.
  void settle() const noexcept;

  uint64_t free_bytes() const;
  Owned allocate(int64_t bytes) const;
  // On the host, where kernels can reach it.
  Owned allocate_pinned(int64_t bytes) const;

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
  EncodedTensorMap encode(const TensorMap& map, void* operand) const;
  void launch(const LoadedKernel& kernel, void* arena, const void* table, Workgroups groups);

  // Queues `work` as one graph from then on. Throws if the driver or a library does not allow that.
  std::function<void()> capture(const std::function<void()>& work);

  void wait();
  // On the GPU's clock.
  double seconds_of(const std::function<void()>& work);

  // For work beside this queue's. A `queue` is handle() or one of these.
  // The new one has the highest priority. HIP then gives it a hardware queue that this one cannot share, and both
  // vendors place its workgroups first.
  Owned new_urgent_stream() const;
  Owned new_marker() const;
  void mark(Handle queue, const Owned& marker) const;
  // Its later work waits until the marker is passed.
  void hold(Handle queue, const Owned& marker) const;
  // True too of one that was never set.
  bool has_passed(const Owned& marker) const;
  bool is_idle(Handle queue) const;

  // From now on the host waits by polling in `waiter`, which may throw, and never inside the driver.
  using Waiter = std::function<void(const std::function<bool()>& is_done)>;
  void wait_through(Waiter waiter);
  void forget_waiter() noexcept { waiter_ = nullptr; }
  // Only with a waiter.
  void wait_for(const Owned& marker) const;
  // Counts a launch. With a waiter it keeps the driver's queue from filling, since a launch would then block.
  void pace();

 private:
  struct Delivery {
    void* data;
    const void* staged;
    int64_t bytes;
  };

  template <class Make>
  Owned make(Make make_it, int (*release)(Handle), std::string_view action) const;
  Owned new_stream(int priority) const;
  bool is_ready(int status) const;
  char* stage(int64_t bytes);
  Owned load_image(std::string bytes) const;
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
  Waiter waiter_;
  std::array<Owned, 2> pace_markers_;
  int64_t paced_launches_ = 0;
  bool is_capturing_ = false;
};

}  // namespace scoria::gpu
