// Fully sharded storage. A visit is a run of work on one block. Its weights are gathered as the visit before begins,
// and its gradients are summed across the ranks during the visit after.
#include <algorithm>

#include "engine/compiler/parallel/rank_passes.h"
#include "engine/compiler/passes.h"

namespace scoria::inline compiler {
namespace {

// Leaves each sharded gradient sum assigned only what the function adds to it.
Function with_bare_terms(const Program& program, const Function& function, const ShardedStorage& storage) {
  const auto is_sum = [&](NodeId id) {
    const Node& node = function.nodes[id];
    return node.is<ops::State>() && program.state[node.state()].is_gradient_sum &&
           storage.state[node.state()].placement.is_sharded();
  };
  Rewriter out(function);
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& node = function.nodes[id];
    const auto sum = std::ranges::find_if(node.inputs, is_sum);
    if (sum == node.inputs.end()) {
      out.keep(id);
    } else {
      const NodeId term = out[node.inputs[sum == node.inputs.begin() ? 1 : 0]];
      out[id] = out.node(term).shape == node.shape ? term : out.derive(ops::Broadcast{}, {term}, node.shape);
    }
  }
  return prune(out.finish());
}

class WeightGatherer {
 public:
  WeightGatherer(const Program& program, const Function& function, const ShardedStorage& storage)
      : program_(program),
        function_(function),
        storage_(storage),
        out_(function),
        forms_(function.nodes.size()),
        reads_input_(function.nodes.size()),
        origins_(function.nodes.size()) {}

  Function run() {
    for (NodeId id = 0; id < count_nodes(function_); ++id) classify(id);
    find_visits();
    start_scales();
    std::multimap<NodeId, int> finished_at;
    for (const auto& [state, id] : function_.assignments) finished_at.emplace(base_of(function_, id), state);
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      if (visit_ + 1 < std::ssize(visits_) && visits_[visit_ + 1].start == id) begin_visit();
      out_.set_origin(old(id).origin);
      if (forms_[id] == Form::ordinary || forms_[id] == Form::largest) emit(id);
      for (auto [entry, end] = finished_at.equal_range(id); entry != end; ++entry) assign(entry->second);
    }
    add_arrived_sums(INT64_MAX);
    for (const auto& [name, id] : function_.outputs) out_[id] = whole(id, visit_);
    Function result = out_.finish();
    result.assignments = std::move(assignments_);
    return prune(result);
  }

 private:
  enum class Form : uint8_t {
    ordinary,
    shard,    // State, or what is made of it before it is gathered.
    largest,  // The maximum of one of those.
    weight,   // Made of weights alone, after they are gathered, and so made again on each visit.
  };

  struct Visit {
    NodeId start;
    int32_t block;
    std::vector<NodeId> weights;
  };

  struct OpenSum {
    int state;
    NodeId term;
    int64_t visit;
  };

  const Node& old(NodeId id) const { return function_.nodes[id]; }
  bool is_stored_cut(NodeId id) const { return forms_[id] == Form::shard || forms_[id] == Form::weight; }

  // A weight is gathered in the narrowest type that it has on the way to its readers.
  Form form_of(const Node& node) const {
    if (node.is<ops::State>())
      return storage_.state[node.state()].placement.is_sharded() ? Form::shard : Form::ordinary;
    if (std::ranges::none_of(node.inputs, [&](NodeId input) { return is_stored_cut(input); })) return Form::ordinary;
    if (node.is<ops::Collective>() && kind_of_collective(node) == CollectiveKind::send) return Form::ordinary;
    const Node& first = old(node.inputs[0]);
    const auto is_local = [&](NodeId input) {
      return old(input).rank() == 0 || (forms_[input] == Form::shard && old(input).shape == node.shape);
    };
    const bool reads_shard = forms_[node.inputs[0]] == Form::shard;
    if (node.is<ops::Cast>() && reads_shard && size_of(node.dtype) < size_of(first.dtype)) return Form::shard;
    // Experts have a scale for each line.
    if (storage_.gathers_float8 && first.rank() < 3) {
      if (is_elementwise(node.op) && !is_float8(first.dtype) && std::ranges::all_of(node.inputs, is_local))
        return Form::shard;
      if (reads_shard && node.is<ops::Collective>() && kind_of_collective(node) == CollectiveKind::all_reduce_max)
        return Form::shard;
      if (reads_shard && node.is<ops::Reduce>() && !node.is_sum())
        return node.as<ops::Reduce>().first > 0 ? Form::shard : Form::largest;
    }
    const bool is_cheap = !is_library(node.op) || node.is<ops::Collective>();
    const bool is_of_state =
        std::ranges::none_of(node.inputs, [&](NodeId input) -> bool { return reads_input_[input]; });
    return is_view(node.op) || (is_cheap && is_of_state && node.elements() > 1) ? Form::weight : Form::ordinary;
  }

  void classify(NodeId id) {
    const Node& node = old(id);
    reads_input_[id] = node.is<ops::Input>() || (node.is<ops::Collective>() && node.inputs.empty()) ||
                       std::ranges::any_of(node.inputs, [&](NodeId input) -> bool { return reads_input_[input]; });
    forms_[id] = form_of(node);
    if (node.is<ops::State>()) origins_[id] = &storage_.state[node.state()];
    for (const NodeId input : node.inputs) {
      if (forms_[input] == Form::shard) origins_[id] = origins_[input];
    }
  }

  // Of a shard, or of the maximum of one.
  const Membership& members_of(NodeId id) const { return origins_[id]->members; }
  Placement placement_of(NodeId id) const {
    return members_of(id).along(old(id).shape, origins_[id]->placement.split.axis);
  }

