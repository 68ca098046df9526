#include "engine/device/cpu/cpu_device.h"

#include <cpuid.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/environment.h"
#include "base/error.h"
#include "base/host.h"
#include "base/module.h"
#include "engine/compiler/kernel_cache.h"
#include "engine/device/agreement.h"
#include "engine/device/cpu/collectives.h"
#include "engine/device/cpu/kernels.h"
#include "engine/device/cpu/rounded_weights.h"
#include "engine/device/world.h"

namespace scoria::cpu {
namespace {

// Blocks of this size keep a layer's activations in cache, and matmuls long enough to repay packing the weights.
constexpr int64_t kRowsForTwoThreads = 512;
constexpr int64_t kTransientBytesForTwoThreads = 8 << 20;
// Element operations that make a task worth handing to another thread.
constexpr int64_t kTaskWork = 32768;

std::string processor_name() {
  std::array<unsigned, 13> words{};
  for (unsigned part = 0; part < 3; ++part) {
    __get_cpuid(0x80000002 + part, &words[4 * part], &words[4 * part + 1], &words[4 * part + 2], &words[4 * part + 3]);
  }
  std::string name = reinterpret_cast<const char*>(words.data());
  name.erase(name.find_last_not_of(' ') + 1);
  return name.erase(0, name.find_first_not_of(' '));
}

class CpuDevice final : public Device {
 public:
  CpuDevice(const Isa& isa, int threads, World* world)
      : workshop_(isa, threads),
        world_(world),
        matmul_choice_(environment_variable("SCORIA_CPU_MATMUL").value_or("auto")) {
    if (matmul_choice_ != "auto" && matmul_choice_ != "own" && matmul_choice_ != "onednn") {
      refuse("SCORIA_CPU_MATMUL is '{}'; it must be auto, own or onednn", matmul_choice_);
    }
  }

  std::string kind() const override { return "cpu"; }

  std::string description() const override {
    return fmt::format("{}, {}{}, {} thread{}", processor_name(), workshop_.isa.name,
                       uses_onednn(DType::bf16) ? " with oneDNN" : "", threads(), threads() == 1 ? "" : "s");
  }

  Target target() const override {
    const Isa& isa = workshop_.isa;
    const int64_t scale = ceil_div(threads(), 2);
    return {.name = isa.march,
            .compiler_flags = {"-march=" + isa.march, "-mprefer-vector-width=512"},
            .fastest_precision = isa.bf16.format,
            .is_faster_in_int16 = isa.name == "avx2",
            .lanes = isa.lanes,
            .batch_block_rows = kRowsForTwoThreads * scale,
            .transient_bytes = kTransientBytesForTwoThreads * scale,
            .attention_scratch_bytes = [isa, count = threads()](const AttentionOp& op) {
              return int64_t{sizeof(Word)} * (op.backward ? attention_backward_scratch_words(op, count)
                                                          : attention_scratch_words(op, isa.simd(op.dtype)));
            }};
  }

  uint64_t available_bytes() const override {
    return available_memory() / (world_ != nullptr ? world_->local_size() : 1);
  }
  void synchronize() override {}
  double seconds_of(const std::function<void()>& work) override {
    const Stopwatch watch;
    work();
    return watch.seconds();
  }
  std::unique_ptr<LoadedPlan> load(const Plan& plan) override;

  double measured_flops(DType precision) override {
    const Simd& simd = workshop_.isa.simd(precision);
    const double of_vectors = best_rate([&] {
      std::vector<double> flops(threads());
      workshop_.pool.parallel_for(threads(), [&](int64_t task, int) { flops[task] = simd.spin(1 << 20); });
      return flops[0] * threads();
    });
    if (!uses_onednn(precision)) return of_vectors;
    // Matrix units are measured by a product that fits the caches.
    const MatmulOp op{.m = 256 * int64_t{threads()},
                      .n = 512,
                      .k = 1024,
                      .operands = precision,
                      .a = {.row = 1024},
                      .b = {.row = 512}};
    std::vector<float> a(op.m * op.k), b(op.k * op.n), c(op.m * op.n);
    const std::array<void*, 3> operands{a.data(), b.data(), c.data()};
    const Kernel& kernel = library_kernel(op);
    return std::max(of_vectors, best_rate([&] {
                      kernel(operands.data());
                      return 2.0 * static_cast<double>(op.m * op.n * op.k);
                    }));
  }

  int threads() const { return workshop_.pool.threads(); }
  Workshop& workshop() { return workshop_; }
  ThreadPool& pool() { return workshop_.pool; }

  const Kernel& library_kernel(const MatmulOp& op) {
    Kernel& kernel = matmuls_[op];
    const bool suits_onednn = !op.is_int16 && !op.widens_b && uses_onednn(op.operands);
    // Beyond four rows, vectors no longer keep up with memory, and AMX may.
    if (!kernel && matmul_choice_ != "onednn" && (op.m <= 4 || !suits_onednn))
      kernel = prepare_thin_matmul(op, workshop_);
    if (!kernel && suits_onednn) kernel = prepare_onednn_matmul(op, pool());
    if (!kernel) kernel = prepare_matmul(op, workshop_);
    return kernel;
  }
  const Kernel& library_kernel(const ConvolutionOp& op) {
    Kernel& kernel = convolutions_[op];
    if (!kernel && op.shape.is_depthwise()) kernel = prepare_depthwise(op, workshop_);
    const bool may_be_own = matmul_choice_ != "onednn" && !uses_onednn(op.operands),
               is_narrow = workshop_.isa.lanes <= 8;
    // On AVX-512, Winograd's transforms cost more than they save with fewer channels.
    if (!kernel && may_be_own && (is_narrow || std::min(op.shape.channels, op.shape.outputs) >= 128))
      kernel = prepare_winograd(op, workshop_);
    if (!kernel && may_be_own) kernel = prepare_weight_gradient(op, workshop_);
    if (!kernel && may_be_own && is_narrow && op.shape.role == ConvolutionRole::weight_gradient && op.shape.groups == 1)
      kernel = prepare_convolution(op, workshop_);
    if (!kernel && convolves_with_onednn()) kernel = prepare_onednn_convolution(op, workshop_);
    if (!kernel) kernel = prepare_convolution(op, workshop_);
    return kernel;
  }
  Kernel library_kernel(const AttentionOp& op) {
    return op.backward ? prepare_attention_backward(op, workshop_) : prepare_attention(op, workshop_);
  }
  Kernel library_kernel(const auto& op) { return prepare_only_kernel(op, workshop_); }

