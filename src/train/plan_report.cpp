#include "train/plan_report.h"

#include <fmt/ranges.h>

#include "base/outputs.h"
#include "base/text.h"
#include "engine/compiler/parallel/collectives.h"
#include "engine/compiler/passes.h"
#include "engine/compiler/toolchain.h"
#include "report/escape.h"
#include "train/gpu_report.h"
#include "train/recording.h"
#include "train/run_spec.h"

namespace scoria::inline train {
namespace {

void emit_plan(const Program& program, const Plan& plan, const Target& target, const Path& folder) {
  make_directories(folder);
  std::string graphs, launches, kernels = kernel_preamble(target);
  for (const auto& [name, function] : plan.functions) {
    graphs += to_string(optimize(program, *program.find(name), target));
    launches += name + ":\n";
    for (const Launch& launch : function.launches) {
      launches += fmt::format("  {}{}{} ({}) at {}\n",
                              launch.repeats > 1 ? fmt::format("in each of {} turns: ", launch.repeats) : "",
                              launch.instances > 1 ? fmt::format("{} times ", launch.instances) : "", launch.name,
                              launch.place, fmt::join(launch.operands, ", "));
    }
  }
  write_output(folder / "graphs.txt", kEmittedRole, graphs);
  write_output(folder / "launches.txt", kEmittedRole, launches);
  for (const auto& header : std::filesystem::recursive_directory_iterator(kernel_headers())) {
    if (header.is_directory()) continue;
    const Path copy = folder / header.path().lexically_relative(kernel_headers());
    make_directories(copy.parent_path());
    write_output(copy, kEmittedRole, read_file(header));
  }
  if (target.gpu) return;
  for (size_t i = 0; i < plan.kernels.size(); ++i)
    kernels += "\n" + kernel_definition(plan.kernels[i], fmt::format("kernel_{}", i));
  write_output(folder / "kernels.cpp", kEmittedRole, kernels);
}

// Those of equal layers are named once, with a star for the number.
std::string tensor_cuts_text(const PlannedRun& run) {
  std::map<int, std::vector<std::string>> by_axis;
  for (const StateInfo& state : run.program.state) {
    if (state.kind != StateKind::parameter) continue;
    std::vector<std::string> parts = split(state.name, '.');
    std::ranges::replace_if(parts, [](const std::string& part) { return whole_number<int>(part).has_value(); }, "*");
    std::vector<std::string>& names = by_axis[run.shards.at(state.name).tensor_axis];
    const std::string name = fmt::format("{}", fmt::join(parts, "."));
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  std::string text;
  for (const auto& [axis, names] : by_axis) {
    text += fmt::format("{:14}{}\n", axis == kWhole ? "kept whole:" : fmt::format("cut, axis {}:", axis),
                        one_line(fmt::format("{}", fmt::join(names, ", "))));
  }
  return text;
}

PlanReport describe_rank(const PlannedRun& run, const StepShape& step, const Target& target, int64_t room,
                         const Path& emit) {
  const Program& program = run.program;
  const Plan& plan = run.plan;
  if (!emit.empty()) emit_plan(run.of_rank ? *run.of_rank : program, plan, target, emit);
  const std::map<std::string, int64_t>& repeats = step.repeats;
  int64_t launches = 0, launches_per_step = 0, bytes_moved = step.other_bytes, collectives = 0, sent = 0;
  std::map<std::string, int64_t> sent_by_kind;
  double flops = 0;
  for (const auto& [name, function] : plan.functions) {
    if (!repeats.contains(name)) continue;
    for (const Launch& launch : function.launches) {
      if (const auto* op = std::get_if<CollectiveOp>(&launch.op)) {
        collectives += repeats.at(name);
        sent += repeats.at(name) * bytes_sent(*op);
        if (bytes_sent(*op) > 0) sent_by_kind[name_of(op->kind)] += repeats.at(name) * bytes_sent(*op);
      }
      if (is_communication(launch.op)) continue;
      const int64_t count = target.gpu ? std::ssize(stages_of(launch, plan, target)) : 1;
      launches += count;
      const int64_t runs = repeats.at(name) * launch.repeats;
      launches_per_step += runs * count;
      flops += static_cast<double>(runs) * launch.flops;
      bytes_moved += runs * launch.bytes_moved;
    }
  }
  const int64_t reserved = communicator_bytes(plan, target);
  const bool is_room_known = room < INT64_MAX, fits = device_bytes(plan) + reserved <= room;
  // Spills are those of GPU registers.
  Json result{{"peak_memory_mb", static_cast<double>(device_bytes(plan)) * 0x1p-20},
              {"state_mb", static_cast<double>(plan.state_bytes) * 0x1p-20},
              {"communicators_mb", reserved >> 20},
              {"fits", is_room_known ? Json(fits) : Json()},
              {"launches", launches},
              {"launches_per_step", launches_per_step},
              {"flops", flops},
              {"bytes_moved", bytes_moved},
              {"spills", nullptr},
              {"collectives", collectives},
              {"bytes_sent", sent},
              {"bytes_sent_by_kind", sent_by_kind},
              {"kernels", plan.kernels.size()},
              {"parameters", count_parameters(program)},
              {"batch_size", step.rows},
              {"target", target.name},
              {"precision", name_of_precision(program)}};
  const GpuReport of_gpu =
      target.gpu ? report_on_gpu(plan, target, repeats, step.units == "tokens" ? step.items : 0, emit) : GpuReport();
  result.update(of_gpu.fields);
  const std::string verdict =
      (reserved > 0 ? fmt::format(", and {} for communicators", format_bytes(reserved)) : "") +
      (is_room_known ? fmt::format("; it {} in {}", fits ? "fits" : "does not fit", format_bytes(room)) : "");
  std::string traffic;
  for (const auto& [kind, bytes] : sent_by_kind)
    traffic += fmt::format("{}{} {}", traffic.empty() ? "" : ", ", kind, format_bytes(bytes));
  if (collectives > 0)
    traffic = fmt::format("traffic:      {} sent in a step's {} collectives: {}\n", format_bytes(sent),
                          with_commas(collectives), traffic);
  return {
      fmt::format("{}target:       {}, {}\nparameters:   {}\npeak memory:  {} ({} of state{}){}\nkernels:      {}\n"
                  "launches:     {} for a micro-batch of {} rows and an update\neach step:    {} {}, {} "
                  "launches, {:.1f} GFLOP, {} moved\n{}",
                  of_gpu.table, target.name, name_of_precision(program), with_commas(count_parameters(program)),
                  format_bytes(device_bytes(plan)), format_bytes(plan.state_bytes),
                  plan.keeps_state_on_host ? " besides, on the host" : "", verdict, result["kernels"].get<int64_t>(),
                  with_commas(launches), step.rows, with_commas(std::llround(step.items)), one_line(step.units),
                  with_commas(launches_per_step), 1e-9 * flops, format_bytes(bytes_moved), traffic + of_gpu.summary),
      result};
}

}  // namespace

PlanReport describe_plan(const PlannedRun& any_rank, const StepShape& step, const Target& target, int64_t bytes,
                         const Path& emit) {
  const Layout& layout = any_rank.layout;
  const Mesh& mesh = layout.mesh;
  std::vector<std::string> functions, stages;
  for (const auto& [name, function] : any_rank.plan.functions) functions.push_back(name);
  PlannedRun largest;
  int largest_rank = 0;
  Json by_stage = Json::array(), tensor_axes = Json::object();
  // Of uneven parts, a group's last rank has one of the larger.
  for (int rank = mesh.stage_size() - 1; rank < mesh.size(); rank += mesh.stage_size()) {
    PlannedRun run = rank == any_rank.rank ? any_rank : plan_rank(any_rank.program, layout, rank, target, functions);
    by_stage.push_back(static_cast<double>(device_bytes(run.plan)) * 0x1p-20);
    stages.push_back(format_bytes(device_bytes(run.plan)));
    if (device_bytes(run.plan) <= device_bytes(largest.plan)) continue;
    largest = std::move(run);
    largest_rank = rank;
  }
  for (const StateInfo& state : largest.program.state) {
    const int axis = mesh.tensor > 1 ? largest.shards.at(state.name).tensor_axis : kWhole;
    if (state.kind == StateKind::parameter && axis != kWhole) tensor_axes[state.name] = axis;
  }
  PlanReport shown = describe_rank(largest, step, target, bytes, emit);
  shown.fields.update({{"world_size", mesh.size()},
                       {"rank", largest_rank},
                       {"float8", float8_on(layout, target)},
                       {"tensor_axes", tensor_axes},
                       {"peak_memory_mb_by_pipeline_rank", by_stage}});
  shown.text +=
      fmt::format("layout:       {}{}\n", description_of(mesh),
                  mesh.size() > 1 ? fmt::format("; memory, work and traffic are rank {}'s", largest_rank) : "");
  if (mesh.pipeline > 1) shown.text += fmt::format("pipeline:     {} on its ranks\n", fmt::join(stages, ", "));
  if (mesh.tensor > 1) shown.text += tensor_cuts_text(largest);
  return shown;
}

}  // namespace scoria::inline train
