#include "base/error.h"
#include "engine/compiler/parallel/rank_passes.h"

namespace scoria::inline compiler {

// Any other use would have a gradient on ranks that do not own the expert.
std::set<int> find_expert_weights(const Program& program, const Function& micro_step, int degree) {
  std::vector<int> states(micro_step.nodes.size(), kNoState);  // Of those that only present a parameter's matrices.
  std::set<int> weights;
  std::map<int, Origin> other_uses;
  for (NodeId id = 0; id < count_nodes(micro_step); ++id) {
    const Node& node = micro_step.nodes[id];
    if (node.is<ops::State>() && program.state[node.state()].kind == StateKind::parameter) states[id] = node.state();
    const bool presents = node.is<ops::Cast>() || (node.is<ops::Permute>() && node.as<ops::Permute>().order[0] == 0);
    if (presents) states[id] = states[node.inputs[0]];
    for (size_t i = 0; !presents && i < node.inputs.size(); ++i) {
      const int state = states[node.inputs[i]];
      if (!node.is<ops::ExpertMatmul>() || node.sums_expert_rows() || i != 1) {
        other_uses.try_emplace(state, node.origin);
        continue;
      }
      if (state == kNoState)
        refuse("{}: with an expert degree, expert_linear needs a parameter as its weights",
               program.place_of(node.origin));
      weights.insert(state);
    }
  }
  if (weights.empty()) refuse("the expert degree is {}, but the model has no experts", degree);
  for (const int weight : weights) {
    const StateInfo& state = program.state[weight];
    if (state.shape[0] % degree != 0)
      refuse("the expert degree of {} does not divide the {} experts of '{}'", degree, state.shape[0], state.name);
    if (other_uses.contains(weight))
      refuse("{}: with an expert degree, only expert_linear may read '{}'", program.place_of(other_uses.at(weight)),
             state.name);
  }
  return weights;
}

}  // namespace scoria::inline compiler
