#include "tools/doctor/prober.h"

#include <algorithm>

#include "base/console.h"
#include "base/environment.h"
#include "base/text.h"
#include "engine/device/gpu/driver.h"
#include "fleet/messages.h"
#include "fleet/visibility.h"
#include "report/escape.h"
#include "tools/doctor/probe.h"
#include "tools/doctor/standards.h"

namespace scoria::inline doctor {
namespace {

constexpr double kQuickSeconds = 120, kLongSeconds = 600, kBurnInSeconds = 600;
constexpr size_t kMostAtOnce = 16;
constexpr std::string_view kOutOfResources = "HSA_STATUS_ERROR_OUT_OF_RESOURCES";

void learn_from_runtime(Examination& exam, Subject& subject, const Json& told) {
  Gpu& gpu = subject.gpu;
  exam.machine.versions[gpu::kind_of(gpu.vendor)] = split(told.at("runtime").get<std::string>(), ' ').back();
  if (gpu.product.empty()) gpu.product = told.at("product");
  if (gpu.arch.empty()) gpu.arch = told.at("arch");
  // HIP counts a Radeon's compute units in pairs, so the kernel's count is kept.
  if (gpu.compute_units == 0) gpu.compute_units = told.at("compute_units");
  if (gpu.memory_bytes == 0) gpu.memory_bytes = told.at("memory_bytes");
}

class Prober {
 public:
  Prober(Examination& examination, const DoctorOptions& options) : exam_(examination), options_(options) {
    for (Subject& subject : exam_.subjects) {
      if (subject.is_chosen) sound_.push_back(&subject);
    }
  }

  void run() {
    probe("basics", options_.timeout.value_or(kQuickSeconds), kMostAtOnce);
    pass(1);
    if (exam_.level >= 2) run_level_2();
    if (exam_.level >= 3) burn_in();
  }

 private:
  using Arguments = std::function<std::vector<std::string>(const Subject&)>;

  double long_timeout() const { return options_.timeout.value_or(kLongSeconds); }
  void pass(int level) {
    for (Subject* subject : sound_) subject->level_passed = level;
  }

  void probe(const std::string& kind, double timeout, size_t at_once, const Arguments& arguments = {}) {
    std::vector<Command> commands;
    for (const Subject* subject : sound_) {
      Command& command = commands.emplace_back(probe_command_for(kind, {subject}, exam_.machine));
      if (arguments) std::ranges::move(arguments(*subject), std::back_inserter(command.arguments));
    }
    const std::vector<ProcessResult> results = run_processes(commands, timeout, at_once);
    std::vector<Subject*> still_sound;
    for (size_t i = 0; i < results.size(); ++i) {
      if (judge(*sound_[i], results[i], timeout)) still_sound.push_back(sound_[i]);
    }
    sound_ = still_sound;
  }

  // Gives whether it passed.
  bool judge(Subject& subject, const ProcessResult& child, double timeout) {
    const auto fault = [&](const std::string& code, const std::string& message) {
      exam_.find_fault(code, {&subject}, subject.name() + " " + message, reset_advice(subject));
      return false;
    };
    if ((child.output + child.errors).find(kOutOfResources) != std::string::npos) {
      exam_.find_fault("out_of_resources", {&subject}, fmt::format("{} gives {}", subject.name(), kOutOfResources),
                       "sudo reboot");
      return false;
    }
    bool passes = true;
    std::string stage = "starting";
    for (const Json& message : messages_in(child.output)) {
      stage = message.value("stage", stage);
      if (message.contains("fault")) passes = fault(message["fault"].at("code"), message["fault"].at("message"));
      if (message.contains("obstacle")) {
        exam_.find(
            "probe_impossible", Severity::error, {&subject},
            fmt::format("{} could not be tested: {}", subject.is_cpu() ? "the CPU" : "a GPU",
                        one_line(message["obstacle"].get<std::string>())),
            "Remove that cause, and run scoria doctor again; docs/gpus.md has the steps for installing a runtime.");
        passes = false;
      }
      if (message.contains("gpu") && !is_the_same(subject, message["gpu"])) return false;
      record(subject, message);
    }
    if (child.timed_out) {
      return fault("gpu_hung",
                   fmt::format("hung while {}: no answer in {}{}", stage, format_duration(scaled_timeout(timeout)),
                               child.is_stuck ? ", and its process cannot be killed" : ""));
    }
    if (!child.succeeded() && passes)
      return fault("gpu_failed", fmt::format("failed while {}: its process {}: {}", stage, child.ending(),
                                             one_line(last_line(child.errors))));
    return passes;
  }

