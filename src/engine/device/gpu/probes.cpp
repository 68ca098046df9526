#include "engine/device/gpu/probes.h"

#include "base/host.h"
#include "engine/compiler/expressions.h"
#include "engine/compiler/gpu/codegen.h"

namespace scoria::gpu {
namespace {

// As kernels/common/checks.h has them.
constexpr int kCheckThreads = 64, kCheckElements = 4096, kSpinTiles = 8;

// All workgroups share the table's one line.
KernelSource probe(const std::string& function) {
  return make_kernel("checks.h", fmt::format("  {}(call);\n", function), int64_t{1} << 31, kCheckThreads, 0);
}
KernelSource probe(const char* function, DType dtype) {
  return probe(fmt::format("{}<{}>", function, stored_type(dtype)));
}

}  // namespace

std::vector<KernelSource> Probes::sources() {
  std::vector<KernelSource> all{probe("set_bytes"), probe("spin", DType::f32), probe("spin", DType::bf16)};
  for (const DType dtype :
       {DType::f32, DType::bf16, DType::f16, DType::i32, DType::i64, DType::boolean, DType::e4m3, DType::e5m2})
    all.insert(all.end(), {probe("fill", dtype), probe("compare", dtype)});
  return all;
}

void Probes::run(const KernelSource& source, void* arena, const std::vector<int64_t>& entries, int64_t groups) {
  stream_.upload(table_.get(), entries.data(), std::ssize(entries) * int64_t{sizeof(int64_t)});
  stream_.launch(stream_.load({source})[0], arena, table_.get(), {groups});
}

void Probes::set_bytes(void* memory, unsigned char byte, int64_t bytes) {
  run(probe("set_bytes"), memory, {bytes, byte}, ceil_div(bytes, 16 * int64_t{kCheckElements}));
}

void Probes::fill(void* arena, const Region& region, Filling filling) {
  run(probe("fill", region.dtype), arena,
      {region.offset, region.elements, region.seed, region.ids, static_cast<int>(filling)},
      ceil_div(region.elements, kCheckElements));
}

Comparison Probes::compare(void* arena, const Region& actual, int64_t expected, float tolerance, bool is_sample) {
  const int64_t groups = ceil_div(actual.elements, kCheckElements);
  std::vector<uint32_t> findings(2 * groups);
  const int64_t bytes = std::ssize(findings) * int64_t{sizeof(uint32_t)};
  const Owned memory = stream_.allocate(bytes);
  // A kernel that never ran must not pass.
  set_bytes(memory.get(), 1, bytes);
  const auto from_arena =
      static_cast<int64_t>(std::bit_cast<uintptr_t>(memory.get()) - std::bit_cast<uintptr_t>(arena));
  run(probe("compare", actual.dtype), arena,
      {actual.offset, actual.elements, actual.seed, actual.ids, expected, from_arena, std::bit_cast<int32_t>(tolerance),
       is_sample ? 1 : 0},
      groups);
  stream_.download(findings.data(), memory.get(), bytes);
  stream_.wait();
  Comparison result;
  for (int64_t group = 0; group < groups; ++group) {
    result.wrong += findings[2 * group];
    result.checksum += findings[2 * group + 1];
  }
  return result;
}

double Probes::peak_flops(DType precision) {
  constexpr double kLongEnough = 0.02;
  constexpr int64_t kGroupsOnUnit = 32;
  const Owned result = stream_.allocate(sizeof(float));
  const KernelSource source = probe("spin", precision);
  stream_.load({source});
  const double of_round = 2.0 * 16 * 16 * 32 * kSpinTiles * kCheckThreads / stream_.target().gpu->wave;
  // The work grows from next to nothing, so that a simulator finishes too.
  int64_t groups = 1, rounds = 1;
  double best = 0;
  for (int long_runs = 0; long_runs < 3 && rounds < (1 << 24);) {
    const Stopwatch watch;
    const double seconds = stream_.seconds_of([&] { run(source, result.get(), {0, rounds}, groups); });
    best = std::max(best, of_round * static_cast<double>(groups * rounds) / std::max(seconds, 1e-6));
    if (watch.seconds() >= kLongEnough) {
      ++long_runs;
    } else {
      (groups < kGroupsOnUnit * stream_.info().compute_units ? groups : rounds) *= 2;
    }
  }
  return best;
}

}  // namespace scoria::gpu
