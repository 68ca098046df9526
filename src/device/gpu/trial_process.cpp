#include "device/gpu/trial_process.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/host.h"
#include "base/text.h"
#include "fleet/messages.h"
#include "fleet/process.h"

namespace scoria {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MatrixLayout, batch, row, column, alignment)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MatmulOp, batch, m, n, k, operands, a, b, output, accumulate, symmetric, epilogue,
                                   keeps_product, right_float8, is_tf32)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Window, extent, taps, stride, padding)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ConvolutionShape, role, batch, channels, outputs, groups, down, across)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ConvolutionOp, shape, operands, output, accumulate, alignment, is_tf32)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HeadsLayout, batch, position, head, alignment)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AttentionOp, backward, batch, queries, keys, heads, key_heads, head_size, causal,
                                   window, scale, dtype, q, k, v, d_out, has_documents)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ScatterAddOp, count, width, table_rows, alignment, is_max)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FirstOccurrenceOp, count)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GeneratedOp, kernel)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankGroup, first, stride, size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CollectiveOp, kind, dtype, group, units, unit_elements, ticket)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WaitOp, ticket)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Extent, dtype, bytes, use)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Launch, instances, operands, constants, extents, flops, bytes_moved)

namespace gpu {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Verdict, kind, seconds, reason)

namespace {

// A method that has run for this long when the time is up counts as hung.
constexpr double kHungSeconds = 10;

Json described(const Attempt& attempt) {
  return {{"launch", *attempt.launch},
          {"kind", attempt.launch->op.index()},
          {"op", std::visit([](const auto& op) { return Json(op); }, attempt.launch->op)},
          {"method", attempt.method}};
}

template <size_t Kind = 0>
Operation operation_of(const Json& attempt) {
  if constexpr (Kind + 1 < std::variant_size_v<Operation>) {
    if (attempt.at("kind") != Kind) return operation_of<Kind + 1>(attempt);
  }
  return attempt.at("op").get<std::variant_alternative_t<Kind, Operation>>();
}

}  // namespace

AttemptResults attempt_in_child(const GpuInfo& gpu, const std::vector<Attempt>& attempts, double seconds) {
  const TemporaryDirectory work(scoria_home() / "work");
  Json job{{"vendor", gpu.vendor}, {"ordinal", gpu.ordinal}};
  for (const Attempt& attempt : attempts) job["attempts"].push_back(described(attempt));
  write_file(work / "attempts", job.dump(), false);
  const Stopwatch clock;
  const ProcessResult child =
      run_process({{program_path().parent_path() / "scoria", "trial", work / "attempts"}}, seconds);
  AttemptResults results;
  std::optional<double> began;
  for (const Json& message : messages_in(child.output)) {
    if (message.contains("began")) began = message["began"];
    if (!message.contains("verdict")) continue;
    results.verdicts.push_back(message["verdict"]);
    began.reset();
  }
  if (results.verdicts.size() == attempts.size()) return results;
  const std::string said = last_line(child.errors),
                    ending = "its process " + child.ending() + (said.empty() ? "" : ": " + said);
  results.has_crashed = began && (!child.timed_out || clock.seconds() - *began > scaled_timeout(kHungSeconds));
  if (results.has_crashed) results.verdicts.push_back({Verdict::Kind::dropped, 0, ending});
  if (!results.has_crashed) results.obstacle = child.timed_out ? "the time for it ran out" : ending;
  return results;
}

void attempt_in_this_process(const Path& file) {
  const Stopwatch clock;
  const Json job = parse_json(read_file(file));
  Stream stream(Driver::of(job.at("vendor")).gpus().at(job.at("ordinal")));
  const GemmLibraries libraries = find_gemm_libraries(stream);
  std::vector<Launch> launches;
  std::vector<Method> methods;
  for (const Json& attempt : job.at("attempts")) {
    Launch& launch = launches.emplace_back(attempt.at("launch"));
    launch.op = operation_of(attempt);
    for (Method& method : methods_for(launch, stream.target(), libraries)) {
      if (method.name == attempt.at("method").get<std::string>()) methods.push_back(std::move(method));
    }
  }
  if (methods.size() != launches.size()) fail("a library has gone missing");
  // Compiling a few at a time keeps the processors busy, and loses little if the time runs out.
  const size_t batch = 4 * static_cast<size_t>(usable_cpus());
  std::optional<Trial> trial;
  for (size_t i = 0; i < launches.size(); ++i) {
    std::vector<KernelSource> kernels;
    for (size_t next = i; i % batch == 0 && next < std::min(i + batch, methods.size()); ++next)
      kernels.insert(kernels.end(), methods[next].kernels.begin(), methods[next].kernels.end());
    stream.load(kernels);
    if (i == 0 || launches[i].op != launches[i - 1].op || launches[i].operands != launches[i - 1].operands) {
      trial.reset();
      trial.emplace(stream, launches[i], methods_for(launches[i], stream.target(), {}).back());
    }
    tell_parent("began", clock.seconds());
    tell_parent("verdict", trial->judge(methods[i]));
  }
}

}  // namespace gpu
}  // namespace scoria
