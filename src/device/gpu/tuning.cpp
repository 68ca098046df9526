#include "device/gpu/tuning.h"

#include <algorithm>

#include "base/console.h"
#include "base/environment.h"
#include "base/hash.h"
#include "base/host.h"
#include "base/json.h"
#include "compiler/kernel_cache.h"
#include "compiler/toolchain.h"
#include "device/gpu/trial_process.h"

namespace scoria::gpu {
namespace {

// Timings are noisy, so a method must win by this much to replace one that comes before it.
constexpr double kMargin = 0.98;

// All launches that the same kernels would serve.
struct Case {
  const Launch* launch = nullptr;
  std::vector<Method> methods;
  double weight = 0;                        // Its share of the work.
  std::map<std::string, Verdict> verdicts;  // By method.
  std::optional<Choice> choice;

  bool has_passed() const {
    return std::ranges::any_of(verdicts, [](const auto& entry) { return entry.second.kind == Verdict::Kind::passed; });
  }
};

// What a stored choice is only good for.
std::string setting_of(const Stream& stream, const GemmLibraries& libraries) {
  const GpuInfo& gpu = stream.info();
  std::string text = fmt::format("{} {} {} {}", gpu.product, gpu.compute_units, stream.driver().release(),
                                 kernel_build_key(stream.target()));
  for (const auto& library : libraries) {
    std::error_code error;
    text += fmt::format(" {} {}", std::filesystem::canonical(library->file(), error).string(),
                        std::filesystem::file_size(library->file(), error));
  }
  return text;
}

class Tuner {
 public:
  Tuner(Stream& stream, const GemmLibraries& libraries, double seconds, Path folder)
      : stream_(stream),
        libraries_(libraries),
        seconds_(seconds),
        setting_(setting_of(stream, libraries)),
        folder_(std::move(folder)) {}

  const Case& add(const Launch& launch) {
    std::vector<Method> methods = methods_for(launch, stream_.target(), libraries_);
    std::string identity = fmt::format("{} {}", setting_, launch.instances);
    for (const Method& method : methods) {
      for (const KernelSource& kernel : method.kernels) identity += kernel.text;
    }
    const auto [entry, is_new] = cases_.try_emplace(folder_ / digest(identity), Case{&launch, std::move(methods)});
    if (is_new) recall(entry->first, entry->second);
    entry->second.weight += launch.flops + 100 * static_cast<double>(launch.bytes_moved);
    return entry->second;
  }

  void run(std::vector<KernelSource> kernels) {
    std::vector<Case*> open;
    for (auto& [file, next] : cases_) {
      if (!next.choice) open.push_back(&next);
      const auto add_kernels = [&](const Method& method) {
        kernels.insert(kernels.end(), method.kernels.begin(), method.kernels.end());
      };
      add_kernels(next.choice ? next.choice->method : next.methods.front());
      if (!next.choice) add_kernels(next.methods.back());
    }
    for (const KernelSource& probe : Probes::sources()) kernels.push_back(probe);
    stream_.load(kernels);
    if (open.empty()) return;
    note("checking and timing the kernels for {} new shapes on this GPU", open.size());
    std::ranges::stable_sort(open, std::greater(), &Case::weight);
    clock_ = {};
    // Checking the best guesses comes first, since time may run out.
    try_methods(open, [](const Case& next, const Method& method) { return &method == next.methods.data(); });
    try_methods(open, [](const Case&, const Method& method) { return method.is_worth_timing; });
    try_methods(open, [](const Case& next, const Method&) { return !next.has_passed(); });
    if (!obstacle_.empty()) note("not every kernel was timed: {}", obstacle_);
    for (auto& [file, next] : cases_) {
      if (!next.choice) decide(file, next);
    }
  }

 private:
  static void recall(const Path& file, Case& next) {
    if (std::error_code error; !std::filesystem::exists(file, error)) return;
    const Json stored = try_parse_json(read_file(file));
    if (!stored.contains("method") || !stored.contains("problems")) return;
    for (const Method& method : next.methods) {
      if (stored["method"] == Json(method.name)) next.choice = {method, stored["problems"]};
    }
  }

