#include "engine/device/gpu/stream.h"

#include <array>
#include <cstring>

#include "base/error.h"
#include "base/host.h"
#include "base/text.h"
#include "engine/compiler/gpu/cubins.h"
#include "engine/compiler/kernel_cache.h"
#include "engine/compiler/toolchain.h"

namespace scoria::gpu {
namespace {

// A step's inputs fit these blocks many times over. Larger transfers, such as a checkpoint's, wait on the way.
constexpr int64_t kBlockBytes = 4 << 20, kMostStagedBytes = 256 << 20;
// The host stays up to twice this far ahead. Drivers queue about a thousand launches, the libraries' among them.
constexpr int64_t kPaceLaunches = 128;

}  // namespace

template <class Make>
Owned Stream::make(Make make_it, int (*release)(Handle), std::string_view action) const {
  handle();
  Handle made = nullptr;
  driver_.check(make_it(&made), action);
  return {made, release};
}

Stream::Stream(GpuInfo info)
    : info_(std::move(info)), driver_(Driver::of(info_.vendor)), target_(target_named(info_.architecture)) {
  target_.gpu->card = card_of(info_.architecture, info_.product, info_.compute_units);
  stream_ = new_stream(0);
}

// Queued work may still use the modules and the pinned blocks.
Stream::~Stream() { driver_.wait_for_stream(stream_.get()); }

Handle Stream::handle() const {
  static thread_local std::pair<const Driver*, int> selected;
  if (selected != std::pair(&driver_, info_.ordinal)) driver_.select(info_.ordinal);
  selected = {&driver_, info_.ordinal};
  return stream_.get();
}

void Stream::settle() const noexcept {
  try {
    driver_.wait_for_stream(handle());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a GPU that cannot be selected runs nothing.
  }
}

uint64_t Stream::free_bytes() const {
  handle();
  size_t free = 0, total = 0;
  driver_.check(driver_.memory_left(&free, &total), "tell how much memory is free");
  return free;
}

Owned Stream::allocate(int64_t bytes) const {
  return make([&](Handle* memory) { return driver_.allocate(memory, std::max<int64_t>(bytes, 1)); },
              driver_.release_memory, fmt::format("allocate {} on {}", format_bytes(bytes), info_.name()));
}

Owned Stream::allocate_pinned(int64_t bytes) const {
  return make([&](Handle* memory) { return driver_.allocate_pinned(memory, bytes, 0); }, driver_.release_pinned,
              fmt::format("pin {} of host memory", format_bytes(bytes)));
}

char* Stream::stage(int64_t bytes) {
  if (staged_bytes_ % kBlockBytes + bytes > kBlockBytes) staged_bytes_ = round_up(staged_bytes_, kBlockBytes);
  if (staged_bytes_ >= kMostStagedBytes) wait();
  const size_t block = staged_bytes_ / kBlockBytes;
  if (block == blocks_.size()) blocks_.push_back(allocate_pinned(kBlockBytes));
  char* place = static_cast<char*>(blocks_[block].get()) + staged_bytes_ % kBlockBytes;
  staged_bytes_ += round_up(bytes, 64);
  return place;
}

void Stream::upload(void* memory, const void* data, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += kBlockBytes) {
    const int64_t part = std::min(bytes - done, kBlockBytes);
    void* staged = std::memcpy(stage(part), static_cast<const char*>(data) + done, part);
    driver_.check(driver_.copy_in(static_cast<char*>(memory) + done, staged, part, handle()), "copy to the GPU");
  }
}

Owned Stream::uploaded(const std::vector<int64_t>& table) {
  const int64_t bytes = std::ssize(table) * int64_t{sizeof(int64_t)};
  Owned memory = allocate(bytes);
  upload(memory.get(), table.data(), bytes);
  return memory;
}

void Stream::download(void* data, const void* memory, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += kBlockBytes) {
    const int64_t part = std::min(bytes - done, kBlockBytes);
    char* staged = stage(part);
    driver_.check(driver_.copy_out(staged, static_cast<char*>(const_cast<void*>(memory)) + done, part, handle()),
                  "copy from the GPU");
    deliveries_.push_back({static_cast<char*>(data) + done, staged, part});
  }
}

bool Stream::open_to_peer(const GpuInfo& peer) const {
  handle();
  return driver_.enable_peer(info_.ordinal, peer.ordinal);
}

