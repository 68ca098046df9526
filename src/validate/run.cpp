// Runs each flavor and its twin on one device, and judges it.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/console.h"
#include "base/hash.h"
#include "base/interrupts.h"
#include "base/text.h"
#include "pretrain/checkpoints.h"
#include "report/escape.h"
#include "validate/results.h"
#include "validate/suite.h"
#include "validate/tasks.h"

namespace scoria::validate {
namespace {

namespace fs = std::filesystem;
using pretrain::Job;
using pretrain::Override;

constexpr double kRunSeconds = 1800;
constexpr size_t kRecSeeds = 3;
// A process has buffers of its own, its runtime's and its transport's besides the plan's.
constexpr double kMemoryShare = 0.05, kOtherCpuMegabytes = 16, kOtherGpuMegabytes = 2048;

// Whether it changes only how a job runs, and not what it computes.
bool is_of_layout(const Override& given) {
  constexpr std::array kStarts{"parallelism.",
                               "activation_checkpoint.",
                               "compile.",
                               "profiling.",
                               "metrics.",
                               "optimizer.implementation",
                               "training.enable_cpu_offload",
                               "training.global_batch_size",
                               "quantize.linear.float8.e",
                               "quantize.linear.float8.precompute"};
  return std::ranges::any_of(kStarts, [&](const char* start) { return given.key.starts_with(start); });
}

// The same job on one device, with nothing computed twice.
Overrides on_one_device(Overrides overrides, const Job& job) {
  std::erase_if(overrides, is_of_layout);
  for (const char* degree :
       {"data_parallel_replicate", "data_parallel_shard", "tensor_parallel", "pipeline_parallel", "context_parallel"})
    overrides.push_back({fmt::format("parallelism.{}_degree", degree), "1"});
  overrides.push_back({"activation_checkpoint.mode", "none"});
  overrides.push_back({"training.global_batch_size", std::to_string(job.rows_in_step())});
  if (job.config.flag("validation.enable"))
    overrides.push_back({"validation.local_batch_size",
                         std::to_string(job.batch_ranks() * job.config.integer("validation.local_batch_size"))});
  if (!job.layout.float8) return overrides;
  // A scale is that of a whole micro-batch.
  const int64_t rows = job.rows_in_step() / job.micro_steps / job.layout.pipeline.micro_batches;
  overrides.insert(overrides.end(),
                   {{"training.local_batch_size", std::to_string(rows)}, {"quantize.linear.float8.emulate", "true"}});
  return overrides;
}

std::string replaced(std::string text, std::string_view mark, const std::string& value) {
  for (size_t at = text.find(mark); at != std::string::npos; at = text.find(mark, at + value.size()))
    text.replace(at, mark.size(), value);
  return text;
}

Path gradients_of(const Task& task, size_t run) { return task.folder / fmt::format("gradients-{}", run + 1); }

Slots slots_for(const Options& options) {
  Machine machine = machine_for_jobs(options.device);
  const bool has_gpus = !machine.gpus.empty();
  return {std::move(machine), has_gpus ? std::nullopt : std::optional(options.ranks)};
}

class Validator {
 public:
  explicit Validator(const Options& options)
      : options_(options),
        out_(fs::absolute(options.out)),
        suite_(read_suite(options)),
        root_(root_config(options)),
        slots_(slots_for(options)),
        is_tiny_(options.size == "auto" ? !slots_.are_gpus() : options.size == "tiny") {}

  Outcome run() {
    if (std::error_code error; fs::exists(out_, error) && !fs::is_empty(out_, error))
      refuse("{}: it is not empty, and runs would resume from what is in it; choose a new folder", options_.out);
    // A fault of the root file is no flavor's.
    const Job root({root_, options_.overrides}, std::nullopt);
    for (const Flavor& flavor : suite_.flavors)
      prepare(cases_.emplace_back(Case{&flavor, {.name = flavor.name, .ngpu = flavor.ranks}}));
    make_directories(out_);
    catch_interrupts();
    run_tasks(order_, slots_, options_.timeout.value_or(kRunSeconds), [&] { judge_finished(); });
    judge_finished();
    Validation validation{
        suite_.name,           host_name(),     slots_[0].arch(), options_.precision, is_tiny_ ? "tiny" : "full",
        utc_text(unix_time()), clock_.seconds()};
    for (Case& next : cases_) {
      if (next.result.status.empty()) settle(next, "skipped", "the validation was interrupted");
      validation.tests.push_back(next.result);
    }
    Outcome outcome = report({validation}, options_.out);
    if (interrupt_received() != 0) outcome.error = "interrupted; the reports have the flavors that had ended";
    return outcome;
  }

 private:
  struct Case {
    const Flavor* flavor;
    TestResult result;
    Task *own = nullptr, *baseline = nullptr, *on_cpu = nullptr;
    bool has_float8 = false;
    std::string checkpoints;  // The folder of the last run that saves.
  };

  static void settle(Case& next, const char* status, const std::string& reason) {
    next.result.status = status;
    next.result.reason = reason;
    note("{}", line_of(next.result));
  }

