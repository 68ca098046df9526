// Finds the weights that tensor parallelism should cut, as Megatron-LM does by hand.
//
// Cutting a layer's weight by its outputs (a column layer) leaves each rank some of the result's channels. If all that
// follows can work on those alone, up to layers that sum over them (row layers), the pair costs one exchange:
//
//   x -> up, cut by outputs -> activation, or attention by heads -> down, cut by inputs -> sum over the ranks
//
// So each layer in turn is tried as a column layer, and its cut is followed to the end. A norm across the channels, or
// the residual stream's way out of the block, ends the trial. The head's cut ends in the loss, which takes it as it is.
// Any choice is right, since `shard` exchanges whatever it must. This one only keeps that cheap.
#include "engine/compiler/parallel/tensor_axes.h"

#include <algorithm>
#include <map>
#include <optional>

#include "engine/compiler/rewriter.h"
#include "engine/compiler/split.h"

namespace scoria::inline compiler {
namespace {

constexpr int kHeadsAxis = 2;

class AxisFinder {
 public:
  AxisFinder(const Program& program, const Function& function, int degree, bool cuts_experts)
      : program_(program),
        function_(function),
        degree_(degree),
        cuts_experts_(cuts_experts),
        readers_(function.nodes.size()) {
    for (const StateInfo& state : program.state) axes_.push_back(state.tensor_axis);
    for (NodeId id = 0; id < count_nodes(function); ++id) {
      if (node(id).origin.phase != Phase::forward) continue;
      for (const NodeId input : node(id).inputs) readers_[input].push_back(id);
    }
  }

  std::vector<int> run() {
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      if (node(id).origin.phase != Phase::forward) continue;
      if (is_layer(node(id))) try_as_column_layer(id);
      if (node(id).is<ops::Take>()) try_as_token_table(node(id));
    }
    std::ranges::replace(axes_, kUnstated, kWhole);
    return axes_;
  }

 private:
  using Cuts = std::map<int, int>;  // By state.

  const Node& node(NodeId id) const { return function_.nodes[id]; }
  bool is_layer(const Node& x) const { return x.is<ops::Matmul>() || (cuts_experts_ && x.is<ops::ExpertMatmul>()); }

  // The parameter and its axis that a cut of this node comes from, through views, casts and lookups.
  std::optional<std::pair<int, int>> source_of(NodeId id, Split split, const SplitRules& rules) const {
    const Node& x = node(id);
    if (x.is<ops::State>()) {
      const int state = x.state();
      const bool fits = program_.state[state].kind == StateKind::parameter && split.outer == 1;
      return fits ? std::optional(std::pair(state, split.axis)) : std::nullopt;
    }
    if (!is_view(x.op) && !x.is<ops::Cast>() && !x.is<ops::Mark>() && !x.is<ops::Take>()) return std::nullopt;
    const std::optional<Split> of_input = rules.of_input(x, 0, split);
    return of_input ? source_of(x.inputs[0], *of_input, rules) : std::nullopt;
  }

  // Whether some input that the reader needs cut is a parameter. Those join `cuts`.
  bool add_parameters_of(const Node& reader, Split split, const SplitRules& rules, Cuts& cuts) const {
    bool has_any = false;
    for (size_t i = 0; i < reader.inputs.size(); ++i) {
      const std::optional<Split> needed = rules.of_input(reader, i, split);
      if (const auto source = needed ? source_of(reader.inputs[i], *needed, rules) : std::nullopt) {
        cuts.insert(*source);
        has_any = true;
      }
    }
    return has_any;
  }

  std::optional<Split> through(const Node& reader, size_t input, Split split, const SplitRules& rules) const {
    if (!reader.is<ops::Attention>()) return rules.of_result(reader, input, split);
    const bool is_by_heads =
        split.axis == kHeadsAxis && split.outer == 1 && node(reader.inputs[1]).shape[kHeadsAxis] % degree_ == 0;
    return is_by_heads ? std::optional(Split{kHeadsAxis, 1, reader.shape[kHeadsAxis] / degree_}) : std::nullopt;
  }

  // Nothing if the cut would have to be undone on its way.
  std::optional<Cuts> follow(NodeId layer) const {
    const int64_t outputs = node(layer).shape.back(), units = outputs % degree_ == 0 ? degree_ : outputs;
    const SplitRules rules(function_, units);
    std::map<NodeId, Split> reached{{layer, {node(layer).rank() - 1, 1, outputs / units}}};
    Cuts cuts;
    if (outputs < degree_ || !add_parameters_of(node(layer), reached[layer], rules, cuts)) return std::nullopt;
    for (const auto& [id, split] : reached) {
      for (const NodeId next : readers_[id]) {
        const Node& reader = node(next);
        // The loss, or attention's normalizer, which only its gradient reads.
        if (reader.is_marker(Marker::transient) || reader.is<ops::Result>()) continue;
        const auto input = static_cast<size_t>(std::ranges::find(reader.inputs, id) - reader.inputs.begin());
        const std::optional<Split> passed = through(reader, input, split, rules);
        if (!passed || reader.origin.block != node(layer).origin.block) return std::nullopt;
        const bool has_parameter = add_parameters_of(reader, *passed, rules, cuts);
        if (passed->is_partial() && (!is_layer(reader) || !has_parameter)) return std::nullopt;
        if (!passed->is_partial()) reached.emplace(next, *passed);
      }
    }
    return cuts;
  }

  void try_as_column_layer(NodeId layer) {
    if (node(layer).rank() == 0) return;
    const std::optional<Cuts> cuts = follow(layer);
    const auto agrees = [&](const auto& cut) {
      return axes_[cut.first] == kUnstated || axes_[cut.first] == cut.second;
    };
    if (!cuts || !std::ranges::all_of(*cuts, agrees)) return;
    for (const auto& [state, axis] : *cuts) axes_[state] = axis;
  }

  // Each rank has some of the vocabulary, as for the head.
  void try_as_token_table(const Node& lookup) {
    const int64_t rows = node(lookup.inputs[0]).shape[0];
    const auto table = source_of(lookup.inputs[0], {}, SplitRules(function_, rows));
    if (table && axes_[table->first] == kUnstated && lookup.origin.block == kBeforeBlocks &&
        node(base_of(function_, lookup.inputs[1])).is<ops::Input>())
      axes_[table->first] = table->second;
  }

  const Program& program_;
  const Function& function_;
  int degree_;
  bool cuts_experts_;
  std::vector<std::vector<NodeId>> readers_;  // In the forward pass.
  std::vector<int> axes_;
};

}  // namespace

std::vector<int> choose_tensor_axes(const Program& program, const Function& function, int degree, bool cuts_experts) {
  return AxisFinder(program, function, degree, cuts_experts).run();
}

}  // namespace scoria::inline compiler
