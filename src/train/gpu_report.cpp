#include "train/gpu_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/host.h"
#include "base/outputs.h"
#include "base/text.h"
#include "engine/compiler/gpu/resources.h"
#include "engine/compiler/toolchain.h"
#include "report/table.h"

namespace scoria::inline train {
namespace {

// One kernel, with its part in a step.
struct Row {
  std::string name;
  KernelSource source;
  int64_t launches = 0;
  double flops = 0, matrix_flops = 0, bytes = 0, seconds = 0;
};

// Every listed card that has a unit for 8-bit floats is published at twice its 16-bit peak with those.
double peak_flops(const Launch& launch, const gpu::Card& card) {
  const MatmulOp* matmul = product_of(launch.op);
  const auto* convolution = std::get_if<ConvolutionOp>(&launch.op);
  const auto* attention = std::get_if<AttentionOp>(&launch.op);
  if (matmul != nullptr && is_float8(matmul->operands)) return 2 * card.bf16_flops;
  const bool is_narrow =
      (matmul != nullptr && matmul->operands != DType::f32) ||
      (convolution != nullptr && convolution->operands != DType::f32 && !convolution->shape.is_depthwise()) ||
      (attention != nullptr && attention->dtype != DType::f32);
  return is_narrow ? card.bf16_flops : card.f32_flops;
}

std::vector<Row> rows_of(const Plan& plan, const Target& target, const std::map<std::string, int64_t>& repeats) {
  std::map<std::string, Row> rows;
  const std::optional<gpu::Card>& card = target.gpu->card;
  for (const auto& [name, function] : plan.functions) {
    for (const Launch& launch : function.launches) {
      const int64_t count = repeats.contains(name) ? repeats.at(name) * launch.repeats : 0;
      const auto times = static_cast<double>(count);
      const std::vector<gpu::Candidate> candidates = gpu::candidates_for(launch, *target.gpu);
      for (const gpu::Stage& stage : stages_of(launch, plan, target)) {
        Row& row = rows.try_emplace(kernel_definition(stage.kernel, ""), Row{stage.name, stage.kernel}).first->second;
        const auto bytes = static_cast<double>(stage.bytes);
        row.launches += count;
        row.flops += times * stage.flops;
        row.matrix_flops += !candidates.empty() && candidates[0].uses_matrix_unit ? times * stage.flops : 0;
        row.bytes += times * bytes;
        if (card)
          row.seconds += times * std::max(stage.flops / peak_flops(launch, *card), bytes / card->bytes_per_second);
      }
    }
  }
  std::vector<Row> sorted;
  sorted.reserve(rows.size());
  for (auto& [definition, row] : rows) sorted.push_back(std::move(row));
  std::ranges::stable_sort(sorted, std::greater(), [](const Row& row) { return std::pair(row.seconds, row.bytes); });
  return sorted;
}

// Gives each kernel's file.
std::vector<std::string> emit_kernels(const std::vector<Row>& rows, const CachedKernels& cached, const Target& target,
                                      const Path& folder) {
  std::string source = kernel_preamble(target, target.gpu->has_warpgroups ? "hopper/library.h" : "library.h");
  std::map<Path, std::string> copies;
  std::vector<std::string> files;
  for (size_t i = 0; i < rows.size(); ++i) {
    const auto& [library, symbol] = cached.kernels[i];
    const auto [copy, is_new] =
        copies.try_emplace(library, fmt::format("kernels-{}{}", copies.size(), kernel_extension(target)));
    if (is_new) write_output(folder / copy->second, kEmittedRole, read_file(library));
    files.push_back(copy->second);
    source += fmt::format("\n// {}, in {}\n{}", rows[i].name, copy->second, kernel_definition(rows[i].source, symbol));
  }
  write_output(folder / (target.gpu->is_amd() ? "kernels.hip" : "kernels.cu"), kEmittedRole, source);
  return files;
}

std::string cell(const Json& value) { return value.is_null() ? "-" : to_text(value); }

}  // namespace

std::vector<gpu::Stage> stages_of(const Launch& launch, const Plan& plan, const Target& target) {
  if (is_communication(launch.op)) return {};
  if (const auto* generated = std::get_if<GeneratedOp>(&launch.op))
    return {{launch.name, plan.kernels[generated->kernel], 0, launch.bytes_moved}};
  gpu::Candidate best = gpu::candidates_for(launch, *target.gpu)[0];
  for (gpu::Stage& stage : best.stages)
    stage.name = fmt::format("{}: {}{}{}", launch.name, best.name, stage.name.empty() ? "" : ", ", stage.name);
  return best.stages;
}

GpuReport report_on_gpu(const Plan& plan, const Target& target, const std::map<std::string, int64_t>& repeats,
                        double tokens, const Path& emit) {
  const std::vector<Row> rows = rows_of(plan, target, repeats);
  std::vector<KernelSource> sources(rows.size());
  std::ranges::transform(rows, sources.begin(), &Row::source);
  const CachedKernels cached = find_or_compile(sources, target, usable_cpus());
  const auto resources = gpu::resources_of(sources, cached, *target.gpu);
  const std::vector<std::string> files =
      emit.empty() ? std::vector<std::string>() : emit_kernels(rows, cached, target, emit);
  const std::optional<gpu::Card>& card = target.gpu->card;

  Table table{{"launches", "GFLOP", "MB", "bound ms", "registers", "shared", "occupancy", "spills", "kernel"}};
  Row all;
  gpu::Resources total;
  Json list = Json::array();
  for (size_t i = 0; i < rows.size(); ++i) {
    const Row& row = rows[i];
    const auto used = [&](int64_t gpu::Resources::* member) {
      return resources[i] ? Json((*resources[i]).*member) : Json();
    };
    Json entry{{"name", row.name},
               {"symbol", cached.kernels[i].symbol},
               {"launches", row.launches},
               {"flops", row.flops},
               {"bytes", row.bytes},
               {"threads", row.source.threads},
               {"registers", used(&gpu::Resources::registers)},
               {"shared_bytes", used(&gpu::Resources::shared_bytes)},
               {"occupancy", used(&gpu::Resources::occupancy)},
               {"spills", used(&gpu::Resources::spills)},
               {"scratch_bytes", used(&gpu::Resources::scratch_bytes)}};
    if (!files.empty()) entry["file"] = files[i];
    table.rows.push_back({std::to_string(row.launches), fmt::format("{:.1f}", 1e-9 * row.flops),
                          fmt::format("{:.1f}", row.bytes * 0x1p-20),
                          card ? fmt::format("{:.3f}", 1e3 * row.seconds) : "-", cell(entry["registers"]),
                          cell(entry["shared_bytes"]), cell(entry["occupancy"]), cell(entry["spills"]), row.name});
    list.push_back(entry);
    all = {.flops = all.flops + row.flops,
           .matrix_flops = all.matrix_flops + row.matrix_flops,
           .seconds = all.seconds + row.seconds};
    total.spills += resources[i].value_or(gpu::Resources()).spills;
    total.scratch_bytes += resources[i].value_or(gpu::Resources()).scratch_bytes;
  }
  GpuReport report{.table = "In each step:\n" + table.text({"  ", {8, 7, 7, 8, 9, 6, 9, 6}}) + "\n"};
  const bool are_known = std::ranges::all_of(resources, [](const auto& used) { return used.has_value(); });
  const double on_units = all.flops > 0 ? 100 * all.matrix_flops / all.flops : 0;
  report.fields = {{"kernels", rows.size()},
                   {"spills", are_known ? Json(total.spills) : Json()},
                   {"scratch_bytes", are_known ? Json(total.scratch_bytes) : Json()},
                   {"matrix_unit_percent", on_units},
                   {"roofline_estimate", nullptr},
                   {"kernel_list", list}};
  report.summary =
      fmt::format("matrix units: {:.1f}% of matmul and attention FLOPs\nspills:       {}\n", on_units,
                  are_known ? fmt::format("{} registers, {} bytes of scratch", total.spills, total.scratch_bytes)
                            : "unknown; for NVIDIA, that needs ptxas");
  if (!card || tokens == 0) return report;
  const double rate = tokens / all.seconds;
  report.fields["roofline_estimate"] = {
      {"card", card->name}, {"seconds_per_step", all.seconds}, {"tokens_per_second", rate}};
  report.summary +=
      fmt::format("roofline:     at most {} tokens/s on a {}. An estimate from published peaks, not a measurement\n",
                  with_commas(static_cast<int64_t>(rate)), card->name);
  return report;
}

}  // namespace scoria::inline train