  void prepare(Case& next) {
    const Flavor& flavor = *next.flavor;
    const int64_t devices = std::min<int64_t>(options_.ranks, std::ssize(slots_.all()));
    if (!flavor.skip.empty()) return settle(next, "skipped", flavor.skip);
    if (flavor.ranks > devices)
      return settle(next, "skipped", fmt::format("it needs {} devices, and has {}", flavor.ranks, devices));
    if (!flavor.rec.empty()) return prepare_rec(next);
    std::vector<Overrides> runs, alone;
    try {
      for (const Overrides& own : flavor.runs) {
        Overrides& all = runs.emplace_back(is_tiny_ ? tiny_sizes() : Overrides());
        for (const Overrides& more : {is_tiny_ ? flavor.tiny : Overrides(), options_.overrides, own})
          all.insert(all.end(), more.begin(), more.end());
        for (Override& given : all) given.value = replaced(given.value, "{suite}", suite_.folder);
        const Job job({root_, all}, flavor.ranks);
        alone.push_back(on_one_device(all, job));
        next.has_float8 |= job.layout.float8.has_value();
        if (job.config.flag("checkpoint.enable")) next.checkpoints = job.config.text("checkpoint.folder");
      }
    } catch (const Error& error) {
      return settle(next, "failed", one_line(error.what()));
    }
    const std::string device = slots_.are_gpus() ? "auto" : "cpu";
    next.baseline = baseline(alone, device);
    if (slots_.are_gpus()) next.on_cpu = baseline(alone, "cpu");
    next.own = add_task(flavor.name, folder_of(flavor), runs, flavor.ranks, device);
    std::vector<std::vector<std::string>>& commands = next.own->commands;
    if (flavor.estimates_memory) commands.emplace_back(commands.back()).emplace_back("--memory_estimation.enable");
    if (flavor.samples) commands.push_back(sampling(next.own->folder / next.checkpoints, device));
    if (flavor.samples && next.baseline->commands.size() == runs.size())
      next.baseline->commands.push_back(sampling(next.baseline->folder / next.checkpoints, device));
  }

  // Its twin is the CPU with the narrowest instructions, so that a CPU is not checked against itself.
  void prepare_rec(Case& next) {
    const Flavor& flavor = *next.flavor;
    const auto add = [&](const std::string& folder, int ranks, const char* device) {
      Task& task = tasks_[folder] = {folder, out_ / folder, ranks};
      for (size_t seed = 0; seed < kRecSeeds; ++seed) {
        std::vector<std::string>& command = task.commands.emplace_back(rec_arguments(is_tiny_, flavor.rec));
        command.insert(command.end(),
                       {"runner.model_save_path=" + (task.folder / "model").string(), "--seed", std::to_string(seed)});
        command.insert(command.end(),
                       {"--ngpu", std::to_string(ranks), "--device", device, "--precision", options_.precision});
        command.insert(command.end(), {"--save-gradients", gradients_of(task, seed), "--json"});
      }
      return order_.emplace_back(&task);
    };
    const std::string twin = "baselines/cpu-" + digest(fmt::format("{}", fmt::join(flavor.rec, " "))).substr(0, 8);
    next.baseline = tasks_.contains(twin) ? &tasks_.at(twin) : add(twin, 1, "cpu");
    next.baseline->environment = {{"SCORIA_CPU_ISA", "sse4"}};
    next.own = add(folder_of(flavor), flavor.ranks, slots_.are_gpus() ? "auto" : "cpu");
  }

  static std::string folder_of(const Flavor& flavor) {
    return is_plain_name(flavor.name) ? flavor.name : file_name_for(flavor.name);
  }

  static bool is_plain_name(const std::string& name) {
    return name.size() < 100 && name != "baselines" &&
           std::ranges::all_of(
               name,
               [](unsigned char letter) {
                 return std::isalnum(letter) != 0 || letter == '_' || letter == '+' || letter == '-';
               });
  }

  std::vector<std::string> sampling(const Path& checkpoints, const std::string& device) const {
    return {"sample",        checkpoints,
            "--prompt",      "The",
            "--tokens",      "1",
            "--device",      device,
            "--precision",   options_.precision,
            "--save-logits", checkpoints / "logits.safetensors",
            "--json"};
  }

  // Flavors that compute the same share one.
  Task* baseline(const std::vector<Overrides>& runs, const std::string& device) {
    std::string key = device;
    for (const Overrides& run : runs) {
      for (const Override& given : run) key += given.word() + " ";
      key += "\n";
    }
    const std::string name = "baselines/" + device + "-" + digest(key).substr(0, 8);
    return tasks_.contains(name) ? &tasks_.at(name) : add_task(name, name, runs, 1, device);
  }

