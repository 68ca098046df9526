#include "engine/compiler/parallel/sharding.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "engine/compiler/parallel/context.h"
#include "engine/compiler/passes.h"

namespace scoria::inline compiler {
namespace {

Placement sharded(Split split, int64_t units) { return {Placement::Kind::sharded, split, units}; }

class Sharder {
 public:
  Sharder(const Function& function, const Sharding& sharding)
      : function_(function),
        sharding_(sharding),
        members_(sharding.members),
        out_(function),
        facts_(function.nodes.size()),
        uses_(count_uses(function)),
        context_(out_, members_, sharding.rotates_keys) {}

  Function run() {
    find_terms_of_partial_state();
    if (sharding_.gathers_logits) find_products_of_logits();
    // Sources come first, so that the sums of all gradients are under way at once.
    for (const bool sources : {true, false}) {
      for (NodeId id = 0; id < count_nodes(function_); ++id) {
        out_.set_origin(old(id).origin);
        if (is_stored_source(old(id).op) == sources) sources ? visit_source(id) : visit(id);
      }
    }
    std::map<std::string, NodeId> outputs;
    std::map<int, NodeId> assignments;
    for (const auto& [state, id] : function_.assignments) assignments[state] = root(id, sharding_.state[state]);
    for (const auto& [name, id] : function_.outputs) outputs[name] = root(id, {});
    Function result = out_.finish();
    result.outputs = std::move(outputs);
    result.assignments = std::move(assignments);
    for (InputInfo& input : result.inputs) {
      if (sharding_.cuts == AxisRole::batch) input.shape = members_.local_shape(input.shape, placement_of(input));
    }
    return prune(result);
  }

 private:
  // Rows of a table that the batch's members share out, and what is computed from them. Each is right only on the
  // member that holds it.
  struct HeldRows {
    NodeId ids;  // Of the old function.
    int64_t table_rows;
    NodeId value, is_held;
  };

  struct Facts {
    Placement placement;
    bool follows_weight = false;  // The cut comes from a parameter's, and so prevails over a cut by position.
    bool is_term = false;         // It only ever gets added to partial state.
    bool is_cheap = false;        // A part of it can be computed from little, and need not be cut from the whole.
    std::vector<std::pair<Placement, NodeId>> forms;
    std::optional<HeldRows> rows;
  };

  const Node& old(NodeId id) const { return function_.nodes[id]; }
  const Placement& placement(NodeId id) const { return facts_[id].placement; }

  void define(NodeId id, NodeId value, const Placement& placed, bool follows_weight = false) {
    out_[id] = value;
    facts_[id].placement = placed;
    facts_[id].follows_weight = follows_weight;
    facts_[id].forms = {{placed, value}};
  }

  NodeId root(NodeId id, const Placement& wanted) {
    out_.set_origin(old(id).origin);
    return placed_as(id, wanted);
  }

  // Whether the node gives the sum of what it gives for the terms of that input.
  bool is_linear_in(const Node& node, size_t input) const {
    if (is_view(node.op) || node.is<ops::Concat>() || node.is<ops::Mark>() || node.is_sum()) return true;
    if (node.is<ops::Cast>()) return node.dtype == DType::f32 && is_float(old(node.inputs[0]).dtype);
    if (is_scalar_op(node, ScalarOp::multiply))
      return old(node.inputs[1 - input]).elements() < old(node.inputs[input]).elements();
    return is_scalar_op(node, ScalarOp::add) || is_scalar_op(node, ScalarOp::subtract) ||
           is_scalar_op(node, ScalarOp::negate);
  }

  void find_terms_of_partial_state() {
    std::vector<int> other_uses = uses_;
    for (const auto& [state, id] : function_.assignments) other_uses[id] -= sharding_.state[state].is_partial() ? 1 : 0;
    for (NodeId id = count_nodes(function_) - 1; id >= 0; --id) {
      facts_[id].is_term = other_uses[id] == 0;
      for (size_t i = 0; facts_[id].is_term && i < old(id).inputs.size(); ++i)
        other_uses[old(id).inputs[i]] -= is_linear_in(old(id), i) ? 1 : 0;
    }
  }

