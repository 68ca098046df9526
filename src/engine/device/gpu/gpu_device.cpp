#include "engine/device/gpu/gpu_device.h"

#include <set>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/text.h"
#include "engine/compiler/gpu/library_product.h"
#include "engine/compiler/parallel/collectives.h"
#include "engine/device/agreement.h"
#include "engine/device/gpu/arena.h"
#include "engine/device/gpu/collectives.h"
#include "engine/device/gpu/common_methods.h"
#include "engine/device/gpu/library_mark.h"
#include "engine/device/gpu/verdicts.h"

namespace scoria::gpu {
namespace {

// Left to the desktop, the runtime's own buffers and a vendor library's workspace.
constexpr uint64_t kReservedBytes = 384 << 20;
constexpr size_t kMostWarnings = 3;

std::vector<const Launch*> library_launches(const Plan& plan) {
  std::vector<const Launch*> launches;
  for (const auto& [name, function] : plan.functions) {
    for (const Launch& launch : function.launches) {
      if (!std::holds_alternative<GeneratedOp>(launch.op) && !is_communication(launch.op)) launches.push_back(&launch);
    }
  }
  return launches;
}

class GpuDevice final : public Device {
 public:
  GpuDevice(const GpuInfo& gpu, const GpuOptions& chosen, World* world)
      : options(chosen),
        stream(gpu),
        probes(stream),
        libraries(chosen.uses_libraries ? find_gemm_libraries(stream) : GemmLibraries()) {
    barred_libraries = drop_barred_libraries(libraries, gpu);
    if (world != nullptr) communicators.emplace(stream, *world);
  }

  std::string kind() const override { return kind_of(stream.info().vendor); }
  std::string description() const override {
    return fmt::format("{} ({}), {}", stream.info().product, stream.info().architecture, stream.driver().release());
  }
  Target target() const override { return stream.target(); }
  uint64_t available_bytes() const override { return std::max(stream.free_bytes(), kReservedBytes) - kReservedBytes; }
  uint64_t available_for(const Plan& plan) const override {
    std::set<RankGroup> groups = communicators ? communicators->groups() : std::set<RankGroup>();
    const int64_t taken = communicator_bytes(groups.size());
    groups.merge(groups_of(plan));
    return std::max<int64_t>(static_cast<int64_t>(available_bytes()) + taken - communicator_bytes(groups.size()), 0);
  }
  double measured_flops(DType precision) override { return probes.peak_flops(precision); }
  std::unique_ptr<LoadedPlan> load(const Plan& plan) override;
  void synchronize() override { stream.wait(); }
  double seconds_of(const std::function<void()>& work) override { return stream.seconds_of(work); }

  void report(const std::set<std::string>& problems) const {
    if (options.is_strict && !problems.empty()) fail("{}", *problems.begin());
    size_t shown = 0;
    for (const std::string& problem : problems) {
      if (++shown > kMostWarnings)
        return warn("and {} more such; scoria doctor --self-test writes a report for the bug tracker",
                    problems.size() - kMostWarnings);
      warn("{}", problem);
    }
  }

  const GpuOptions options;
  Stream stream;
  Probes probes;
  GemmLibraries libraries;
  std::set<std::string> barred_libraries;
  std::optional<Communicators> communicators;
};

class GpuPlan final : public LoadedPlan {
 public:
  GpuPlan(const Plan& plan, GpuDevice& device) : device_(device), stream_(device.stream), kernels_(plan.kernels) {
    const int compiled_before = stream_.kernels_compiled();
    // Before the arena is made, since the trials need memory too.
    const std::vector<const Launch*> launches = library_launches(plan);
    std::vector<Choice> choices = device.options.forced_method
                                      ? force(launches)
                                      : choose_methods(stream_, device.libraries, launches, kernels_, device.options);
    facts_.problems = device.barred_libraries;
    if (device.communicators) agree_on_methods(World::current(), launches, stream_.target(), device.libraries, choices);
    for (size_t i = 0; i < launches.size(); ++i) {
      methods_[launches[i]] = choices[i].method;
      facts_.methods.insert(fmt::format("{}: {}", launches[i]->name, choices[i].method.name));
      facts_.problems.insert(choices[i].problems.begin(), choices[i].problems.end());
      facts_.is_tuning_unfinished |= !choices[i].is_final;
    }
    facts_.kernels_compiled = stream_.kernels_compiled() - compiled_before;
    device.report(facts_.problems);
    if (device.communicators) collectives_.emplace(plan, *device.communicators);
    arena_.emplace(plan, stream_, device.probes);
    upload_tables(plan);
  }
  // Queued work may still use the memory.
  ~GpuPlan() override {
    if (device_.communicators) device_.communicators->settle();
    stream_.settle();
  }
  GpuPlan(const GpuPlan&) = delete;
  GpuPlan& operator=(const GpuPlan&) = delete;

  void write(int64_t offset, const void* data, int64_t bytes) override { arena_->write(offset, data, bytes); }
  void read(int64_t offset, void* data, int64_t bytes) override { arena_->read(offset, data, bytes); }

  std::function<void()> prepare(const Launch& launch) override {
    if (std::holds_alternative<WaitOp>(launch.op)) return collectives_->prepare_wait(launch);
    if (std::holds_alternative<CollectiveOp>(launch.op))
      return collectives_->prepare_start(launch, arena_->at(launch.operands.front()), arena_->at(launch.operands[1]),
                                         arena_->at(launch.operands.back()));
    const auto* generated = std::get_if<GeneratedOp>(&launch.op);
    const Method method =
        generated != nullptr ? Method{.kernels = {kernels_[generated->kernel]}} : methods_.at(&launch);
    std::function<void()> work = bind_method(stream_, arena_->with_offsets_from_base(launch), method, arena_->base(),
                                             static_cast<int64_t*>(tables_.get()) + table_starts_.at(&launch));
    if (!work) fail("{} no longer takes {}; delete {}", method.name, launch.name, tuning_folder().string());
    return work;
  }