  Task* add_task(const std::string& name, const std::string& folder, const std::vector<Overrides>& runs, int ranks,
                 const std::string& device) {
    Task& task = tasks_[folder] = {name, out_ / folder, ranks};
    for (const Overrides& run : runs) {
      std::vector<std::string> command{"train",
                                       "--job.config_file",
                                       root_,
                                       "--ngpu",
                                       std::to_string(ranks),
                                       "--device",
                                       device,
                                       "--precision",
                                       options_.precision,
                                       "--save-gradients",
                                       gradients_of(task, task.commands.size()),
                                       "--json"};
      for (const Override& given : run) command.push_back(replaced(given.word(), "{out}", task.folder));
      command.push_back(Override{"job.dump_folder", task.folder}.word());
      task.commands.push_back(std::move(command));
    }
    return order_.emplace_back(&task);
  }

  void judge_finished() {
    for (Case& next : cases_) {
      const auto is_done = [](const Task* task) { return task == nullptr || task->is_done; };
      if (next.result.status.empty() && is_done(next.own) && is_done(next.baseline) && is_done(next.on_cpu))
        judge(next);
    }
  }

  void judge(Case& next) const {
    next.result.seconds = next.own->seconds;
    for (const auto& [task, whose] :
         {std::pair{next.own, ""}, {next.baseline, "on one device, "}, {next.on_cpu, "on the CPU, "}}) {
      if (task == nullptr || task->failure.empty()) continue;
      next.result.log = task->log;
      return settle(next, "failed", whose + task->failure);
    }
    Comparison comparison(tolerances(options_.precision, next.has_float8));
    try {
      if (next.on_cpu != nullptr) compare(next, *next.baseline, *next.on_cpu, "one GPU against the CPU, ", comparison);
      compare(next, *next.own, *next.baseline, "", comparison);
      check_features(next, comparison);
    } catch (const Error& error) {
      comparison.complain(one_line(error.what()));
    }
    next.result.errors = comparison.worst();
    settle(next, comparison.complaint().empty() ? "passed" : "failed", comparison.complaint());
  }

  // Now and then rounding tips a ReLU, and so changes a gradient far beyond rounding. A fault shows under every seed,
  // so the middle one is judged.
  static void compare_rec(const Task& actual, const Task& expected, Comparison& comparison) {
    std::vector<Comparison> seeds(kRecSeeds, comparison);
    for (size_t seed = 0; seed < kRecSeeds; ++seed)
      seeds[seed].compare_rec(gradients_of(actual, seed), gradients_of(expected, seed), actual.results[seed],
                              expected.results[seed]);
    std::ranges::sort(seeds, {},
                      [](const Comparison& one) { return std::pair(!one.complaint().empty(), one.worst().gradient); });
    comparison = seeds[kRecSeeds / 2];
  }

  static void compare(const Case& next, const Task& actual, const Task& expected, const std::string& which,
                      Comparison& comparison) {
    if (!next.flavor->rec.empty()) return compare_rec(actual, expected, comparison);
    for (size_t run = 0; run < next.flavor->runs.size(); ++run) {
      const std::string subject = fmt::format("{}run {}", which, run + 1);
      comparison.compare_gradients(subject, gradients_of(actual, run), gradients_of(expected, run));
      comparison.compare_results(subject, actual.results[run], expected.results[run]);
    }
    if (next.checkpoints.empty()) return;
    const auto saved = pretrain::checkpoints_in(actual.folder / next.checkpoints);
    for (const auto& [step, checkpoint] : pretrain::checkpoints_in(expected.folder / next.checkpoints)) {
      if (!saved.contains(step)) return comparison.complain(fmt::format("{}step {} was not saved", which, step));
      comparison.compare_weights(fmt::format("{}step {}", which, step), saved.at(step), checkpoint);
    }
  }

  // What would go unnoticed if one device lacked it too.
  void check_features(const Case& next, Comparison& comparison) const {
    const std::vector<Json>& results = next.own->results;
    const size_t runs = next.flavor->runs.size();
    for (size_t run = 1; next.flavor->resumes && run < runs; ++run) {
      if (results[run].at("first_step") != results[run - 1].at("num_steps").get<int64_t>() + 1)
        comparison.complain(fmt::format("run {} did not resume where the one before had ended", run + 1));
    }
    if (next.flavor->samples) {
      comparison.compare_logits(next.own->folder / next.checkpoints / "logits.safetensors",
                                next.baseline->folder / next.checkpoints / "logits.safetensors");
    }
    if (!next.flavor->estimates_memory) return;
    const double planned = results[runs].at("peak_memory_mb"), taken = results[runs - 1].at("measured_memory_mb");
    const double others = slots_.are_gpus() ? kOtherGpuMegabytes : kOtherCpuMegabytes;
    if (taken < (1 - kMemoryShare) * planned || taken > (1 + kMemoryShare) * planned + others)
      comparison.complain(fmt::format("the plan gives a rank {:.1f} MB, but it took {:.1f} MB", planned, taken));
  }

  const Options& options_;
  Path out_;
  Suite suite_;
  Path root_;
  Slots slots_;
  bool is_tiny_;
  Stopwatch clock_;
  std::map<std::string, Task> tasks_;
  std::vector<Task*> order_;
  std::deque<Case> cases_;
};

}  // namespace

Outcome run_suite(const Options& options) { return Validator(options).run(); }

}  // namespace scoria::validate
