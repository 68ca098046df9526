#include "train/distribution.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/console.h"
#include "base/error.h"
#include "base/text.h"
#include "train/language_model.h"

namespace scoria {
namespace {

// As in torchao, whose kernels need it.
constexpr int64_t kFloat8Multiple = 16;
// With m micro-batches in a call, each of p ranks idles for (p - 1) / (m + p - 1) of it. A plan grows with m.
constexpr int64_t kFewestPerRank = 2, kMostPerRank = 8;

}  // namespace

void Distribution::fit_batch(RunSettings& settings, bool may_shrink) const {
  const Mesh& mesh = layout.mesh;
  const int sharers = mesh.replicate * mesh.shard;
  if (settings.batch_size % sharers != 0) {
    const int64_t rows = round_up(settings.batch_size, sharers);
    refuse("{} ranks cannot share a micro-batch of {} evenly\nThese would work: --batch-size {} --total-batch-size {}",
           sharers, count_of(settings.batch_size, "row"), rows,
           round_up(settings.total_batch_size, rows * settings.seq_len));
  }
  if (mesh.context > 1 && settings.seq_len % (2 * mesh.context) != 0) {
    refuse("--seq-len {}: a context degree of {} needs a multiple of {}, such as {}", settings.seq_len, mesh.context,
           2 * mesh.context, round_up(settings.seq_len, 2 * mesh.context));
  }
  if (mesh.pipeline == 1) return;
  const int64_t step_rows = settings.total_batch_size / settings.seq_len;
  for (int64_t rows = settings.batch_size; may_shrink && rows > 0; rows -= sharers) {
    if (step_rows % rows == 0) settings.batch_size = rows;
    if (settings.accumulation() >= kFewestPerRank * mesh.pipeline) break;
  }
  if (settings.accumulation() < mesh.pipeline)
    note("a step has fewer micro-batches than the pipeline has ranks, so those mostly wait");
}

Layout Distribution::layout_for(const Program& program, const RunSettings& settings) const {
  Layout complete = layout;
  if (layout.mesh.pipeline > 1) {
    if (count_blocks(program) == 0)
      refuse("a pipeline cuts a model between its blocks; loop over the layers with s.blocks(n)");
    int64_t in_call = std::min(settings.accumulation(), kMostPerRank * layout.mesh.pipeline);
    while (settings.accumulation() % in_call != 0) --in_call;
    complete.pipeline = cut_pipeline(count_blocks(program), static_cast<int>(in_call));
  }
  if (settings.float8.scaling.empty()) return complete;
  const auto is_wanted = [&](const std::string& name) {
    return std::ranges::none_of(settings.float8.exceptions,
                                [&](const std::string& part) { return name.find(part) != std::string::npos; });
  };
  complete.float8 = {float8_scaling_named(settings.float8.scaling), float8_weights(program, is_wanted),
                     emulates_float8};
  if (complete.float8->weights.empty())
    refuse("float8 would change no layer: it takes weights whose two sizes are multiples of {}", kFloat8Multiple);
  complete.gathers_float8 = complete.float8->scaling == Float8Options::Scaling::tensorwise;
  return complete;
}

std::vector<int64_t> RowShare::own_rows(int64_t rows) const {
  const int64_t run = rows / micro_batches / members;
  std::vector<int64_t> own(run * micro_batches);
  for (int64_t i = 0; i < std::ssize(own); ++i) own[i] = (i / run * members + member) * run + i % run;
  return own;
}

RowShare row_share(const Layout& layout, int rank) {
  const RankGroup group = layout.mesh.batch_group(rank);
  return {group.member(rank), group.size, layout.pipeline.micro_batches};
}

std::set<int> float8_weights(const Program& program, const std::function<bool(const std::string&)>& is_wanted) {
  std::set<int> weights;
  for (int i = 0; i < std::ssize(program.state); ++i) {
    const StateInfo& state = program.state[i];
    if (state.kind == StateKind::parameter && state.shape.size() == 2 && state.shape[0] % kFloat8Multiple == 0 &&
        state.shape[1] % kFloat8Multiple == 0 && is_wanted(state.name))
      weights.insert(i);
  }
  return weights;
}

Float8Options::Scaling float8_scaling_named(const std::string& name) {
  using enum Float8Options::Scaling;
  return name == "tensorwise" ? tensorwise : name == "rowwise" ? rowwise : rowwise_with_gw_hp;
}

std::string float8_on(const Layout& layout, const Target& target) {
  return !layout.float8 ? "off" : layout.float8->is_native_on(target) ? "native" : "emulated";
}

std::string description_of(const Mesh& mesh) {
  std::vector<std::string> parts;
  for (const auto& [name, degree] : {std::pair{"pipeline", mesh.pipeline},
                                     {"replicate", mesh.replicate},
                                     {"shard", mesh.shard},
                                     {"context", mesh.context},
                                     {"tensor", mesh.tensor}}) {
    if (degree > 1) parts.push_back(fmt::format("{} {}", name, degree));
  }
  return parts.empty() ? "1 rank" : fmt::format("{} ranks: {}", mesh.size(), fmt::join(parts, " x "));
}

}  // namespace scoria
