#include "tools/bench/runner.h"

#include <algorithm>
#include <list>

#include "base/console.h"
#include "base/environment.h"
#include "base/interrupts.h"
#include "base/text.h"
#include "fleet/scheduler.h"
#include "interop/milabench/results.h"
#include "report/escape.h"
#include "report/header.h"
#include "tools/bench/bench_process.h"
#include "tools/bench/devices.h"

namespace scoria::bench {
namespace {

constexpr double kPollSeconds = 0.2, kSampleSeconds = 1;

struct Part {
  Path file;
  Json config;
  SlotNumbers slots;
};

// A bench's processes, in one repeat.
struct Turn {
  const Bench* bench;
  std::vector<Part> parts;

  bool is_done() const {
    return std::ranges::all_of(parts, [](const Part& part) {
      std::error_code error;
      return std::filesystem::exists(part.file, error) &&
             read_process_record(part.file).ending != ProcessRecord::Ending::truncated;
    });
  }
};

std::string verdict_of(const Turn& turn) {
  std::vector<ProcessRecord> records;
  for (const Part& part : turn.parts) {
    const ProcessRecord& record = records.emplace_back(read_process_record(part.file));
    if (record.ending == ProcessRecord::Ending::skipped) return record.cause;
    if (record.ending != ProcessRecord::Ending::passed) return "failed: " + record.cause;
  }
  return fmt::format("{:.2f} {}", result_of(records).perf, records[0].units);
}

class Runner {
 public:
  Runner(const RunOrder& order, const Slots& slots, const Hosts& hosts, Path folder, double seconds)
      : order_(order),
        slots_(slots),
        hosts_(hosts),
        numbers_(chosen_slots(slots)),
        folder_(std::move(folder)),
        seconds_(seconds),
        meta_(describe_system(slots, numbers_)) {
    meta_["scoria"] = {
        {"size", order.size}, {"lacks_weighted", order.lacks_weighted}, {"header", header_of(slots.machine())}};
  }

  void run() {
    const std::vector<Turn> turns = turns_left();
    for (const Turn& turn : turns) {
      for (const Part& part : turn.parts) begin_file(part);
    }
    if (turns.empty()) return;
    take_lease();
    for (size_t i = 0; i < turns.size() && may_go_on(); ++i) {
      const std::string title = fmt::format("[{}/{}] {}", i + 1, turns.size(), turns[i].bench->name);
      const Stopwatch watch;
      // The other half is for compiling and starting.
      const double share = (seconds_ - clock_.seconds()) / static_cast<double>(turns.size() - i);
      if (run_turn(turns[i], std::min(share, turns[i].bench->most_seconds) / 2, title))
        note("{}: {} ({})", title, one_line(verdict_of(turns[i])), format_duration(watch.seconds()));
    }
  }

 private:
  bool may_go_on() const { return interrupt_received() == 0 && clock_.seconds() < seconds_; }
  EventFile begin_file(const Part& part) const { return {part.file, part.config, meta_}; }

  // A quarantined GPU is measured too: that is how one is tested.
  void take_lease() {
    const LeaseRequest request{numbers_, static_cast<int>(numbers_.size()), "scoria bench run", /*takes_all=*/true};
    lease_ = Scheduler(slots_).take(request, [&] {
      if (clock_.seconds() >= seconds_) fail("the time limit passed while other jobs held the devices");
    });
  }

  Part part_of(const Bench& bench, int64_t repeat, int64_t index) const {
    const bool is_per_gpu = bench.jobs == 0;
    const SlotNumbers own = is_per_gpu ? SlotNumbers{numbers_[index]} : numbers_;
    std::vector<std::string> tag{bench.name};
    if (order_.repeats > 1) tag.push_back(fmt::format("R{}", repeat));
    tag.push_back(is_per_gpu ? fmt::format("D{}", own[0]) : std::to_string(index));
    std::string file;
    for (const std::string& word : tag) file += word + ".";
    Json config{{"name", bench.name},
                {"group", bench.group},
                {"tag", tag},
                {"tags", bench.tags},
                // As in milabench, the score of one machine has no part for these.
                {"weight", bench.machines <= hosts_.count() ? bench.weight : 0},
                {"enabled", true},
                {"plan", is_per_gpu ? Json{{"method", "per_gpu"}} : Json{{"method", "njobs"}, {"n", bench.jobs}}},
                {"devices", own}};
    if (is_per_gpu) config["device"] = own[0];
    if (bench.machines > 1) config["num_machines"] = bench.machines;
    if (!bench.other_work.empty()) config["other_work"] = bench.other_work;
    return {folder_ / (file + "data"), config, own};
  }