  // They are gathered as their matmul gives them, when they are narrowest.
  void find_products_of_logits() {
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      if (!old(id).is<ops::Mark>() || !old(id).as<ops::Mark>().is_logits) continue;
      NodeId source = id;
      while (is_elementwise(old(source).op) || is_view(old(source).op))
        source = std::ranges::max(old(source).inputs, {}, [&](NodeId input) { return old(input).elements(); });
      gathered_.insert(old(source).is<ops::Matmul>() ? source : id);
    }
  }

  Placement placement_of(const InputInfo& input) const {
    const int axis = sharding_.cuts == AxisRole::none ? -1 : input.axis_of(sharding_.cuts);
    return axis < 0 ? Placement() : members_.along(input.shape, axis);
  }

  void visit_source(NodeId id) {
    Node node = old(id);
    const bool is_state = node.is<ops::State>();
    const Placement placed =
        is_state ? sharding_.state[node.state()] : placement_of(function_.inputs[node.as<ops::Input>().index]);
    if (!is_state && sharding_.cuts != AxisRole::batch) {
      const NodeId whole = out_.add(node);
      define(id, redistribute(out_, members_, whole, node.shape, {}, placed), placed);
      facts_[id].forms.emplace_back(Placement(), whole);
      return;
    }
    node.shape = members_.local_shape(node.shape, placed);
    define(id, out_.add(node), placed, is_state);
    // The terms are not needed again if the function replaces them.
    if (placed.is_partial() && !facts_[id].is_term && function_.assignments.contains(node.state()))
      define(id, out_.all_reduce_in_place(out_[id], members_.group), {});
  }

  bool is_sequence(const Node& node) const {
    return sharding_.sequence_type && node.position_axis >= 0 &&
           product(node.shape, node.position_axis + 1, node.rank()) > 1;
  }

  NodeId placed_as(NodeId id, const Placement& wanted) {
    for (const auto& [placed, value] : facts_[id].forms) {
      if (placed == wanted) return value;
    }
    const NodeId value = convert(id, wanted);
    facts_[id].forms.emplace_back(wanted, value);
    return value;
  }

  NodeId convert(NodeId id, const Placement& wanted) {
    const Node& node = old(id);
    const Placement from = placement(id);
    const auto is_whole = [](const auto& form) { return form.first.is_replicated(); };
    if (!wanted.is_replicated() && (from.is_sharded() || std::ranges::any_of(facts_[id].forms, is_whole))) {
      if (facts_[id].is_cheap && wanted.is_sharded() && can_compute_part(node, wanted)) return compute_part(id, wanted);
      return redistribute(out_, members_, placed_as(id, {}), node.shape, {}, wanted);
    }
    // A view is cheaper taken of the whole, which other views may share.
    if (from.is_sharded() && is_view(node.op) && !node.is<ops::Slice>() && placement(node.inputs[0]).is_sharded())
      return out_.make(node.op, node.dtype, node.shape, {placed_as(node.inputs[0], {})});
    const bool narrows = from.is_partial() && is_sequence(node) && node.dtype == DType::f32;
    const NodeId x = narrows ? out_.as(out_[id], *sharding_.sequence_type) : out_[id];
    return out_.as(redistribute(out_, members_, x, node.shape, from, wanted), node.dtype);
  }

  bool can_compute_part(const Node& node, const Placement& part) const {
    if (node.is<ops::Slice>()) return node.as<ops::Slice>().axis != part.split.axis;
    return !node.is<ops::Reshape>() || SplitRules(function_, part.units).of_input(node, 0, part.split);
  }

  // `part` may also have a negative axis, as in Split.
  NodeId compute_part(NodeId id, const Placement& part) {
    Node node = old(id);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto needed = needed_of_input(old(id), i, part);
      node.inputs[i] = placed_as(node.inputs[i], needed ? sharded(*needed, part.units) : Placement());
    }
    if (!part.split.is_partial()) node.shape = members_.local_shape(node.shape, part);
    return out_.add(node);
  }

  // An earlier group's collective passes on a cut along any axis but its own.
  static bool passes_through(const Node& collective, int axis) {
    const CollectiveKind kind = kind_of_collective(collective);
    return axis > 0 || (kind != CollectiveKind::all_gather && kind != CollectiveKind::reduce_scatter);
  }

  std::optional<Split> needed_of_input(const Node& node, size_t input, const Placement& part) const {
    if (node.is<ops::Collective>()) return part.split;
    return SplitRules(function_, part.units).of_input(node, input, part.split);
  }