  // The first run is left as it is: libraries load their kernels in it, and most functions have no second.
  // Collectives are never captured, since a graph would hide their events from the search for a hung GPU.
  std::function<void()> repeatable(std::function<void()> work) override {
    if (!device_.options.uses_graphs) return work;
    return [this, work, runs = int64_t{0}, communicates = false]() mutable {
      if (++runs == 2 && !communicates) work = captured(work);
      const int64_t started_before = collectives_started();
      work();
      communicates = collectives_started() > started_before;
    };
  }

 private:
  int64_t collectives_started() const { return collectives_ ? collectives_->started() : 0; }

  std::vector<Choice> force(const std::vector<const Launch*>& launches) {
    std::vector<Choice> choices;
    std::vector<KernelSource> kernels = kernels_;
    for (const Launch* launch : launches) {
      std::vector<Method> methods = methods_for(*launch, stream_.target(), device_.libraries);
      facts_.most_methods = std::max(facts_.most_methods, static_cast<int>(methods.size()));
      const int number = *device_.options.forced_method;
      const Method& wanted = methods[number < std::ssize(methods) ? number : 0];
      if (device_.options.is_trial) marks_.try_emplace(wanted.library, wanted.library, stream_.info());
      const bool applies =
          wanted.library == nullptr || wanted.library->prepare(library_product(*launch).op, wanted.algorithm);
      choices.push_back({applies ? wanted : methods[0]});
      kernels.insert(kernels.end(), choices.back().method.kernels.begin(), choices.back().method.kernels.end());
    }
    stream_.load(kernels);
    return choices;
  }

  void upload_tables(const Plan& plan) {
    std::vector<int64_t> all;
    for (const auto& [name, function] : plan.functions) {
      for (const Launch& launch : function.launches) {
        table_starts_[&launch] = std::ssize(all);
        const std::vector<int64_t> table = table_of(arena_->with_offsets_from_base(launch));
        all.insert(all.end(), table.begin(), table.end());
      }
    }
    tables_ = stream_.uploaded(all);
  }

  std::function<void()> captured(const std::function<void()>& work) {
    try {
      return stream_.capture(work);
    } catch (const Error& error) {
      const std::string problem = fmt::format("{}, so kernels are launched one by one", error.what());
      if (facts_.problems.insert(problem).second) device_.report({problem});
      return work;
    }
  }

  GpuDevice& device_;
  Stream& stream_;
  std::vector<KernelSource> kernels_;
  std::map<const GemmLibrary*, LibraryMark> marks_;
  std::map<const Launch*, Method> methods_;
  std::map<const Launch*, int64_t> table_starts_;
  std::optional<Collectives> collectives_;
  std::optional<Arena> arena_;
  Owned tables_;
};

std::unique_ptr<LoadedPlan> GpuDevice::load(const Plan& plan) {
  if (!communicators && has_communication(plan)) communicators.emplace(stream, World::current());
  return std::make_unique<GpuPlan>(plan, *this);
}

std::optional<int> number_in(const char* variable) {
  const auto text = environment_variable(variable);
  if (!text) return std::nullopt;
  const std::optional<int> number = whole_number<int>(*text);
  if (number.value_or(-1) < 0) refuse("{} is '{}'; it must be a whole number, 0 or more", variable, *text);
  return number;
}

}  // namespace

GpuOptions GpuOptions::from_environment() {
  return {.forced_method = number_in("SCORIA_GPU_METHOD"),
          .tuning_seconds = number_in("SCORIA_GPU_TUNING_SECONDS").value_or(GpuOptions().tuning_seconds),
          .times_every_method = number_in("SCORIA_GPU_TUNE_ALL").value_or(0) != 0,
          .uses_graphs = number_in("SCORIA_GPU_GRAPHS").value_or(1) != 0,
          .is_strict = number_in("SCORIA_GPU_STRICT").value_or(0) != 0,
          .uses_libraries = number_in("SCORIA_GPU_OWN_KERNELS").value_or(0) == 0};
}

std::unique_ptr<Device> make_device(const GpuInfo& gpu, const GpuOptions& options, World* world) {
  return std::make_unique<GpuDevice>(gpu, options, world);
}

std::vector<KernelSource> kernels_to_run(const Plan& plan, const Target& target, Coverage coverage) {
  if (!target.gpu) return plan.kernels;
  std::vector<KernelSource> kernels = Probes::sources();
  kernels.insert(kernels.end(), plan.kernels.begin(), plan.kernels.end());
  const bool takes_all = coverage == Coverage::every_method;
  for (const Launch* launch : library_launches(plan)) {
    const std::vector<Method> methods = methods_for(*launch, target, {});
    for (const Method& method : methods) {
      if (takes_all || &method == &methods.front() || &method == &methods.back())
        kernels.insert(kernels.end(), method.kernels.begin(), method.kernels.end());
    }
    if (takes_all && std::holds_alternative<MatmulOp>(launch->op))
      std::ranges::move(kernels_round_library(*launch), std::back_inserter(kernels));
  }
  return kernels;
}

}  // namespace scoria::gpu
