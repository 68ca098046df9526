// The stages that train the stock GPT.
#include <algorithm>

#include "base/text.h"
#include "engine/device/gpu/verdicts.h"
#include "fleet/messages.h"
#include "tools/kit/visit.h"

namespace scoria::kit {
namespace {

constexpr int kSteps = 12, kTracedSteps = 3;

// The three stages share their timings, apart from the self-test's and from any earlier visit's.
Path gpt_tunings(const Visit& visit) { return visit.work / "gpt-tuning"; }

// A run in a folder of its own, which goes with it.
class GptRun {
 public:
  GptRun(const Visit& visit, int steps, const Words& flags, std::map<std::string, std::string> environment)
      : folder_(visit.work.path()) {
    const GptShape& shape = visit.manifest.shape;
    environment.insert({{"SCORIA_GPU_TUNE_ALL", "1"}, {"SCORIA_GPU_TUNING_FOLDER", gpt_tunings(visit)}});
    ending_ =
        visit.scoria(Words{"train", "--json", "--device", visit.device, "--data", share_directory() / kCorpusFolder,
                           "--out", folder_ / "run", "--steps", std::to_string(steps), "--eval-tokens",
                           std::to_string(shape.batch_size * shape.seq_len)} +
                         shape.flags() + flags,
                     environment);
  }

  // They outlast a run that is killed.
  std::vector<Json> events() const { return messages_in(read_tail(folder_ / "run/events.jsonl", 16 << 20)); }
  Json trace() const { return parse_json(read_file(folder_ / "run/trace.json")).at("traceEvents"); }

  Json result() const {
    if (!ending_.succeeded()) fail("{}", failure_of(ending_));
    return parse_json(ending_.output);
  }

 private:
  TemporaryDirectory folder_;
  ProcessResult ending_;
};

// From the tuner's files, the heaviest shape first.
Json timed_methods(const Visit& visit) {
  std::vector<gpu::ShapeTuning> tunings = gpu::stored_tunings(gpt_tunings(visit));
  std::ranges::sort(tunings, std::greater(), [](const gpu::ShapeTuning& x) { return std::tie(x.flops, x.operation); });
  Json shapes = Json::array();
  for (const gpu::ShapeTuning& tuning : tunings) {
    Json methods = Json::array();
    for (const auto& [name, verdict] : tuning.verdicts) {
      Json& method = methods.emplace_back(Json{{"name", name}, {"verdict", verdict.kind}});
      if (verdict.kind == gpu::Verdict::Kind::passed) method["seconds"] = verdict.seconds;
      if (verdict.kind == gpu::Verdict::Kind::dropped) method["reason"] = verdict.reason;
    }
    shapes.push_back({{"operation", tuning.operation},
                      {"instances", tuning.instances},
                      {"flops", tuning.flops},
                      {"chosen", tuning.method},
                      {"is_final", tuning.is_final},
                      {"methods", methods}});
  }
  return shapes;
}

void train_gpt(Visit& visit, const std::string& name, const char* rate_key,
               const std::map<std::string, std::string>& environment) {
  const GptRun run(visit, kSteps, {}, environment);
  visit.report["methods"] = timed_methods(visit);
  Json start;
  std::vector<double> seconds, losses;
  for (const Json& event : run.events()) {
    if (event.at("event") == "start") start = event;
    if (event.at("event") != "step") continue;
    seconds.push_back(event.at("seconds"));
    losses.push_back(event.at("loss"));
  }
  const Json rate = visit.report[rate_key] = visit.tokens_per_second(seconds);
  if (!rate.is_null()) {
    Json& figures =
        visit.report["gpt"][name] = {{"tokens_per_second", rate}, {"step_seconds", seconds}, {"losses", losses}};
    figures["mfu_percent"] =
        100 * rate.get<double>() * start.at("flops_per_token").get<double>() / start.at("peak_flops").get<double>();
    for (const char* key :
         {"precision", "peak_flops", "peak_source", "peak_vram_mb", "startup_seconds", "tuning_unfinished", "problems"})
      figures[key] = start.at(key);
  }
  const Json result = run.result();
  visit.report["gpt"][name]["val_bpb"] = result.at("val_bpb");
  if (const Json& problems = result.at("problems"); !problems.empty())
    fail("{}, such as: {}", count_of(problems.size(), "problem"), problems[0].get<std::string>());
  if (!(losses.back() < losses.front())) fail("the loss went from {} to {}", losses.front(), losses.back());
}

double measured_bandwidth(const Visit& visit) {
  const ProcessResult probe = visit.scoria({"probe", "speed", visit.device}, {{"SCORIA_GPU_OWN_KERNELS", "1"}});
  for (const Json& message : messages_in(probe.output)) {
    if (message.contains("measured") && message["measured"].contains("memory_gbps"))
      return 1e9 * message["measured"]["memory_gbps"].get<double>();
  }
  fail("the memory's bandwidth could not be measured: {}", failure_of(probe));
}

struct KernelTime {
  int64_t launches = 0;
  double seconds = 0, roofline_seconds = 0, flops = 0, bytes = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(KernelTime, launches, seconds, roofline_seconds, flops, bytes)

}  // namespace

void train_on_own_kernels(Visit& visit) {
  if (visit.manifest.is_for_cpu()) throw Skipped{"on a CPU, a kit has no other kernels than our own"};
  train_gpt(visit, "own", "own_tokens_per_second", {{"SCORIA_GPU_OWN_KERNELS", "1"}});
}

void train_tuned(Visit& visit) { train_gpt(visit, "tuned", "tokens_per_second", {}); }

// A launch's roofline is the longer of its FLOPs at the peak rate and its bytes at the memory's bandwidth.
void time_kernels(Visit& visit) {
  const GptRun run(visit, kTracedSteps, {"--trace"}, {});
  visit.report["methods"] = timed_methods(visit);
  const double peak = run.result().at("peak_flops");
  const double bandwidth = visit.card ? visit.card->bytes_per_second : measured_bandwidth(visit);
  visit.report["roofline"] = {
      {"flops", peak}, {"bytes_per_second", bandwidth}, {"source", visit.card ? visit.card->name : "measured"}};
  std::map<std::string, KernelTime> by_name;
  for (const Json& launch : run.trace()) {
    const std::string name = launch.at("name");
    // A CPU computes half of a symmetric product.
    const double share = visit.manifest.is_for_cpu() && name.ends_with("symmetric") ? 0.5 : 1;
    const double flops = share * launch.at("args").at("flops").get<double>(), bytes = launch.at("args").at("bytes");
    KernelTime& total = by_name[name];
    total = {total.launches + 1, total.seconds + 1e-6 * launch.at("dur").get<double>(),
             total.roofline_seconds + std::max(flops / peak, bytes / bandwidth), total.flops + flops,
             total.bytes + bytes};
  }
  std::vector<std::pair<std::string, KernelTime>> kernels(by_name.begin(), by_name.end());
  std::ranges::stable_sort(kernels, std::greater(), [](const auto& kernel) { return kernel.second.seconds; });
  for (const auto& [name, total] : kernels)
    visit.report["kernels"].emplace_back(Json{{"name", name}}).update(Json(total));
}

}  // namespace scoria::kit
