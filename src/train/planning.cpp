#include <fmt/ranges.h>

#include "base/text.h"
#include "compiler/codegen.h"
#include "compiler/passes.h"
#include "data/corpus.h"
#include "train/language_model.h"
#include "train/recipe.h"
#include "train/settings_json.h"
#include "train/trainer.h"

namespace scoria {
namespace {

void emit_plan(const Program& program, const Plan& plan, const Target& target, const Path& folder) {
  make_directories(folder);
  std::string graphs, launches, kernels(kernel_prelude());
  for (const auto& [name, function] : plan.functions) {
    graphs += to_string(optimize(*program.find(name), program.precision, target));
    launches += name + ":\n";
    for (const Launch& launch : function.launches)
      launches += fmt::format("  {} ({}) at {}\n", launch.name, launch.place, fmt::join(launch.operands, ", "));
  }
  for (size_t i = 0; i < plan.kernels.size(); ++i)
    kernels += "\n" + kernel_definition(plan.kernels[i], fmt::format("kernel_{}", i));
  write_file(folder / "graphs.txt", graphs);
  write_file(folder / "launches.txt", launches);
  write_file(folder / "kernels.cpp", kernels);
}

}  // namespace

Outcome plan_training(const RunRequest& request, int64_t vocab, const Path& emit, Device& device) {
  RunSettings settings = choose_settings(request, device);

  settings.vocab = request.data.empty() ? vocab : Corpus(request.data).tokenizer().vocab_size();
  const Program program = BuiltRecipe(Path(request.recipe)).record(settings);
  const Plan plan = compile(program, device.target(), training_functions());
  if (!emit.empty()) emit_plan(program, plan, device.target(), emit);
  int64_t launches = 0, bytes_moved = 0;
  double flops = 0;
  for (const auto& [name, function] : plan.functions) {
    const int64_t times = name == "micro_step" ? settings.accumulation() : name == "update" ? 1 : 0;
    for (const Launch& launch : function.launches) {
      launches += times;
      flops += static_cast<double>(times) * launch.flops;
      bytes_moved += times * launch.bytes_moved;
    }
  }
  const bool fits = static_cast<uint64_t>(plan.arena_bytes) <= device.available_bytes();
  // Spills are those of GPU registers, and one device has no collectives.
  const Json result{{"peak_memory_mb", static_cast<double>(plan.arena_bytes) * 0x1p-20},
                    {"state_mb", static_cast<double>(plan.state_bytes) * 0x1p-20},
                    {"fits", fits},
                    {"launches", launches},
                    {"flops", flops},
                    {"bytes_moved", bytes_moved},
                    {"spills", nullptr},
                    {"collectives", 0},
                    {"kernels", plan.kernels.size()},
                    {"parameters", count_parameters(program)},
                    {"flops_per_token", flops_per_token(program)},
                    {"target", device.target().name},
                    {"precision", settings.precision}};
  return {fmt::format("target:       {}, {}\nparameters:   {}\npeak memory:  {} ({} of state); {}\nkernels:      {}\n"
                      "each step:    {} tokens, {} launches, {:.1f} GFLOP, {} moved\n",
                      device.target().name, settings.precision, with_commas(count_parameters(program)),
                      format_bytes(plan.arena_bytes), format_bytes(plan.state_bytes),
                      fits ? "it fits" : "it does not fit this machine", plan.kernels.size(),
                      with_commas(settings.total_batch_size), with_commas(launches), 1e-9 * flops,
                      format_bytes(bytes_moved)),
          to_text(result)};
}

}  // namespace scoria
