#include "train/distribution.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "train/recording.h"

namespace scoria::inline train {
namespace {

// As in torchao, whose kernels need it.
constexpr int64_t kFloat8Multiple = 16;

}  // namespace

Layout Distribution::layout_for(const Program& program) const {
  Layout complete = layout;
  if (mesh().pipeline > 1) {
    if (count_blocks(program) == 0)
      refuse("a pipeline cuts a model between its blocks; loop over the layers with s.blocks(n)");
    complete.pipeline = cut_pipeline(count_blocks(program), micro_batches);
  }
  if (float8.scaling.empty()) return complete;
  using enum Float8Options::Scaling;
  complete.float8 = {float8.scaling == "tensorwise" ? tensorwise
                     : float8.scaling == "rowwise"  ? rowwise
                                                    : rowwise_with_gw_hp,
                     {},
                     emulates_float8};
  for (int i = 0; i < std::ssize(program.state); ++i) {
    const StateInfo& state = program.state[i];
    const size_t rank = state.shape.size();
    if (state.kind != StateKind::parameter || rank < 2 || state.shape[rank - 2] % kFloat8Multiple != 0 ||
        state.shape[rank - 1] % kFloat8Multiple != 0)
      continue;
    if (rank == 3 && float8.has_experts) complete.float8->weights.insert(i);
    if (rank > 2 || !float8.has_linears) continue;
    const std::string layer = name_of_layer != nullptr ? name_of_layer(state.name) : state.name;
    const auto is_named = [&](const std::string& part) { return layer.find(part) != std::string::npos; };
    if (!layer.empty() && std::ranges::none_of(float8.exceptions, is_named)) complete.float8->weights.insert(i);
  }
  if (complete.float8->weights.empty())
    refuse("float8 would change no layer: it takes weights whose two sizes are multiples of {}", kFloat8Multiple);
  // The values are the same either way, and the other way gathers f32 and has every rank round all of each weight.
  complete.gathers_float8 = complete.float8->scaling == tensorwise;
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
  const std::string experts = mesh.expert > 1 ? fmt::format(", with the experts over {}", mesh.expert) : "";
  return parts.empty() ? "1 rank" : fmt::format("{} ranks: {}{}", mesh.size(), fmt::join(parts, " x "), experts);
}

}  // namespace scoria::inline train