  bool is_the_same(const Subject& subject, const Json& told) {
    const std::string address = told.at("address");
    // Runtimes differ in what they give as a partition's function.
    if (!subject.is_listed || subject.gpu.key.starts_with(address.substr(0, address.rfind('.')))) return true;
    exam_.find(
        "numbering_differs", Severity::error, {&subject},
        fmt::format("asked for {}, the runtime gave the GPU at {}, so leases would not hold", subject.name(), address),
        "Give a container only the render nodes of GPUs that its runtime supports; scoria jobs slots prints the flags");
    return false;
  }

  void record(Subject& subject, const Json& message) {
    if (message.contains("gpu")) learn_from_runtime(exam_, subject, message["gpu"]);
    if (message.contains("digest")) digests_[&subject] = message["digest"];
    if (message.contains("rate"))
      rates_[message["rate"].at("name")][&subject][message["rate"].at("size")] = message["rate"].at("value");
    if (message.contains("measured"))
      subject.measurements.merge(message["measured"].get<std::map<std::string, double>>());
    if (!message.contains("caution")) return;
    const std::string code = message["caution"].at("code");
    exam_.find(code, Severity::warning, {&subject},
               fmt::format("{} {}", subject.name(), message["caution"].at("message").get<std::string>()),
               code == "kernel_dropped" ? "scoria doctor --self-test writes a report for the bug tracker"
                                        : "Train with --precision bf16");
  }

  void run_level_2() {
    note("testing memory");
    probe("memory", long_timeout(), kMostAtOnce, [&](const Subject&) {
      return std::vector<std::string>{"--memory", std::to_string(options_.memory_mb.value_or(0))};
    });
    note("measuring speed");
    // One at a time, since partitions and dies share memory and power.
    probe("speed", long_timeout(), 1);
    compare_siblings(exam_, rates_["gemm_tflops"], "fp32 matmul");
    compare_siblings(exam_, rates_["memory_gbps"], "memory bandwidth");
    const std::vector<Subject*> measured = sound_;
    for (const Vendor vendor : {Vendor::amd, Vendor::nvidia}) {
      Subjects peers;
      std::ranges::copy_if(sound_, std::back_inserter(peers),
                           [&](const Subject* subject) { return subject->gpu.vendor == vendor; });
      if (peers.size() < 2) continue;
      note("copying between {}", count_of(peers.size() * (peers.size() - 1), "pair"));
      const std::map<const Subject*, double> rates =
          probe_all_pairs(exam_, peers, options_.timeout.value_or(kQuickSeconds));
      std::erase_if(sound_, [&](Subject* subject) {
        if (rates.contains(subject)) subject->measurements["peer_gbps"] = rates.at(subject);
        return subject->gpu.vendor == vendor && !rates.contains(subject);
      });
    }
    try_collectives();
    for (const Subject* subject : measured) compare_with_standard(exam_, *subject);
    pass(2);
  }

  // Among the GPUs that a job could have together. Where their copies have failed, the cause is known already.
  void try_collectives() {
    std::map<std::string, std::vector<Subject*>> by_arch;
    for (Subject* subject : sound_) {
      const bool has_bad_link = std::ranges::any_of(exam_.findings, [&](const Finding& finding) {
        return finding.code.starts_with("peer_copy") && std::ranges::count(finding.gpus, subject->gpu.key) > 0;
      });
      std::vector<Subject*>& ranks = by_arch[subject->gpu.arch];
      if (!has_bad_link) ranks.insert(ranks.end(), subject->is_cpu() ? 2 : 1, subject);
    }
    for (const auto& [arch, ranks] : by_arch) {
      if (ranks.size() < 2) continue;
      note("trying collectives among {}", count_of(ranks.size(), "rank"));
      probe_all_collectives(exam_, ranks, options_.timeout.value_or(kQuickSeconds), options_.memory_mb.value_or(0));
    }
  }