  // How the node would be cut, if it worked on that input as it lies.
  std::optional<Placement> proposal(const Node& node, size_t input, const Placement& given) const {
    if (!given.is_sharded()) return std::nullopt;
    if (node.is<ops::Collective>()) return passes_through(node, given.split.axis) ? std::optional(given) : std::nullopt;
    const auto split = SplitRules(function_, given.units).of_result(node, input, given.split);
    return split ? std::optional(sharded(*split, given.units)) : std::nullopt;
  }

  // Where an input lies once any sum over the members has been taken.
  Placement settled(NodeId id) const {
    if (!placement(id).is_partial()) return placement(id);
    if (const auto& rows = facts_[id].rows)
      return placement(rows->ids).is_sharded() ? placement(rows->ids) : Placement();
    return is_sequence(old(id)) ? members_.along(old(id).shape, old(id).position_axis) : Placement();
  }

  void visit(NodeId id) {
    const Node& node = old(id);
    if (node.is<ops::Result>()) return visit_result(id);
    if (node.is_attention()) return visit_attention(id);
    if (node.is<ops::ExpertMatmul>() && sharding_.is_of_experts) return use_own_experts(id);
    if (node.is<ops::ExpertMatmul>() && sharding_.parts_expert_rows) return use_own_rows(id);
    if (stay_with_rows(id) || keep_partial(id) || look_up_in_part(id) || reduce_maxima(id)) return;
    std::optional<Placement> best;
    std::pair<bool, int64_t> best_claim;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const NodeId input = node.inputs[i];
      const std::pair claim(facts_[input].follows_weight, old(input).elements());
      const std::optional<Placement> cut = proposal(node, i, settled(input));
      if (cut && (!best || claim > best_claim)) std::tie(best, best_claim) = std::pair(cut, claim);
    }
    if (!best) return replicate(id);
    define(id, compute_part(id, *best), best->split.is_partial() ? kPartial : *best,
           best_claim.first && !best->split.is_partial());
    if (gathered_.contains(id) && facts_[id].follows_weight) define(id, placed_as(id, {}), {});
  }

  // `group_by_expert` makes the exchanges.
  void use_own_experts(NodeId id) {
    Node node = old(id);
    const bool sums_rows = node.sums_expert_rows();
    const Placement own = members_.along(sums_rows ? node.shape : old(node.inputs[1]).shape, 0);
    for (size_t i = 0; i < node.inputs.size(); ++i)
      node.inputs[i] = placed_as(node.inputs[i], i == 1 && !sums_rows ? own : Placement());
    if (sums_rows) node.shape = members_.local_shape(node.shape, own);
    std::get<ops::ExpertMatmul>(node.op).owners = members_.group;
    define(id, out_.add(node), sums_rows ? own : Placement(), sums_rows);
  }

  // The ids alone decide, so that all products of a layer agree. The parts must be equal, as each rank's room is.
  void use_own_rows(NodeId id) {
    const NodeId ids = old(id).inputs[2];
    const auto is_even = [&](const Placement& cut) { return cut.is_sharded() && cut.units % members_.group.size == 0; };
    Placement rows = settled(ids);
    for (int axis = 0; axis < old(ids).rank() && !is_even(rows); ++axis) rows = members_.along(old(ids).shape, axis);
    if (!is_even(rows))
      refuse("with an expert degree, {} ranks must share out rows of {} evenly", members_.group.size,
             to_string(old(ids).shape));
    const Placement cut = *proposal(old(id), 2, rows);
    define(id, compute_part(id, cut), cut.split.is_partial() ? kPartial : cut);
  }

  void replicate(NodeId id) {
    Node node = old(id);
    facts_[id].is_cheap =
        (is_elementwise(node.op) || is_view(node.op)) && std::ranges::all_of(node.inputs, [&](NodeId x) {
          return facts_[x].is_cheap || old(x).inputs.empty() || old(x).elements() < node.elements();
        });
    for (NodeId& input : node.inputs) input = placed_as(input, {});
    define(id, out_.add(node), {});
  }

  // A sum over the members is put off for as long as that can spare one. With partial a and b, a + b stays partial, and
  // costs one exchange where two would do. With a replicated b, one member alone could add it, which spares nothing, so
  // that is done only on the way into a gradient sum, or for a single number. Nor is a sum put off past a broadcast,
  // which makes it larger, or past a slice, of which there may be several.
  bool keep_partial(NodeId id) {
    Node node = old(id);
    size_t partial = 0, linear = 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool is_partial = placement(node.inputs[i]).is_partial();
      if (facts_[node.inputs[i]].rows) return false;
      // What has other readers, as the residual stream has, is summed for those anyway.
      if (is_partial && (!is_linear_in(node, i) || (uses_[node.inputs[i]] > 1 && !facts_[id].is_term))) return false;
      partial += is_partial ? 1 : 0;
      linear += is_linear_in(node, i) ? 1 : 0;
    }
    const bool grows = node.is<ops::Broadcast>() || (node.is<ops::Slice>() && !facts_[id].is_term);
    const bool may_mix = !sharding_.is_of_experts && (facts_[id].is_term || node.elements() == 1);
    if (partial == 0 || grows || (partial < linear && !may_mix)) return false;
    for (size_t i = 0; i < node.inputs.size(); ++i)
      node.inputs[i] = placed_as(node.inputs[i], is_linear_in(old(id), i) ? kPartial : Placement());
    define(id, out_.add(node), kPartial);
    return true;
  }

  bool adds_to_cut_rows(const Node& node) const {
    const int table = node.is<ops::ScatterAdd>() ? node.as<ops::ScatterAdd>().table : kNoState;
    return table != kNoState && sharding_.state[table].is_sharded() && sharding_.state[table].split.axis == 0 &&
           members_.along(node.shape, 0).is_sharded();
  }

  // An id that lies in another member's part is out of range here, and so reads zeros or is skipped.
  bool look_up_in_part(NodeId id) {
    if (sharding_.is_of_experts) return false;
    Node node = old(id);
    const auto shifted = [&](NodeId ids, const Placement& table) {
      return out_.plus(placed_as(ids, {}), -static_cast<double>(members_.start(table)));
    };
    const auto has_cut_columns = [&](NodeId rows) {
      return placement(rows).is_sharded() && placement(rows).split.axis >= old(node.inputs[0]).rank();
    };
    if (adds_to_cut_rows(node) && !has_cut_columns(node.inputs[1])) {
      const Placement table = members_.along(node.shape, 0);
      const bool are_here = has_rows_of(node.inputs[1], node.inputs[0], node.shape[0]);
      node.inputs = {shifted(node.inputs[0], table),
                     are_here ? facts_[node.inputs[1]].rows->value : placed_as(node.inputs[1], {})};
      node.shape = members_.local_shape(node.shape, table);
      define(id, out_.add(node), table, true);
      return true;
    }
    if (!node.is<ops::Take>() && !node.is<ops::Gather>()) return false;
    const Placement table = placement(node.inputs[0]);
    if (!table.is_sharded() || members_.is_zigzag || table.split.outer > 1 ||
        table.split.axis != (node.is<ops::Take>() ? 0 : node.as<ops::Gather>().axis))
      return false;
    node.inputs = {out_[node.inputs[0]], shifted(node.inputs[1], table)};
    define(id, out_.add(node), kPartial);
    if (node.is<ops::Take>() && sharding_.cuts == AxisRole::batch) {
      facts_[id].rows = {old(id).inputs[1], old(old(id).inputs[0]).shape[0], out_[id], holds_rows(node)};
    }
    return true;
  }

  // Whether each id of a member's lookup lies in its part.
  NodeId holds_rows(const Node& lookup) {
    Dims shape = out_.node(lookup.inputs[1]).shape;
    shape.resize(lookup.rank(), 1);
    const auto test = [&](ScalarOp op, NodeId a, NodeId b) {
      return out_.make(ops::Scalar{op}, DType::boolean, shape, {a, b});
    };
    const NodeId ids = out_.shaped(lookup.inputs[1], shape);
    const NodeId count = out_.constant(DType::i32, static_cast<double>(out_.node(lookup.inputs[0]).shape[0]));
    const NodeId is_from_start = test(ScalarOp::less_equal, out_.constant(DType::i32, 0), ids);
    return test(ScalarOp::both, is_from_start, test(ScalarOp::less, ids, count));
  }

  bool has_rows_of(NodeId id, NodeId ids, int64_t table_rows) const {
    return facts_[id].rows && facts_[id].rows->ids == ids && facts_[id].rows->table_rows == table_rows;
  }

  // Element-wise work on looked-up rows is done where they lie, so that only its result travels, or nothing.
  bool stay_with_rows(NodeId id) {
    Node node = old(id);
    const auto first = std::ranges::find_if(node.inputs, [&](NodeId x) { return facts_[x].rows.has_value(); });
    if (!node.is<ops::Scalar>() || node.dtype != DType::f32 || first == node.inputs.end()) return false;
    HeldRows rows = *facts_[*first].rows;
    const auto is_here = [&](NodeId x) { return has_rows_of(x, rows.ids, rows.table_rows); };
    const auto fits = [&](NodeId x) { return is_here(x) ? old(x).shape == node.shape : !settled(x).is_sharded(); };
    if (!std::ranges::all_of(node.inputs, fits)) return false;
    for (NodeId& input : node.inputs) input = is_here(input) ? facts_[input].rows->value : placed_as(input, {});
    rows.value = out_.add(node);
    const std::vector inputs{rows.is_held, rows.value, out_.constant(DType::f32, 0)};
    const NodeId term = out_.make(ops::Scalar{ScalarOp::where}, DType::f32, node.shape, inputs);
    define(id, term, kPartial);
    facts_[id].rows = rows;
    return true;
  }

  bool reduce_maxima(NodeId id) {
    Node node = old(id);
    if (!node.is<ops::Reduce>() || node.is_sum() || node.dtype == DType::i64) return false;
    const Placement given = placement(node.inputs[0]);
    if (!given.is_sharded() || given.split.axis < node.as<ops::Reduce>().first ||
        given.split.axis >= node.as<ops::Reduce>().last)
      return false;
    node.inputs = {out_[node.inputs[0]]};
    define(id, out_.collective(CollectiveKind::all_reduce_max, out_.add(node), members_.group), {});
    return true;
  }

  // The axis of the queries that is cut, or -1.
  int attention_axis(const Node& node) const {
    const Dims &queries = old(node.inputs[0]).shape, &keys = old(node.inputs[1]).shape;
    const Placement given = placement(node.inputs[0]);
    const int axis = given.split.axis;
    if (!given.is_sharded() || axis == 3 || given != members_.along(queries, axis)) return -1;
    if (axis == 1) return members_.is_zigzag && keys[1] == queries[1] ? 1 : -1;
    return members_.is_zigzag || (axis == 2 && keys[2] % members_.group.size != 0) ? -1 : axis;
  }

  // Of an input or a result. A log_sum has its heads before its positions, and a document's bounds have none.
  Placement attention_placement(const Dims& shape, int axis) const {
    if (axis < 0 || (shape.size() == 2 && axis > 0)) return {};
    return members_.along(shape, shape.size() == 3 && axis > 0 ? 3 - axis : axis);
  }

  void visit_attention(NodeId id) {
    Node node = old(id);
    const int axis = attention_axis(node);
    const bool follows_weight = facts_[node.inputs[0]].follows_weight;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool is_whole = axis == 1 && (i == 1 || i == 2) && !context_.rotates(node);
      node.inputs[i] =
          placed_as(node.inputs[i], is_whole ? Placement() : attention_placement(old(node.inputs[i]).shape, axis));
    }
    const Placement placed = attention_placement(node.shape, axis);
    node.shape = members_.local_shape(node.shape, placed);
    if (axis == 1) results_[id] = context_.attend(node);
    define(id, axis == 1 ? results_[id][0] : out_.add(node), placed, follows_weight);
  }

  void visit_result(NodeId id) {
    Node node = out_.translated(id);
    const NodeId source = old(id).inputs[0];
    const Placement placed = attention_placement(node.shape, attention_axis(old(source)));
    node.shape = members_.local_shape(node.shape, placed);
    define(id, results_.contains(source) ? results_[source][node.as<ops::Result>().number] : out_.add(node), placed,
           facts_[source].follows_weight);
  }

  const Function& function_;
  const Sharding& sharding_;
  const Membership& members_;
  RankRewriter out_;
  std::vector<Facts> facts_;
  std::vector<int> uses_;
  ContextAttention context_;
  std::set<NodeId> gathered_;
  std::map<NodeId, std::vector<NodeId>> results_;  // Of attention that is cut by position.
};

}  // namespace

Function shard(const Function& function, const Sharding& sharding) {
  return sharding.members.group.size == 1 ? function : Sharder(function, sharding).run();
}

}  // namespace scoria::inline compiler