  void find_visits() {
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      for (NodeId input : old(id).inputs) {
        if (forms_[id] != Form::ordinary || !is_stored_cut(input)) continue;
        while (forms_[input] == Form::weight)
          input = *std::ranges::find_if(old(input).inputs, [&](NodeId x) { return is_stored_cut(x); });
        if (visits_.empty() || visits_.back().block != old(id).origin.block)
          visits_.push_back({id, old(id).origin.block});
        visits_.back().weights.push_back(input);
      }
    }
  }

  // The maxima that scale 8-bit weights come first and a round at a time, so that their exchanges overlap each other.
  void start_scales() {
    for (const Form round : {Form::shard, Form::largest, Form::ordinary}) {
      for (NodeId id = 0; id < count_nodes(function_); ++id) {
        const Node& node = old(id);
        const bool is_exchange = node.is<ops::Collective>() && !node.inputs.empty() &&
                                 forms_[node.inputs[0]] != Form::ordinary &&
                                 kind_of_collective(node) == CollectiveKind::all_reduce_max;
        out_.set_origin(node.origin);
        if (forms_[id] == round && (is_exchange || round == Form::largest)) shard_of(id);
      }
    }
  }

  void begin_visit() {
    add_arrived_sums(++visit_ - 1);
    for (int64_t visit = visit_; visit < std::min(visit_ + 2, std::ssize(visits_)); ++visit) {
      for (const NodeId weight : visits_[visit].weights) {
        out_.set_origin(old(weight).origin);
        if (can_make(weight)) whole(weight, visit);
      }
    }
  }

  // A scale may be yet to come.
  bool can_make(NodeId id) const {
    if (forms_[id] != Form::shard) return out_[id] != kNoNode || is_of_weights(id);
    return std::ranges::all_of(old(id).inputs, [&](NodeId input) { return can_make(input); });
  }

  // Whether it can be computed at any time, and is small.
  bool is_of_weights(NodeId id) const {
    return old(id).elements() == 1 && !is_library(old(id).op) && std::ranges::all_of(old(id).inputs, [&](NodeId input) {
             return forms_[input] != Form::shard && can_make(input);
           });
  }

  NodeId shard_of(NodeId id) {
    if (forms_[id] != Form::shard) return emit(id);
    if ((old(id).is<ops::State>() || old(id).is<ops::Collective>()) && out_[id] != kNoNode) return out_[id];
    Node node = old(id);
    for (NodeId& input : node.inputs) input = shard_of(input);
    node.shape = members_of(id).local_shape(node.shape, placement_of(id));
    return out_[id] = out_.add(node);
  }

  NodeId whole(NodeId id, int64_t visit) {
    if (!is_stored_cut(id)) return emit(id);
    const std::pair key(id, storage_.regathers ? visit : 0);
    if (const auto found = wholes_.find(key); found != wholes_.end()) return found->second;
    Node node = old(id);
    if (forms_[id] == Form::shard)
      return wholes_[key] = redistribute(out_, members_of(id), shard_of(id), node.shape, placement_of(id), {});
    for (NodeId& input : node.inputs) input = whole(input, visit);
    return wholes_[key] = out_.add(node);
  }

  NodeId emit(NodeId id) {
    if (out_[id] != kNoNode) return out_[id];
    Node node = old(id);
    const bool is_largest = forms_[id] == Form::largest;
    for (NodeId& input : node.inputs) input = is_largest ? shard_of(input) : whole(input, visit_);
    const NodeId value = out_.add(node);
    return out_[id] = is_largest ? out_.collective(CollectiveKind::all_reduce_max, value, members_of(id).group) : value;
  }

  void assign(int state) {
    const NodeId id = function_.assignments.at(state);
    const auto& [members, stored] = storage_.state[state];
    const bool is_sum = program_.state[state].is_gradient_sum && stored.is_sharded();
    const NodeId value =
        redistribute(out_, members, whole(id, visit_), old(id).shape, is_sum ? kPartial : Placement(), stored);
    assignments_[state] = value;
    if (is_sum) open_sums_.push_back({state, value, visit_});
  }

  // Those that were started before that visit.
  void add_arrived_sums(int64_t visit) {
    std::erase_if(open_sums_, [&](const OpenSum& sum) {
      if (sum.visit >= visit) return false;
      const NodeId before = out_.make(ops::State{sum.state}, DType::f32, out_.node(sum.term).shape, {});
      assignments_[sum.state] = out_.sum(before, sum.term);
      return true;
    });
  }

  const Program& program_;
  const Function& function_;
  const ShardedStorage& storage_;
  RankRewriter out_;
  std::vector<Form> forms_;
  std::vector<bool> reads_input_;  // Or another rank's activations.
  std::vector<const ShardedStorage::State*> origins_;
  std::vector<Visit> visits_;
  int64_t visit_ = -1;
  std::map<std::pair<NodeId, int64_t>, NodeId> wholes_;
  std::vector<OpenSum> open_sums_;
  std::map<int, NodeId> assignments_;
};

}  // namespace

Function gather_weights(const Program& program, const Function& function, const ShardedStorage& storage) {
  if (std::ranges::none_of(storage.state, &Placement::is_sharded, &ShardedStorage::State::placement))
    return accumulate_in_place(function);
  const Function summed = accumulate_in_place(with_bare_terms(program, function, storage));
  return WeightGatherer(program, summed, storage).run();
}

}  // namespace scoria::inline compiler