 private:
  bool uses_onednn(DType operands) const {
    return matmul_choice_ == "onednn" || (matmul_choice_ == "auto" && operands == DType::bf16 &&
                                          workshop_.isa.name == "avx512-bf16" && has_amx() && has_onednn());
  }

  // It chooses its own instructions, so it would ignore a narrower SCORIA_CPU_ISA.
  bool convolves_with_onednn() const {
    return matmul_choice_ == "onednn" || (matmul_choice_ == "auto" && workshop_.isa.name == supported_isas()[0].name);
  }

  // The best of short trials, since other work on the machine only ever lowers a rate.
  template <class Trial>
  static double best_rate(Trial trial) {
    double best = 0;
    for (const Stopwatch all; all.seconds() < 0.1;) {
      const Stopwatch one;
      const double flops = trial();
      best = std::max(best, flops / one.seconds());
    }
    return best;
  }

  Workshop workshop_;
  World* world_;
  std::string matmul_choice_;
  std::map<MatmulOp, Kernel> matmuls_;
  std::map<ConvolutionOp, Kernel> convolutions_;
};

class CpuPlan final : public LoadedPlan {
 public:
  CpuPlan(const Plan& plan, CpuDevice& device) : device_(device), rounded_weights_(plan, device.workshop().isa) {
    const CachedKernels cached = find_or_compile(plan.kernels, device.target(), usable_cpus());
    facts_.kernels_compiled = cached.compiled;
    for (size_t i = 0; i < plan.kernels.size(); ++i) {
      const KernelSource& source = plan.kernels[i];
      const auto entry = reinterpret_cast<Entry>(Module(cached.kernels[i].library).find(cached.kernels[i].symbol));
      if (entry == nullptr) fail("{}: a kernel is missing; delete the folder", cached.kernels[i].library.string());
      kernels_.push_back(
          {entry, source.rows,
           std::clamp<int64_t>(source.work / kTaskWork, 1, std::min<int64_t>(source.rows, device.threads()))});
    }
    arena_.reserve(plan.arena_bytes);
  }
  ~CpuPlan() override {
    if (collectives_ && collectives_->are_in_flight()) arena_.abandon();
  }
  CpuPlan(const CpuPlan&) = delete;
  CpuPlan& operator=(const CpuPlan&) = delete;

  void connect(const Plan& plan, World& world) { collectives_.emplace(plan, arena_.data(), world, device_.pool()); }

  void write(int64_t offset, const void* data, int64_t bytes) override {
    std::memcpy(arena_.data() + offset, data, bytes);
  }
  void read(int64_t offset, void* data, int64_t bytes) override { std::memcpy(data, arena_.data() + offset, bytes); }

  std::function<void()> prepare(const Launch& launch) override {
    if (is_communication(launch.op)) return collectives_->prepare(launch);
    std::vector<void*> operands;
    operands.reserve(launch.operands.size());
    for (const int64_t offset : launch.operands) operands.push_back(arena_.data() + offset);
    return [this, kernel = kernel_for(launch), operands] {
      kernel(operands.data());
      if (collectives_) collectives_->make_progress();
    };
  }

 private:
  using Entry = void (*)(void* const* operands, const int32_t* constants, int64_t begin, int64_t end);
  struct Generated {
    Entry entry;
    int64_t rows, tasks;

    // Kernels are built without the sanitizer's record of function types.
    __attribute__((no_sanitize("function"))) void run(void* const* operands, const int32_t* constants,
                                                      int64_t task) const {
      entry(operands, constants, rows * task / tasks, rows * (task + 1) / tasks);
    }
  };

  Kernel kernel_for(const Launch& launch) {
    if (Kernel kernel = rounded_weights_.kernel_for(launch, device_.workshop())) return kernel;
    const auto of_library = [&]<class Kind>(const Kind& op) -> Kernel {
      if constexpr (kHasOwnKernels<Kind>) return device_.library_kernel(op);
      return {};
    };
    if (Kernel kernel = std::visit(of_library, launch.op)) return kernel;
    return [kernel = kernels_[std::get<GeneratedOp>(launch.op).kernel], constants = launch.constants,
            &pool = device_.pool()](void* const* operands) {
      pool.parallel_for(kernel.tasks, [&](int64_t task, int) { kernel.run(operands, constants.data(), task); });
    };
  }

  CpuDevice& device_;
  RoundedWeights rounded_weights_;
  HugePages arena_;
  std::vector<Generated> kernels_;
  std::optional<Collectives> collectives_;
};

std::unique_ptr<LoadedPlan> CpuDevice::load(const Plan& plan) {
  auto loaded = std::make_unique<CpuPlan>(plan, *this);
  if (world_ != nullptr || has_communication(plan)) loaded->connect(plan, World::current());
  return loaded;
}

}  // namespace

std::unique_ptr<Device> make_device(const Isa& isa, int threads, World* world) {
  return std::make_unique<CpuDevice>(isa, threads, world);
}

}  // namespace scoria::cpu