  std::vector<Turn> turns_left() const {
    std::vector<Turn> turns;
    for (int64_t repeat = 0; repeat < order_.repeats; ++repeat) {
      for (const Bench& bench : order_.benches) {
        Turn turn{&bench};
        for (int64_t i = 0; i < (bench.jobs > 0 ? bench.jobs : std::ssize(numbers_)); ++i)
          turn.parts.push_back(part_of(bench, repeat, i));
        if (!turn.is_done()) turns.push_back(std::move(turn));
      }
    }
    return turns;
  }

  Command command_of(const Bench& bench, const Part& part, double seconds) const {
    Command command{bench.command, bench.environment, bench.folder};
    if (!bench.workload.empty()) {
      command.arguments = {program_path(), "bench", "workload", bench.workload};
      for (const auto& [flag, value] : {std::pair{"--size", order_.size},
                                        {"--device", order_.device},
                                        {"--ngpu", std::to_string(std::ssize(part.slots) * bench.machines)},
                                        {"--observations", std::to_string(bench.observations)},
                                        {"--warmup", std::to_string(bench.warmup)},
                                        {"--seconds", fmt::format("{:.3f}", std::max(seconds, 1e-3))}}) {
        if (std::ranges::count(bench.arguments, flag) == 0)
          command.arguments.insert(command.arguments.end(), {flag, value});
      }
    }
    command.arguments.insert(command.arguments.end(), bench.arguments.begin(), bench.arguments.end());
    if (bench.machines > 1) {
      std::vector<std::string> words = hosts_.launcher(bench.machines, std::ssize(part.slots));
      std::ranges::move(command.arguments, std::back_inserter(words));
      command.arguments = std::move(words);
    }
    // Otherwise Python would hold its rates back until it ends.
    command.environment.try_emplace("PYTHONUNBUFFERED", "1");
    return command;
  }

  // False if it was cut short.
  bool run_turn(const Turn& turn, double seconds, const std::string& title) const {
    std::list<BenchProcess> processes;
    Scheduler scheduler(slots_);
    for (const Part& part : turn.parts) {
      const Bench& bench = *turn.bench;
      if (bench.machines > hosts_.count() || (bench.machines > 1 && (bench.jobs != 1 || bench.workload.empty()))) {
        const char* need = bench.machines > hosts_.count() ? "several machines, from --hosts or a Slurm allocation"
                                                           : "to be one job of a workload, to span machines";
        begin_file(part).add("message", {{"message", fmt::format("skipped: it needs {}", need)}});
        continue;
      }
      Child child = processes.emplace_back(bench, begin_file(part)).child(command_of(bench, part, seconds), part.slots);
      child.spans_hosts = bench.machines > 1;
      scheduler.start(std::move(child), lease_);
    }
    for (double next_sample = 0; !scheduler.is_idle() && may_go_on();) {
      int64_t rates = turn.bench->observations;
      for (const BenchProcess& process : processes) rates = std::min(rates, process.rates());
      if (progress_redraws()) show_progress(fmt::format("{}: {} of {} rates", title, rates, turn.bench->observations));
      if (slots_.are_gpus() && clock_.seconds() >= next_sample) {
        const Json samples = sample_gpus(slots_, numbers_);
        for (const BenchProcess& process : processes) process.add_samples(samples);
        next_sample = clock_.seconds() + kSampleSeconds;
      }
      scheduler.wait(kPollSeconds);
    }
    return scheduler.is_idle();
  }

  const RunOrder& order_;
  const Slots& slots_;
  const Hosts& hosts_;
  SlotNumbers numbers_;
  std::shared_ptr<const Lease> lease_;
  Path folder_;
  double seconds_;
  Json meta_;
  Stopwatch clock_;
};

}  // namespace

void run_benches(const RunOrder& order, const Slots& slots, const Hosts& hosts, const Path& folder, double seconds) {
  Runner(order, slots, hosts, folder, seconds).run();
  end_progress();
}

}  // namespace scoria::bench
