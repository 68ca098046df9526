// Level 2: memory bandwidth and the rate of fp32 matmul. The problems grow for as long as they are quick, so that a
// simulator or a crawling GPU finishes too.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/environment.h"
#include "engine/device/gpu/gpu_device.h"
#include "engine/graph/recorder.h"
#include "fleet/messages.h"
#include "tools/doctor/probe.h"

namespace scoria::inline doctor {
namespace {

constexpr double kLongestRun = 0.25;

struct Workload {
  const char* name;
  std::array<int64_t, 4> sizes;
  void (*fill)(int64_t size);
  void (*work)(int64_t size);
  double (*amount)(double size);  // In the name's unit.
};

Tensor matrix(const char* name, int64_t rows, int64_t columns) { return state(Scope() / name, {rows, columns}); }
// Real data draws more power than zeros.
void randomize(const char* name, int64_t rows, int64_t columns) {
  assign(matrix(name, rows, columns), rand(Scope() / "noise" / name, {rows, columns}) - 0.5);
}

constexpr int64_t kRow = 1024;
// The last, of 1 GB each way, is larger than any cache.
constexpr Workload kCopy{"memory_gbps",
                         {1 << 6, 1 << 11, 1 << 15, 1 << 18},
                         [](int64_t rows) { randomize("a", rows, kRow); },
                         [](int64_t rows) { assign(matrix("b", rows, kRow), -matrix("a", rows, kRow)); },
                         [](double rows) { return 2 * 4 * kRow * rows / 1e9; }};
constexpr Workload kGemm{
    "gemm_tflops",
    {128, 512, 2048, kFullGemm},
    [](int64_t size) {
      for (const char* name : {"a", "b"}) randomize(name, size, size);
    },
    [](int64_t size) { assign(matrix("c", size, size), matmul(matrix("a", size, size), matrix("b", size, size).t())); },
    [](double size) { return 2 * size * size * size / 1e12; }};

Plan plan_of(const Workload& workload, int64_t size, const Target& target) {
  Recorder recorder({});
  recorder.record("fill", [&] { workload.fill(size); });
  recorder.record("work", [&] { workload.work(size); });
  return compile(recorder.program(), target);
}

struct Timing {
  double seconds = INFINITY, wall_seconds = INFINITY;  // Of one run, by the device's clock and by the host's.
};

Timing best_timing(Session& session, Device& device, double budget_seconds) {
  session.run("fill");
  session.wait();
  Timing best;
  const Stopwatch all;
  for (int round = 0; round < 3 || all.seconds() < budget_seconds; ++round) {
    const int repeats = static_cast<int>(std::clamp(0.01 / best.wall_seconds, 1.0, 64.0));
    const Stopwatch one;
    const double seconds = device.seconds_of([&] {
      for (int i = 0; i < repeats; ++i) session.run("work");
    });
    best = {std::min(best.seconds, std::max(seconds, 1e-9) / repeats),
            std::min(best.wall_seconds, one.seconds() / repeats)};
  }
  return best;
}

// Gives the largest size that it reached, and the rate there.
std::pair<int64_t, double> measure(const Workload& workload, Device& device) {
  std::pair<int64_t, double> last;
  double seconds_a_unit = 0;
  for (const int64_t size : workload.sizes) {
    const double amount = workload.amount(static_cast<double>(size));
    Plan plan = plan_of(workload, size, device.target());
    if (last.first > 0 && (seconds_a_unit * amount > kLongestRun ||
                           static_cast<uint64_t>(plan.arena_bytes) > device.available_bytes() / 2))
      break;
    Session session(std::move(plan), device);
    const Timing timing = best_timing(session, device, size == workload.sizes.back() ? 1 : 0.1);
    seconds_a_unit = timing.wall_seconds / amount;
    last = {size, amount / timing.seconds};
    tell_parent("rate", {{"name", workload.name}, {"size", size}, {"value", last.second}});
  }
  return last;
}

// With the best of all methods. The choice is not stored, or a sick GPU's drops would bind its siblings.
double tuned_gemm_rate(const gpu::GpuInfo& gpu, int64_t size) {
  const TemporaryDirectory choices(scoria_home() / "work");
  const std::unique_ptr<Device> device = gpu::make_device(
      gpu, {.uses_libraries = gpu::GpuOptions::from_environment().uses_libraries, .tuning_folder = choices.path()});
  Session session(plan_of(kGemm, size, device->target()), *device);
  for (const std::string& problem : session.facts().problems)
    tell_parent("caution", {{"code", "kernel_dropped"}, {"message", "has a kernel that fails: " + problem}});
  return kGemm.amount(static_cast<double>(size)) / best_timing(session, *device, size == kFullGemm ? 1 : 0.1).seconds;
}

}  // namespace

std::vector<Plan> speed_plans(const Target& target) {
  std::vector<Plan> plans;
  for (const Workload& workload : {kCopy, kGemm}) {
    for (const int64_t size : workload.sizes) plans.push_back(plan_of(workload, size, target));
  }
  return plans;
}

void probe_speed(Device& device, const std::string& name) {
  tell_parent("stage", "measuring its bandwidth");
  tell_parent("measured", {{kCopy.name, measure(kCopy, device).second}});
  tell_parent("stage", "measuring its matmul");
  auto [size, rate] = measure(kGemm, device);
  if (const std::optional<gpu::GpuInfo> gpu = gpu_named(name)) rate = std::max(rate, tuned_gemm_rate(*gpu, size));
  tell_parent("measured",
              {{kGemm.name, rate}, {"gemm_size", size}, {"peak_tflops", device.measured_flops(DType::f32) / 1e12}});
}

}  // namespace scoria::inline doctor
