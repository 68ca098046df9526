// One forward pass, for comparing a workload with another implementation of its model.
#include <algorithm>
#include <utility>

#include "base/outputs.h"
#include "base/text.h"
#include "engine/compiler/passes.h"
#include "tasks/synthetic/inputs.h"
#include "tasks/synthetic/setup.h"

namespace scoria::synthetic {
namespace {

// Every parameter that the results depend on must be in the file. Other state is taken if it is there.
void load_weights(const Path& path, const Setup& setup, Session& session) {
  const StoredTensors stored(path);
  const std::vector<std::string> names = stored.names();
  std::set<int64_t> used;
  for (const Stage& stage : setup.workload().stages) {
    for (const Node& node : prune(*setup.program().find(stage.function)).nodes) {
      if (node.is<ops::State>()) used.insert(node.state());
    }
  }
  for (const int64_t index : used) {
    const StateInfo& state = setup.program().state[index];
    const auto slot = session.plan().state.find(state.name);
    const bool is_wanted = state.kind == StateKind::parameter || std::ranges::count(names, state.name) > 0;
    if (is_wanted && slot != session.plan().state.end()) stored.load(slot->second, {}, session);
  }
}

// PyTorch's ids have 64 bits.
std::vector<int32_t> words_of(const SafetensorsFile& file, const std::string& name, const Slot& slot) {
  const SafetensorsFile::Entry& entry = file.entries().at(name);
  std::vector<int32_t> words(product(slot.shape));
  if (entry.type != "I64" || slot.dtype != DType::i32) {
    file.read(name, 0, std::ssize(words), slot.dtype, words.data());
    return words;
  }
  std::vector<int64_t> wide(words.size());
  file.read(name, 0, std::ssize(wide), DType::i64, wide.data());
  for (size_t i = 0; i < words.size(); ++i) {
    if (!std::in_range<int32_t>(wide[i]))
      refuse("{}: '{}' holds {}, which is no id", file.path().string(), name, wide[i]);
    words[i] = static_cast<int32_t>(wide[i]);
  }
  return words;
}

void load_inputs(const Path& path, const RecordedWorkload& workload, Session& session) {
  const SafetensorsFile file(path);
  for (const auto& [name, entry] : file.entries()) {
    if (!workload.inputs.contains(name)) refuse("{}: the workload has no input '{}'", path.string(), name);
    if (const Dims& shape = workload.inputs.at(name).shape; entry.shape != shape)
      refuse("{}: '{}' is {}, but the workload's is {}", path.string(), name, to_string(entry.shape), to_string(shape));
    for (const auto& [function, plan] : session.plan().functions) {
      const auto slot = plan.inputs.find(name);
      if (slot != plan.inputs.end())
        session.write(slot->second, words_of(file, name, slot->second).data(), slot->second.bytes());
    }
  }
}

}  // namespace

Outcome evaluate_workload(const WorkloadOptions& options, const EvaluationFiles& files, Device& device) {
  const Setup setup(options, device.target(), /*evaluates=*/true);
  const RecordedWorkload& workload = setup.workload();
  Session session(setup.plan(0).plan, device);
  const auto run = [&](const std::string& function) {
    session.set_scalar(function, "seed", static_cast<int32_t>(options.seed));
    session.run(function);
  };
  run("init");
  run("init_state");
  fill_inputs(workload, options.seed, session);
  if (!files.weights.empty()) load_weights(files.weights, setup, session);
  if (!files.inputs.empty()) load_inputs(files.inputs, workload, session);

  std::map<std::string, TensorSource> results;
  for (const auto& [function, repeats] : workload.stages) {
    for (int32_t repeat = 0; repeat < repeats; ++repeat) {
      session.set_scalar(function, "micro_batch", repeat);
      run(function);
    }
    for (const auto& [name, slot] : session.plan().functions.at(function).outputs) {
      if (!name.starts_with(kExposedPrefix)) continue;
      TensorSource source = source_of(session, slot);
      source.name = name.substr(kExposedPrefix.size());
      results[source.name] = source;
    }
  }
  if (results.empty()) refuse("--evaluate: {} exposes nothing", options.name);
  std::vector<TensorSource> sources;
  Json shapes = Json::object();
  for (const auto& [name, source] : results) {
    sources.push_back(source);
    shapes[name] = source.shape;
  }
  constexpr std::string_view kRole = "evaluated workload";
  require_replaceable(files.results, kRole);
  write_safetensors(files.results, sources, {});
  remember_output(files.results, kRole);
  return {fmt::format("wrote {} to {}\n", count_of(sources.size(), "tensor"), files.results),
          to_text({{"shapes", shapes}})};
}

}  // namespace scoria::synthetic
