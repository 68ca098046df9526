#include "engine/device/gpu/tuning.h"

#include <algorithm>

#include "base/console.h"
#include "base/environment.h"
#include "base/hash.h"
#include "base/host.h"
#include "base/text.h"
#include "engine/compiler/toolchain.h"
#include "engine/device/gpu/trial_process.h"

namespace scoria::gpu {
namespace {

// Timings are noisy, so a method must win by this much to replace one that comes before it.
constexpr double kMargin = 0.98;

std::string library_of(const Method& method) { return method.library != nullptr ? method.library->identity() : ""; }

// Methods that rest on one library, or on Hopper's own instructions. If one is faulty, the others may well be, and each
// hang would cost a minute.
bool are_akin(const Method& a, const Method& b) {
  const auto is_of_hopper = [](const Method& x) {
    return std::ranges::any_of(x.kernels, &KernelSource::is_persistent);
  };
  return a.library != nullptr ? a.library == b.library : is_of_hopper(a) && is_of_hopper(b);
}

// All launches that the same kernels would serve.
struct Case {
  const Launch* launch = nullptr;
  std::vector<Method> methods;
  Path file;
  std::map<std::string, Verdict> verdicts;  // By method.
  double weight = 0;                        // Its share of the work.

  // All but the plain one, which judges them.
  std::span<const Method> rivals() const { return std::span(methods).first(methods.size() - 1); }

  const Verdict* verdict_on(const Method& method) const {
    const auto found = verdicts.find(method.name);
    return found != verdicts.end() && found->second.library == library_of(method) ? &found->second : nullptr;
  }
  bool is(const Method& method, Verdict::Kind kind) const {
    return verdict_on(method) != nullptr && verdict_on(method)->kind == kind;
  }
  void record(const Method& method, Verdict verdict) {
    verdict.library = library_of(method);
    verdicts[method.name] = std::move(verdict);
  }

  // Null if none has passed.
  const Method* fastest() const {
    const Method* best = nullptr;
    for (const Method& method : rivals()) {
      if (is(method, Verdict::Kind::passed) &&
          (best == nullptr || verdict_on(method)->seconds < kMargin * verdict_on(*best)->seconds))
        best = &method;
    }
    return best;
  }

  // Until one has passed, the best guess of our own that is still untried.
  std::vector<const Method*> to_check() const {
    if (fastest() != nullptr) return {};
    for (const Method& method : rivals()) {
      if (method.library == nullptr && verdict_on(method) == nullptr) return {&method};
    }
    return {};
  }
};

class Tuner {
 public:
  Tuner(Stream& stream, const GemmLibraries& libraries, const GpuOptions& options)
      : stream_(stream), libraries_(libraries), options_(options) {
    const GpuInfo& gpu = stream.info();
    setting_ = fmt::format("{} {} {} {} {}", gpu.product, gpu.compute_units, stream.driver().release(),
                           environment_variable("SCORIA_CXX").value_or(""),
                           kernel_key(Probes::sources().front(), stream.target()));
  }

  const Case& add(const Launch& launch) {
    std::vector<Method> methods = methods_for(launch, stream_.target(), libraries_);
    std::string identity = fmt::format("{} {}", setting_, launch.instances);
    for (const Method& method : methods) {
      for (const KernelSource& kernel : method.kernels)
        identity += method.library == nullptr ? kernel_key(kernel, stream_.target()) : "";
    }
    const Path file = (options_.tuning_folder.empty() ? tuning_folder() : options_.tuning_folder) / digest(identity);
    const auto [entry, is_new] = cases_.try_emplace(file, Case{&launch, std::move(methods), file});
    if (is_new) entry->second.verdicts = read_tuning(file).verdicts;
    entry->second.weight += launch.flops + 100 * static_cast<double>(launch.bytes_moved);
    return entry->second;
  }

  void run(std::vector<KernelSource> kernels) {
    const auto add_kernels = [&](const Method& method) {
      kernels.insert(kernels.end(), method.kernels.begin(), method.kernels.end());
    };
    for (auto& [file, next] : cases_) {
      add_kernels(next.fastest() != nullptr ? *next.fastest() : next.methods.front());
      if (is_final(next)) continue;
      open_.push_back(&next);
      add_kernels(next.methods.back());
    }
    std::ranges::move(Probes::sources(), std::back_inserter(kernels));
    stream_.load(kernels);
    if (open_.empty()) return;
    note("checking and timing the kernels for {} on this GPU", count_of(open_.size(), "new shape"));
    std::ranges::stable_sort(open_, std::greater(), &Case::weight);
    if (const std::string obstacle = try_methods(&Case::to_check, INFINITY); !obstacle.empty())
      fail("the kernels cannot be checked on {}: {}\nSCORIA_GPU_METHOD=0 runs them unchecked.", stream_.info().name(),
           obstacle);
    const std::string obstacle =
        try_methods([&](const Case& next) { return to_time(next); }, scaled_timeout(options_.tuning_seconds));
    if (obstacle.empty()) return;
    const auto unfinished = std::ranges::count_if(open_, [&](const Case* next) { return !is_final(*next); });
    warn(
        "tuning is unfinished for {}: {}\nThis run takes kernels that have passed. The next one goes on tuning, so its "
        "speed and its last bits may differ.",
        count_of(unfinished, "shape"), obstacle);
  }