void Stream::copy_to_peer(void* theirs, void* ours, int64_t bytes) const {
  driver_.check(driver_.copy_across(theirs, ours, bytes, handle()), "copy to another GPU");
}

void Stream::wait() {
  const std::vector<Delivery> deliveries = std::exchange(deliveries_, {});
  if (waiter_) waiter_([this] { return is_idle(handle()); });
  driver_.check(driver_.wait_for_stream(handle()), fmt::format("finish the work on {}", info_.name()));
  for (const Delivery& delivery : deliveries) std::memcpy(delivery.data, delivery.staged, delivery.bytes);
  staged_bytes_ = 0;
}

Owned Stream::new_urgent_stream() const {
  handle();
  int lowest = 0, highest = 0;
  driver_.check(driver_.stream_priorities(&lowest, &highest), "tell the priorities of streams");
  return new_stream(highest);
}

Owned Stream::new_stream(int priority) const {
  return make([&](Handle* stream) { return driver_.make_stream(stream, kNonBlockingStream, priority); },
              driver_.release_stream, "make a stream");
}

Owned Stream::new_marker() const {
  return make([&](Handle* event) { return driver_.make_event(event, kUntimedEvent); }, driver_.release_event,
              "make an event");
}

void Stream::mark(Handle queue, const Owned& marker) const {
  driver_.check(driver_.record_event(marker.get(), queue), "record an event");
}

void Stream::hold(Handle queue, const Owned& marker) const {
  driver_.check(driver_.wait_for_event(queue, marker.get(), 0), "make a stream wait for an event");
}

bool Stream::is_ready(int status) const {
  if (status != 0 && status != kNotReady) driver_.check(status, fmt::format("finish the work on {}", info_.name()));
  return status == 0;
}

bool Stream::has_passed(const Owned& marker) const { return is_ready(driver_.query_event(marker.get())); }

bool Stream::is_idle(Handle queue) const { return is_ready(driver_.query_stream(queue)); }

void Stream::wait_through(Waiter waiter) {
  waiter_ = std::move(waiter);
  pace_markers_ = {new_marker(), new_marker()};
}

void Stream::wait_for(const Owned& marker) const {
  if (!has_passed(marker)) waiter_([&] { return has_passed(marker); });
}

void Stream::pace() {
  if (!waiter_ || is_capturing_ || ++paced_launches_ % kPaceLaunches != 0) return;
  const int64_t turn = paced_launches_ / kPaceLaunches;
  mark(handle(), pace_markers_[turn % 2]);
  wait_for(pace_markers_[(turn + 1) % 2]);
}

// A runtime may read the image again later, so it lives as long as the module.
Owned Stream::load_image(std::string bytes) const {
  const auto image = std::make_shared<std::string>(std::move(bytes));
  const Owned module = make([&](Handle* made) { return driver_.load_module(made, image->c_str()); },
                            driver_.release_module, "load kernels for " + target_.name);
  return {std::make_shared<std::pair<std::shared_ptr<std::string>, Owned>>(image, module), module.get()};
}

Handle Stream::module_of(const Path& library) {
  Owned& module = modules_[library];
  if (std::optional<std::string> cubin = module ? std::nullopt : cubin_beside(library, *target_.gpu)) {
    try {
      module = load_image(std::move(*cubin));
    } catch (const DriverError&) {  // NOLINT(bugprone-empty-catch): a driver older than that ptxas still takes the PTX.
    }
  }
  if (!module) module = load_image(read_file(library));
  return module.get();
}

std::vector<LoadedKernel> Stream::load(const std::vector<KernelSource>& kernels) {
  std::vector<KernelSource> missing = kernels;
  std::erase_if(missing,
                [&](const KernelSource& kernel) { return functions_.contains(kernel_definition(kernel, "")); });
  const CachedKernels cached = find_or_compile(missing, target_, usable_cpus());
  compiled_ += cached.compiled;
  for (size_t i = 0; i < missing.size(); ++i) {
    Handle function = nullptr;
    driver_.check(
        driver_.find_kernel(&function, module_of(cached.kernels[i].library), cached.kernels[i].symbol.c_str()),
        "find a kernel");
    if (const int64_t bytes = dynamic_shared_bytes(missing[i], *target_.gpu); bytes > 0)
      driver_.check(driver_.cuFuncSetAttribute(function, kCudaMostDynamicShared, static_cast<int>(bytes)),
                    fmt::format("give a kernel {} of shared memory", format_bytes(bytes)));
    functions_[kernel_definition(missing[i], "")] = function;
  }
  std::vector<LoadedKernel> loaded;
  loaded.reserve(kernels.size());
  for (const KernelSource& kernel : kernels)
    loaded.push_back({functions_.at(kernel_definition(kernel, "")), kernel.threads, kernel.rows,
                      dynamic_shared_bytes(kernel, *target_.gpu)});
  return loaded;
}

