// Runs each flavor, and its baseline on one device.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/console.h"
#include "base/hash.h"
#include "base/interrupts.h"
#include "base/outputs.h"
#include "base/text.h"
#include "engine/device/device.h"
#include "interop/torchtitan/job.h"
#include "report/escape.h"
#include "report/header.h"
#include "tools/validate/judging.h"
#include "train/run_spec.h"

namespace scoria::validate {
namespace {

namespace fs = std::filesystem;
using torchtitan::Job;
using torchtitan::Override;

constexpr double kRunSeconds = 1800;
// A folder that has it holds a validation which was cut short, and may be run again.
constexpr const char* kUnfinishedMark = ".unfinished";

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
                               "training.num_tokens_per_train_step",
                               "quantize.linear.float8.e",
                               "quantize.linear.float8.precompute"};
  return std::ranges::any_of(kStarts, [&](const char* start) { return given.key.starts_with(start); });
}

// The same job on one device, with nothing computed twice.
Overrides on_one_device(Overrides overrides, const Job& job) {
  std::erase_if(overrides, is_of_layout);
  for (const char* degree : {"data_parallel_replicate", "data_parallel_shard", "tensor_parallel", "pipeline_parallel",
                             "context_parallel", "expert_parallel", "expert_tensor_parallel"})
    overrides.push_back({fmt::format("parallelism.{}_degree", degree), "1"});
  overrides.push_back({"activation_checkpoint.mode", "none"});
  overrides.push_back({"training.global_batch_size", std::to_string(job.rows_in_step())});
  if (job.config.flag("validation.enable"))
    overrides.push_back({"validation.local_batch_size", std::to_string(job.batch("validation").rows)});
  if (job.spec.distribution.float8.scaling.empty() && !job.model.is_mixture()) return overrides;
  // A scale is that of a whole micro-batch, and so is the load in a balance loss.
  const int64_t rows = job.batch("training").rows / job.spec.distribution.micro_batches;
  overrides.insert(overrides.end(),
                   {{"training.local_batch_size", std::to_string(rows)}, {"quantize.linear.float8.emulate", "true"}});
  return overrides;
}