  void burn_in() {
    const double seconds = options_.duration.value_or(kBurnInSeconds);
    note("burning in for {}", format_duration(seconds));
    // Siblings must train the same model.
    std::map<std::string, bool> is_small;
    for (const Subject* subject : sound_)
      is_small[subject->model()] |= subject->is_cpu() || subject->measurements.at("gemm_size") < kFullGemm;
    probe("burn-in", seconds / scaled_timeout(1) + long_timeout(), SIZE_MAX, [&](const Subject& subject) {
      std::vector<std::string> arguments{"--seconds", fmt::format("{}", seconds)};
      if (!is_small.at(subject.model())) arguments.emplace_back("--large");
      return arguments;
    });
    std::map<std::string, std::map<std::string, Subjects>> by_model_and_bits;
    for (const Subject* subject : sound_) by_model_and_bits[subject->model()][digests_.at(subject)].push_back(subject);
    for (const auto& [model, groups] : by_model_and_bits) compare_bits(groups);
    compare_siblings(exam_, rates_["burn_in_steps_per_second"], "the burn-in");
    pass(3);
  }

  void compare_bits(const std::map<std::string, Subjects>& groups) {
    if (groups.size() < 2) return;
    Subjects all;
    for (const auto& [bits, group] : groups) all.insert(all.end(), group.begin(), group.end());
    const auto majority =
        std::ranges::find_if(groups, [&](const auto& group) { return 2 * group.second.size() > all.size(); });
    if (majority == groups.end()) {
      return exam_.find("twins_disagree", Severity::error, all,
                        names_of(all) + " trained to different bits, and no majority says which is wrong",
                        "scoria doctor --self-test --device DEVICE compares each with the CPU");
    }
    for (const Subject* subject : all) {
      if (digests_.at(subject) != majority->first)
        exam_.find_fault("silent_corruption", {subject}, subject->name() + " trained to other bits than its siblings",
                         reset_advice(*subject));
    }
  }

  Examination& exam_;
  const DoctorOptions& options_;
  std::vector<Subject*> sound_;  // Those that have passed so far.
  std::map<std::string, std::map<const Subject*, Rates>> rates_;
  std::map<const Subject*, std::string> digests_;
};

}  // namespace

Command probe_command_for(const std::string& kind, const Subjects& subjects, const Machine& machine) {
  Command command{{program_path(), "probe", kind}};
  const bool can_isolate = subjects[0]->is_listed;
  std::vector<const Gpu*> gpus;
  for (const Subject* subject : subjects) {
    command.arguments.push_back(can_isolate ? fmt::format("{}:{}", gpu::kind_of(subject->gpu.vendor), gpus.size())
                                            : subject->device);
    gpus.push_back(&subject->gpu);
  }
  // A runtime starts every GPU that it sees, so one that hangs would otherwise take the blame for all.
  if (can_isolate) show_only(gpus, machine, command);
  return command;
}

void add_unlisted_gpus(Examination& examination, const DoctorOptions& options) {
  Command command{{program_path(), "probe", "list"}};
  for (const Vendor vendor : {Vendor::amd, Vendor::nvidia}) {
    const auto lists_one = [&](const std::vector<Gpu>& gpus) {
      return std::ranges::any_of(gpus,
                                 [&](const Gpu& gpu) { return gpu.vendor == vendor && gpu.hidden_by != Gpu::kNoNode; });
    };
    if (!lists_one(examination.machine.gpus) && !lists_one(examination.machine.hidden))
      command.arguments.emplace_back(gpu::kind_of(vendor));
  }
  const ProcessResult child = run_process(command, options.timeout.value_or(kQuickSeconds));
  for (const Json& message : messages_in(child.output)) {
    if (!message.contains("gpu")) continue;
    const Json& told = message["gpu"];
    Subject& subject = examination.subjects.emplace_back(
        Subject{{told.at("vendor"), told.at("address"), told.at("address")}, told.at("device"), false});
    subject.gpu.is_integrated = told.at("is_integrated");
    learn_from_runtime(examination, subject, told);
  }
  for (const Json& message : messages_in(child.output)) {
    if (!message.contains("obstacle")) continue;
    examination.find("gpu_unusable",
                     examination.subjects.empty() && options.device != "cpu" ? Severity::error : Severity::warning, {},
                     message["obstacle"], "docs/gpus.md has the steps for installing a runtime.");
  }
  if (!child.succeeded())
    examination.find("driver_hung", Severity::error, {},
                     "the process that asked the runtimes for their GPUs " + child.ending(), "sudo reboot");
}

void probe_subjects(Examination& examination, const DoctorOptions& options) { Prober(examination, options).run(); }

}  // namespace scoria::inline doctor
