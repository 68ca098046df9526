// The stage that times the PyTorch port of the GPT, in each of its modes.
#include <algorithm>

#include "base/text.h"
#include "engine/device/cpu/simd.h"
#include "fleet/messages.h"
#include "tools/kit/visit.h"

namespace scoria::kit {
namespace {

constexpr int kPeerSteps = 8;
// Until a mode has given a figure, one that compiles leaves this share of the time to one that does not.
constexpr double kShareForEager = 0.2;

constexpr const char* kTorchProbe = R"(import json, torch
kind = "cpu" if not torch.cuda.is_available() else "hip" if torch.version.hip else "cuda"
print(json.dumps({"version": torch.__version__, "kind": kind})))";

struct Mode {
  std::string style, precision;
};

// The likely winner comes first. Without bf16 instructions, PyTorch's bf16 is many times slower than its fp32.
std::vector<Mode> modes_for(const Visit& visit) {
  if (!visit.manifest.is_for_cpu()) return {{"flex", "bf16"}, {"eager", "bf16"}, {"compiled", "bf16"}};
  if (cpu::supported_isas()[0].bf16.format != DType::bf16) return {{"eager", "fp32"}, {"compiled", "fp32"}};
  return {{"compiled", "bf16"}, {"eager", "bf16"}, {"compiled", "fp32"}, {"eager", "fp32"}};
}

std::string python_with_torch(Visit& visit) {
  const std::string kind = visit.device.substr(0, visit.device.find(':'));
  const bool is_named = !visit.options.python.empty();
  std::string reason = "there is no Python on the PATH";
  for (const std::string& name : is_named ? Words{visit.options.python} : Words{"python3", "python"}) {
    if (!is_named && !find_program(name)) continue;
    const ProcessResult probe = visit.run({{name, "-c", kTorchProbe}});
    if (probe.timed_out) fail("its time ran out");
    const std::vector<Json> told = messages_in(probe.output);
    reason = fmt::format("{} cannot import torch", name);
    if (told.empty()) continue;
    visit.report["peer"]["version"] = told.back().at("version");
    if (kind == "cpu" || told.back().at("kind") == kind) return name;
    reason = fmt::format("the torch of {} cannot use this GPU", name);
  }
  if (is_named) fail("{}", reason);
  throw Skipped{reason};
}

Json time_mode(const Visit& visit, const std::string& python, const Mode& mode, double seconds) {
  const GptShape& shape = visit.manifest.shape;
  // The tunables spare PyTorch most page faults, as in bench/train_speed.py.
  Command command{
      {python, share_directory() / "bench/torch_gpt.py", "--data", share_directory() / kCorpusFolder, "--mode",
       mode.style, "--precision", mode.precision, "--device", replace_all(visit.device, "hip", "cuda")},
      {{"PYTHONDONTWRITEBYTECODE", "1"},
       {"GLIBC_TUNABLES", "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0xffffffffff:glibc.malloc.hugetlb=1"}}};
  for (const auto& [flag, value] : {std::pair<const char*, int64_t>{"--depth", shape.depth},
                                    {"--vocab-size", shape.vocab_size},
                                    {"--seq-len", shape.seq_len},
                                    {"--batch-size", shape.batch_size},
                                    {"--total-batch-size", shape.total_batch_size},
                                    {"--steps", kPeerSteps}})
    command.arguments.insert(command.arguments.end(), {flag, std::to_string(value)});
  const ProcessResult run = visit.run(command, seconds);
  Json entry{{"mode", mode.style + "-" + mode.precision}, {"tokens_per_second", nullptr}};
  const std::vector<Json> told = messages_in(run.output);
  if (!run.succeeded() || told.empty()) {
    entry["reason"] = failure_of(run);
    return entry;
  }
  entry.update(told.back());
  entry["tokens_per_second"] = visit.tokens_per_second(entry.at("step_seconds"));
  return entry;
}

}  // namespace

void time_peer(Visit& visit) {
  const std::string python = python_with_torch(visit);
  Json fastest;
  for (const Mode& mode : modes_for(visit)) {
    const double share = fastest.is_null() && mode.style != "eager" ? 1 - kShareForEager : 1;
    const Json timed = time_mode(visit, python, mode, share * visit.seconds_left());
    visit.report["peer"]["modes"].push_back(timed);
    if (timed["tokens_per_second"] <= fastest) continue;
    visit.report["peer_tokens_per_second"] = fastest = timed["tokens_per_second"];
    visit.report["peer"]["fastest_mode"] = timed["mode"];
  }
  if (fastest.is_null()) fail("PyTorch finished in no mode: {}", visit.report["peer"]["modes"][0].value("reason", ""));
}

}  // namespace scoria::kit
