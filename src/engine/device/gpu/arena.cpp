#include "engine/device/gpu/arena.h"

#include <cstring>

namespace scoria::gpu {
namespace {

constexpr int64_t kAlignment = 4096;

}  // namespace

Arena::Arena(const Plan& plan, Stream& stream, Probes& probes)
    : stream_(stream),
      host_bytes_(plan.keeps_state_on_host ? plan.state_bytes : 0),
      first_on_gpu_(host_bytes_ / kAlignment * kAlignment),
      on_gpu_(stream.allocate(plan.arena_bytes - first_on_gpu_)) {
  if (host_bytes_ > 0) {
    on_host_ = stream.allocate_pinned(host_bytes_);
    std::memset(on_host_.get(), 0, host_bytes_);
  }
  if (plan.workspace_offset > first_on_gpu_) probes.set_bytes(base(), 0, plan.workspace_offset - first_on_gpu_);
  // NaNs, so that reading what no kernel has written cannot go unnoticed.
  if (plan.arena_bytes > plan.workspace_offset)
    probes.set_bytes(at(plan.workspace_offset), 0xff, plan.arena_bytes - plan.workspace_offset);
}

char* Arena::at(int64_t offset) const {
  if (offset < host_bytes_) return static_cast<char*>(on_host_.get()) + offset;
  return static_cast<char*>(on_gpu_.get()) + (offset - first_on_gpu_);
}

// The host's own copies are in no queue, so they wait for the work before them.
void Arena::write(int64_t offset, const void* data, int64_t bytes) {
  if (offset >= host_bytes_) return stream_.upload(at(offset), data, bytes);
  stream_.wait();
  std::memcpy(at(offset), data, bytes);
}

void Arena::read(int64_t offset, void* data, int64_t bytes) {
  if (offset >= host_bytes_) return stream_.download(data, at(offset), bytes);
  stream_.wait();
  std::memcpy(data, at(offset), bytes);
}

Launch Arena::with_offsets_from_base(Launch launch) const {
  for (int64_t& offset : launch.operands)
    offset = static_cast<int64_t>(std::bit_cast<uintptr_t>(at(offset)) - std::bit_cast<uintptr_t>(base()));
  return launch;
}

}  // namespace scoria::gpu
