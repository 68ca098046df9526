// Level 2: copies from the first device to each of the others, through the host and then directly.
#include <algorithm>
#include <span>

#include "base/hash.h"
#include "engine/device/gpu/stream.h"
#include "fleet/messages.h"
#include "tools/doctor/probe.h"

namespace scoria::inline doctor {
namespace {

constexpr int64_t kMostBytes = 32 << 20;

void probe_pair(gpu::Stream& from, const gpu::GpuInfo& other, int number) {
  gpu::Stream to(other);
  const int64_t bytes =
      std::min<int64_t>(kMostBytes, static_cast<int64_t>(std::min(from.free_bytes(), to.free_bytes())) / 256 * 4);
  const gpu::Owned source = from.allocate(bytes), target = to.allocate(bytes);
  std::vector<uint32_t> on_host(bytes / 4);
  const auto checksum = [&] {
    return hash64({reinterpret_cast<const char*>(on_host.data()), static_cast<size_t>(bytes)});
  };
  // With new data for each pair and path, so that a copy which does nothing cannot pass.
  const auto arrives = [&](int path, const std::function<void()>& copy) {
    on_host = noise(bytes / 4, (from.info().ordinal * 4096 + other.ordinal) * 2 + path);
    const uint64_t sent = checksum();
    from.upload(source.get(), on_host.data(), bytes);
    copy();
    std::ranges::fill(on_host, 0);
    to.download(on_host.data(), target.get(), bytes);
    to.wait();
    return checksum() == sent;
  };
  Json result{{"to", number}};
  tell_parent("stage", "through the host");
  result["through_host"] = arrives(0, [&] {
    from.download(on_host.data(), source.get(), bytes);
    from.wait();
    to.upload(target.get(), on_host.data(), bytes);
  });
  tell_parent("stage", "directly");
  result["has_peer_access"] = from.open_to_peer(other);
  const auto copy = [&] { from.copy_to_peer(target.get(), source.get(), bytes); };
  result["direct"] = arrives(1, [&] {
    copy();
    from.wait();
  });
  constexpr int kRepeats = 8;
  const double seconds = from.seconds_of([&] {
    for (int i = 0; i < kRepeats; ++i) copy();
  });
  result["gbps"] = kRepeats * static_cast<double>(bytes) / std::max(seconds, 1e-9) / 1e9;
  tell_parent("pair", result);
}

}  // namespace

void probe_peers(const std::vector<std::string>& devices) {
  gpu::Stream from(gpu_named(devices[0]).value());
  for (int number = 1; number < std::ssize(devices); ++number)
    probe_pair(from, gpu_named(devices[number]).value(), number);
}

}  // namespace scoria::inline doctor