  template <class Wanted>
  void try_methods(const std::vector<Case*>& open, Wanted wanted) {
    while (obstacle_.empty()) {
      std::vector<Attempt> attempts;
      std::vector<std::pair<Case*, const Method*>> tried;
      for (Case* next : open) {
        for (const Method& method : std::span(next->methods).first(next->methods.size() - 1)) {
          if (next->verdicts.contains(method.name) || !wanted(*next, method)) continue;
          attempts.push_back({next->launch, method.name});
          tried.emplace_back(next, &method);
        }
      }
      if (attempts.empty()) return;
      const AttemptResults results =
          attempt_in_child(stream_.info(), attempts, seconds_ - clock_.seconds() / scaled_timeout(1));
      for (size_t i = 0; i < results.verdicts.size(); ++i)
        tried[i].first->verdicts[tried[i].second->name] = results.verdicts[i];
      for (size_t i = 0; i < results.verdicts.size(); ++i) {
        if (results.verdicts[i].kind == Verdict::Kind::dropped)
          drop_library(open, tried[i].second->library, results.verdicts[i]);
      }
      obstacle_ = results.obstacle;
    }
  }

  // One that has failed once is not trusted with any shape.
  static void drop_library(const std::vector<Case*>& open, const GemmLibrary* library, const Verdict& verdict) {
    for (Case* next : open) {
      for (const Method& method : next->methods) {
        if (library == nullptr || method.library != library) continue;
        Verdict& own = next->verdicts[method.name];
        if (own.kind != Verdict::Kind::dropped) own = verdict;
      }
    }
  }

  void decide(const Path& file, Case& next) const {
    const Method *best = nullptr, *untried = nullptr;
    std::vector<std::string> problems;
    for (const Method& method : next.methods) {
      const auto found = next.verdicts.find(method.name);
      if (found == next.verdicts.end()) {
        if (untried == nullptr && method.library == nullptr) untried = &method;
      } else if (found->second.kind == Verdict::Kind::dropped) {
        problems.push_back(
            fmt::format("{} is dropped for {}: {}", method.name, next.launch->name, found->second.reason));
      } else if (found->second.kind == Verdict::Kind::passed &&
                 (best == nullptr || found->second.seconds < kMargin * next.verdicts[best->name].seconds)) {
        best = &method;
      }
    }
    const bool is_unchecked = best == nullptr && untried != &next.methods.back();
    if (is_unchecked)
      problems.push_back(fmt::format("{} runs unchecked for {}: {}", untried->name, next.launch->name, obstacle_));
    if (best == nullptr && !is_unchecked)
      problems.push_back(fmt::format("only the plain kernel, which is slow, can run {}", next.launch->name));
    next.choice = {best != nullptr ? *best : *untried, problems};
    // The next run checks what this one could not.
    if (is_unchecked) return;
    make_directories(folder_);
    write_file(file,
               to_text({{"method", next.choice->method.name}, {"problems", problems}, {"gpu", stream_.info().address}}),
               false);
  }

  Stream& stream_;
  const GemmLibraries& libraries_;
  const double seconds_;
  const std::string setting_;
  const Path folder_;
  std::map<Path, Case> cases_;  // By the file that stores the choice.
  Stopwatch clock_;
  std::string obstacle_;
};

}  // namespace

Path tuning_folder() { return scoria_home() / "tuning"; }

std::map<std::string, std::set<std::string>> stored_problems() {
  std::map<std::string, std::set<std::string>> by_address;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(tuning_folder(), error)) {
    const Json stored = try_parse_json(read_tail(entry.path(), 1 << 20));
    if (!stored.contains("gpu") || !stored.contains("problems")) continue;
    for (const Json& problem : stored["problems"]) by_address[stored["gpu"]].insert(problem.get<std::string>());
  }
  return by_address;
}

std::vector<Choice> choose_methods(Stream& stream, const GemmLibraries& libraries,
                                   const std::vector<const Launch*>& launches, std::vector<KernelSource> other_kernels,
                                   double seconds, const Path& folder) {
  Tuner tuner(stream, libraries, seconds, folder);
  std::vector<const Case*> cases;
  cases.reserve(launches.size());
  for (const Launch* launch : launches) cases.push_back(&tuner.add(*launch));
  tuner.run(std::move(other_kernels));
  std::vector<Choice> choices;
  choices.reserve(cases.size());
  for (const Case* next : cases) choices.push_back(*next->choice);
  return choices;
}

}  // namespace scoria::gpu
