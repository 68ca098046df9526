#include "engine/device/gpu/trial_process.h"

#include <deque>

#include "base/archive.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/host.h"
#include "base/line_follower.h"
#include "base/text.h"
#include "engine/device/gpu/library_mark.h"
#include "engine/device/watchdog.h"
#include "fleet/messages.h"
#include "fleet/process.h"

namespace scoria::gpu {

namespace {

// A method's trial counts as hung after the first, which leaves a library time to load from a slow disk. The second is
// for the work between trials, and longer than the compiler's own limit.
constexpr double kHungSeconds = 60, kMostPreparingSeconds = 1000;

// What a child is to try.
struct TrialOrder {
  Vendor vendor;
  int ordinal;
  double seconds;
  std::vector<std::pair<Launch, std::string>> attempts;  // With the method's name.
};

// `judge(trial, attempt)` makes each one.
template <class Judge>
void make_attempts(Stream& stream, const std::vector<Attempt>& attempts, double seconds, Judge judge) {
  const Stopwatch clock;
  // Compiling a few at a time keeps the processors busy, and overruns the time by little.
  const size_t batch = 8 * static_cast<size_t>(usable_cpus());
  std::optional<Trial> trial;
  for (size_t i = 0; i < attempts.size() && (i == 0 || clock.seconds() < seconds); ++i) {
    std::vector<KernelSource> kernels;
    for (size_t next = i; i % batch == 0 && next < std::min(i + batch, attempts.size()); ++next)
      std::ranges::copy(attempts[next].method->kernels, std::back_inserter(kernels));
    stream.load(kernels);
    const Launch& launch = *attempts[i].launch;
    if (i == 0 || launch.op != attempts[i - 1].launch->op || launch.operands != attempts[i - 1].launch->operands) {
      trial.reset();
      trial.emplace(stream, launch, methods_for(launch, stream.target(), {}).back());
    }
    const LibraryMark mark(attempts[i].method->library, stream.info());
    judge(*trial, attempts[i]);
  }
}

// What a child has told so far.
struct Progress {
  AttemptResults results;
  bool is_in_trial = false;
  std::string said;  // Its last line that was no message.
  Stopwatch silence;

  void read(const std::string& line) {
    const Json message = try_parse_json(line);
    if (!message.is_object()) {
      if (!trimmed(line).empty()) said = last_line(line);
      return;
    }
    silence = {};
    results.has_opened_gpu |= message.contains("opened");
    is_in_trial = message.contains("began");
    if (message.contains("verdict")) results.verdicts.push_back(message["verdict"]);
    said.clear();
  }
  bool has_hung() const {
    return silence.seconds() > scaled_timeout(is_in_trial ? kHungSeconds : kMostPreparingSeconds);
  }
};

}  // namespace

AttemptResults attempt_in_child(const GpuInfo& gpu, const std::vector<Attempt>& attempts, double seconds) {
  const TemporaryDirectory work(scoria_home() / "work");
  TrialOrder order{gpu.vendor, gpu.ordinal, seconds};
  for (const Attempt& attempt : attempts) order.attempts.emplace_back(*attempt.launch, attempt.method->name);
  write_file(work / "attempts", to_bytes(order), false);
  Process child(
      {.arguments = {program_path().parent_path() / "scoria", "trial", work / "attempts"}, .log = work / "log"},
      INFINITY);
  LineFollower log(work / "log");
  Progress progress;
  std::optional<ProcessResult> ending;
  bool has_hung = false;
  while (!ending) {
    Process::await_any(std::array{&child}, INFINITY);
    ending = child.poll();
    while (const std::optional<std::string> line = log.next()) progress.read(*line);
    if (!ending && progress.has_hung() && !std::exchange(has_hung, true)) child.stop();
  }
  AttemptResults& results = progress.results;
  if (ending->succeeded() || results.verdicts.size() == attempts.size()) return results;
  const std::string cause =
      has_hung ? "it hung"
               : fmt::format("its process {}{}{}", ending->ending(), progress.said.empty() ? "" : ": ", progress.said);
  if (progress.is_in_trial) {
    results.verdicts.push_back({Verdict::Kind::dropped, 0, cause});
  } else {
    results.obstacle = fmt::format("before the trial of {}, {}", attempts[results.verdicts.size()].launch->name, cause);
  }
  return results;
}

AttemptResults attempt_here(Stream& stream, const std::vector<Attempt>& attempts, double seconds) {
  AttemptResults results{.has_opened_gpu = true};
  try {
    make_attempts(stream, attempts, seconds, [&](Trial& trial, const Attempt& attempt) {
      const Watchdog watchdog(scaled_timeout(kHungSeconds),
                              fmt::format("{} hung in its trial for {}", attempt.method->name, attempt.launch->name));
      try {
        results.verdicts.push_back(trial.judge(*attempt.method));
      } catch (const Error& error) {
        results.verdicts.push_back({Verdict::Kind::dropped, 0, error.what()});
        // After a fault in a kernel this throws too, since nothing more can run in this process.
        stream.wait();
      }
    });
  } catch (const Error& error) {
    results.obstacle = error.what();
  }
  return results;
}

void attempt_for_parent(const Path& file) {
  const auto order = from_bytes<TrialOrder>(read_file(file));
  Stream stream(Driver::of(order.vendor).gpus().at(order.ordinal));
  tell_parent("opened", true);
  const GemmLibraries libraries = find_gemm_libraries(stream);
  std::deque<Method> methods;
  std::vector<Attempt> attempts;
  for (const auto& [launch, method] : order.attempts) {
    const std::vector<Method> all = methods_for(launch, stream.target(), libraries);
    const auto named = std::ranges::find(all, method, &Method::name);
    if (named == all.end()) fail("a library has gone missing");
    attempts.push_back({&launch, &methods.emplace_back(*named)});
  }
  make_attempts(stream, attempts, order.seconds, [](Trial& trial, const Attempt& attempt) {
    tell_parent("began", true);
    tell_parent("verdict", trial.judge(*attempt.method));
  });
}

}  // namespace scoria::gpu