EncodedTensorMap Stream::encode(const TensorMap& map, void* operand) const {
  constexpr uint32_t kAxes = 4, kElementBytes = 2;
  std::array<uint64_t, kAxes> extents{}, strides{};
  std::array<uint32_t, kAxes> box{}, steps{1, 1, 1, 1};
  for (size_t i = 0; i < kAxes; ++i) {
    extents[i] = map.axes[i].extent;
    // The driver checks even a stride that is never used.
    strides[i] = extents[i] == 1 ? 16 : map.axes[i].stride * kElementBytes;
    box[i] = map.axes[i].box;
  }
  handle();
  EncodedTensorMap encoded{};
  driver_.check(driver_.cuTensorMapEncodeTiled(
                    &encoded, kTensorOfUint16, kAxes, static_cast<char*>(operand) + map.offset, extents.data(),
                    &strides[1], box.data(), steps.data(), 0,
                    box[0] * kElementBytes == 64 ? kSwizzleOf64Bytes : kSwizzleOf128Bytes, kPromotionTo128Bytes, 0),
                "describe a tensor");
  return encoded;
}

void Stream::launch(const LoadedKernel& kernel, void* arena, const void* table, Workgroups groups) {
  if (groups.first + groups.count * groups.step > UINT32_MAX) refuse("a tensor is too large for one launch on a GPU");
  if (!kernel.tensor_maps.empty()) groups.count = std::min<int64_t>(groups.count, info_.compute_units);
  pace();
  // HIP counts a launch's threads in 32 bits.
  const int64_t most = INT32_MAX / kernel.threads;
  for (int64_t done = 0; done < groups.count; done += most) {
    auto first = static_cast<unsigned>(groups.first + done * groups.step), step = static_cast<unsigned>(groups.step);
    std::vector<void*> arguments{static_cast<void*>(&arena), static_cast<void*>(&table), &first, &step};
    if (!kernel.tensor_maps.empty()) arguments.push_back(const_cast<EncodedTensorMap*>(kernel.tensor_maps.data()));
    driver_.check(driver_.launch(kernel.function, std::min(groups.count - done, most), 1, 1, kernel.threads, 1, 1,
                                 kernel.dynamic_shared_bytes, handle(), arguments.data(), nullptr),
                  "launch a kernel");
  }
}

std::function<void()> Stream::capture(const std::function<void()>& work) {
  const auto end = [&] {
    is_capturing_ = false;
    return make([&](Handle* made) { return driver_.end_capture(handle(), made); }, driver_.release_capture,
                "capture a graph");
  };
  driver_.check(driver_.begin_capture(handle(), kRelaxedCapture), "capture a graph");
  is_capturing_ = true;
  try {
    work();
  } catch (const Error&) {
    end();
    throw;
  }
  const Owned captured = end();
  const Owned graph = make([&](Handle* made) { return driver_.make_graph(made, captured.get(), 0); },
                           driver_.release_graph, "build a graph");
  // Some releases of HIP still read the capture when the graph runs.
  return [this, captured, graph] {
    pace();
    driver_.check(driver_.launch_graph(graph.get(), handle()), "launch a graph");
  };
}

double Stream::seconds_of(const std::function<void()>& work) {
  const auto record = [&] {
    Owned event =
        make([&](Handle* made) { return driver_.make_event(made, 0); }, driver_.release_event, "make an event");
    driver_.check(driver_.record_event(event.get(), handle()), "record an event");
    return event;
  };
  const Owned start = record();
  work();
  const Owned end = record();
  wait();
  float milliseconds = 0;
  driver_.check(driver_.milliseconds_between(&milliseconds, start.get(), end.get()), "read the clock");
  return 1e-3 * milliseconds;
}

}  // namespace scoria::gpu