  Choice choice_for(const Case& next) const {
    const Method* fastest = next.fastest();
    Choice choice{fastest != nullptr ? *fastest : next.methods.back(), {}, is_final(next)};
    for (const Method& method : next.rivals()) {
      if (next.is(method, Verdict::Kind::dropped))
        choice.problems.push_back(
            fmt::format("{} is dropped for {}: {}", method.name, next.launch->name, next.verdict_on(method)->reason));
    }
    if (fastest == nullptr)
      choice.problems.push_back(fmt::format("only the plain kernel, which is slow, can run {}", next.launch->name));
    return choice;
  }

 private:
  std::vector<const Method*> to_time(const Case& next) const {
    std::vector<const Method*> methods;
    for (const Method& method : next.rivals()) {
      if (next.verdict_on(method) == nullptr && (method.is_worth_timing || options_.times_every_method))
        methods.push_back(&method);
    }
    return methods;
  }

  bool is_final(const Case& next) const { return next.to_check().empty() && to_time(next).empty(); }

  // Until `wanted` gives no more for any case. Otherwise it says what stopped it.
  std::string try_methods(const std::function<std::vector<const Method*>(const Case&)>& wanted, double seconds) {
    for (const Stopwatch clock;;) {
      std::vector<Attempt> attempts;
      std::vector<Case*> owners;
      for (Case* next : open_) {
        for (const Method* method : wanted(*next)) attempts.push_back({next->launch, method});
        owners.resize(attempts.size(), next);
      }
      if (attempts.empty()) return "";
      if (clock.seconds() >= seconds) return "its time, SCORIA_GPU_TUNING_SECONDS, ran out";
      const AttemptResults results = attempt(attempts, seconds - clock.seconds());
      for (size_t i = 0; i < results.verdicts.size(); ++i) owners[i]->record(*attempts[i].method, results.verdicts[i]);
      for (size_t i = 0; i < results.verdicts.size(); ++i) {
        if (results.verdicts[i].kind == Verdict::Kind::dropped) drop_kin(*attempts[i].method, results.verdicts[i]);
      }
      for (const Case* next : open_) store(*next);
      if (!results.obstacle.empty()) return results.obstacle;
    }
  }

  AttemptResults attempt(const std::vector<Attempt>& attempts, double seconds) {
    if (!is_gpu_exclusive_) {
      AttemptResults results = attempt_in_child(stream_.info(), attempts, seconds);
      if (results.has_opened_gpu) return results;
      is_gpu_exclusive_ = true;
      note(
          "no second process can use {}, as in exclusive-process mode, so kernels are checked in this one. If a "
          "vendor's "
          "library then crashes it, set SCORIA_GPU_OWN_KERNELS=1",
          stream_.info().name());
    }
    return attempt_here(stream_, attempts, seconds);
  }

  // What has failed once is not trusted with any shape.
  void drop_kin(const Method& faulty, const Verdict& verdict) {
    for (Case* next : open_) {
      for (const Method& method : next->rivals()) {
        if (are_akin(faulty, method) && !next->is(method, Verdict::Kind::dropped)) next->record(method, verdict);
      }
    }
  }

  void store(const Case& next) const {
    const Choice choice = choice_for(next);
    write_tuning(next.file, {next.launch->name, next.launch->instances, next.launch->flops, stream_.info().product,
                             stream_.info().address, next.verdicts, choice.method.name, choice.is_final,
                             next.to_check().empty() ? choice.problems : std::vector<std::string>()});
  }

  Stream& stream_;
  const GemmLibraries& libraries_;
  const GpuOptions& options_;
  std::string setting_;  // What all verdicts are only good for.
  std::map<Path, Case> cases_;
  std::vector<Case*> open_;
  bool is_gpu_exclusive_ = false;
};

}  // namespace

std::vector<Choice> choose_methods(Stream& stream, const GemmLibraries& libraries,
                                   const std::vector<const Launch*>& launches, std::vector<KernelSource> other_kernels,
                                   const GpuOptions& options) {
  Tuner tuner(stream, libraries, options);
  std::vector<const Case*> cases;
  cases.reserve(launches.size());
  for (const Launch* launch : launches) cases.push_back(&tuner.add(*launch));
  tuner.run(std::move(other_kernels));
  std::vector<Choice> choices;
  choices.reserve(cases.size());
  for (const Case* next : cases) choices.push_back(tuner.choice_for(*next));
  return choices;
}

}  // namespace scoria::gpu