// Stock names have a plus, which file_name_for would replace.
std::string folder_of(const Flavor& flavor) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '+' || letter == '-';
  };
  return flavor.name.size() < 100 && std::ranges::all_of(flavor.name, is_plain) ? flavor.name
                                                                                : file_name_for(flavor.name);
}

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
    const Path mark = out_ / kUnfinishedMark;
    if (std::error_code error;
        fs::exists(out_, error) && !fs::is_empty(out_, error) && !may_overwrite() && !fs::exists(mark, error))
      refuse("{}: it is not empty; choose a new folder, or add --overwrite", options_.out);
    if (suite_.flavors.empty()) refuse("--exclude {}: that leaves no flavor to run", one_line(options_.excluded));
    // A fault of the root file or the recipe is no flavor's.
    if (options_.recipe.empty()) const Job root({root_, options_.overrides}, std::nullopt);
    if (!options_.recipe.empty()) const BuiltRecipe recipe(kTextModel, options_.recipe);
    for (const Flavor& flavor : suite_.flavors)
      prepare(cases_.emplace_back(Case{&flavor, {.name = flavor.name, .ngpu = flavor.ranks}}));
    make_directories(out_);
    const FileLock lock(mark, FileLock::Mode::try_once);
    if (!lock.held()) refuse("{}: another scoria validate is at work in it", options_.out);
    // Runs would resume from what an earlier one has left.
    for (const auto& [folder, task] : tasks_) fs::remove_all(task.folder);
    for (const char* name : kReportFiles) fs::remove(out_ / name);
    catch_interrupts();
    run_tasks(order_, slots_, options_.timeout.value_or(kRunSeconds), [&] { judge_finished(); });
    judge_finished();
    Validation validation{{suite_.name, host_name(), slots_[0].arch(), options_.precision, is_tiny_ ? "tiny" : "full",
                           utc_text(unix_time()), clock_.seconds()},
                          header_of(slots_.machine()),
                          options_.precision == "bf16" && !slots_.are_gpus() &&
                              is_emulated(DType::bf16, open_device("cpu", 1)->target())};
    for (Case& next : cases_) {
      validation.unfinished += next.result.status.empty() ? 1 : 0;
      if (next.result.status.empty()) settle(next, "skipped", "the validation was interrupted");
      validation.tests.push_back(next.result);
    }
    Outcome outcome = report({validation}, options_.out);
    if (validation.unfinished == 0) fs::remove(mark);
    return outcome;
  }

 private:
  void prepare(Case& next) {
    const Flavor& flavor = *next.flavor;
    const int64_t devices = std::min<int64_t>(options_.ranks, std::ssize(slots_.all()));
    if (!flavor.skip.empty()) return settle(next, "skipped", flavor.skip);
    if (!flavor.skip_bf16.empty() && options_.precision == "bf16") return settle(next, "skipped", flavor.skip_bf16);
    if (flavor.ranks > devices)
      return settle(next, "skipped", fmt::format("it needs {} devices, and has {}", flavor.ranks, devices));
    if (!options_.recipe.empty()) return prepare_recipe(next);
    if (!flavor.rec.empty()) return prepare_rec(next);
    std::vector<Overrides> runs, alone;
    try {
      for (const Overrides& own : flavor.runs) {
        Overrides& all = runs.emplace_back(is_tiny_ ? tiny_sizes() : Overrides());
        for (const Overrides& more : {is_tiny_ ? flavor.tiny : Overrides(), options_.overrides, own})
          all.insert(all.end(), more.begin(), more.end());
        for (Override& given : all) given.value = replace_all(given.value, "{suite}", suite_.folder.string());
        const Job job({root_, all}, flavor.ranks);
        if (job.config.flag("memory_estimation.enable"))
          job.config.reject("memory_estimation.enable", "that trains nothing; give the flavor estimates_memory = true");
        alone.push_back(on_one_device(all, job));
        next.has_float8 |= !job.spec.distribution.float8.scaling.empty();
        if (job.config.flag("checkpoint.enable")) next.checkpoints = job.config.text("checkpoint.folder");
      }
    } catch (const Error& error) {
      return settle(next, "failed", one_line(error.what()));
    }
    if (flavor.samples && next.checkpoints.empty())
      return settle(next, "failed", "it samples from a checkpoint, so one of its runs needs --checkpoint.enable");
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

  // Runs that began apart would drift apart by chance, and many gradients are zero at first. So each takes the same
  // first steps on one thread of the CPU, and only the last under its layout.
  void prepare_recipe(Case& next) {
    const Flavor& flavor = *next.flavor;
    if (flavor.runs.size() > 1 || !flavor.rec.empty() || flavor.resumes || flavor.samples || flavor.estimates_memory)
      return settle(next, "failed", "with --recipe, a flavor has only one run of overrides");
    Overrides own = options_.overrides;
    own.insert(own.end(), flavor.runs[0].begin(), flavor.runs[0].end());
    Overrides alone = own;
    std::erase_if(alone, is_of_layout);
    next.has_float8 = std::ranges::count(alone, "model.converters", &Override::key) > 0;
    // With no device, it stops before the last step.
    const auto add = [&](const std::string& folder, const Overrides& overrides, int ranks, const std::string& device) {
      if (tasks_.contains(folder)) return &tasks_.at(folder);
      Task& task = tasks_[folder] = {folder, out_ / folder, ranks};
      const auto add_command = [&](std::vector<std::string> command, const Overrides& keys) {
        for (const Override& given : keys) command.push_back(given.word());
        command.insert(command.end(), {"--out", task.folder, "--json"});
        task.commands.push_back(std::move(command));
      };
      add_command(recipe_arguments(options_), alone);
      if (!device.empty())
        add_command({"train", "--resume", "--ngpu", std::to_string(ranks), "--device", device, "--save-gradients",
                     gradients_of(task, 0)},
                    overrides);
      return order_.emplace_back(&task);
    };
    next.first_steps = add(baseline_name({alone}, "first-steps"), alone, 1, "");
    const std::string device = slots_.are_gpus() ? "auto" : "cpu";
    next.baseline = add(baseline_name({alone}, device), alone, 1, device);
    if (slots_.are_gpus()) next.on_cpu = add(baseline_name({alone}, "cpu"), alone, 1, "cpu");
    next.own = add(folder_of(flavor), own, flavor.ranks, device);
  }

  // Its baseline is the CPU with the narrowest instructions, so that a CPU is not checked against itself.
  void prepare_rec(Case& next) {
    const Flavor& flavor = *next.flavor;
    const auto add = [&](const std::string& folder, int ranks, const char* device) {
      Task& task = tasks_[folder] = {folder, out_ / folder, ranks};
      task.scratch = task.folder / "model";
      for (size_t seed = 0; seed < kRecSeeds; ++seed) {
        std::vector<std::string>& command = task.commands.emplace_back(rec_arguments(is_tiny_, flavor.rec));
        command.insert(command.end(),
                       {"runner.model_save_path=" + task.scratch.string(), "--seed", std::to_string(seed)});
        command.insert(command.end(),
                       {"--ngpu", std::to_string(ranks), "--device", device, "--precision", options_.precision});
        command.insert(command.end(), {"--save-gradients", gradients_of(task, seed), "--json"});
      }
      return order_.emplace_back(&task);
    };
    const std::string folder = "baselines/cpu-" + digest(fmt::format("{}", fmt::join(flavor.rec, " "))).substr(0, 8);
    next.baseline = tasks_.contains(folder) ? &tasks_.at(folder) : add(folder, 1, "cpu");
    next.baseline->environment = {{"SCORIA_CPU_ISA", "sse4"}};
    next.own = add(folder_of(flavor), flavor.ranks, slots_.are_gpus() ? "auto" : "cpu");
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
  static std::string baseline_name(const std::vector<Overrides>& runs, const std::string& device) {
    std::string key = device;
    for (const Overrides& run : runs) {
      for (const Override& given : run) key += given.word() + " ";
      key += "\n";
    }
    return "baselines/" + device + "-" + digest(key).substr(0, 8);
  }

  Task* baseline(const std::vector<Overrides>& runs, const std::string& device) {
    const std::string name = baseline_name(runs, device);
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
      for (const Override& given : run) command.push_back(replace_all(given.word(), "{out}", task.folder.string()));
      command.push_back(Override{"job.dump_folder", task.folder}.word());
      task.commands.push_back(std::move(command));
    }
    return order_.emplace_back(&task);
  }

  void judge_finished() {
    for (Case& next : cases_) {
      const auto is_done = [](const Task* task) { return task == nullptr || task->is_done; };
      if (next.result.status.empty() && is_done(next.own) && is_done(next.first_steps) && is_done(next.baseline) &&
          is_done(next.on_cpu))
        judge(next, options_.precision, slots_.are_gpus());
    }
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
