// Sorts rows by their experts, so that each expert multiplies one run of them.
//
// A recorded expert layer has its rows in their own order, [batch, positions, choices, channels]. Sorting them for each
// product and putting them back would move them six times a layer, and across ranks that is six exchanges. But the work
// between the products treats each row alone, so it can be done on the sorted rows as they lie:
//
//   x -> sort -> gate, up -> activation -> down -> put back -> sum over the choices
//
// So a node has a plain form, a sorted one or both, and each is made when a reader first asks for it. The sorted form
// keeps the node's rank, as [rows, 1, 1, channels], so that its op's attributes hold unchanged.
//
// If ranks share the experts out, sorting includes the exchange. No row is dropped, so a rank has room for all rows
// that could choose its experts, and what lies past those that did is never read.
#include <algorithm>
#include <map>

#include "engine/compiler/parallel/rank_rewriter.h"
#include "engine/compiler/passes.h"
#include "engine/graph/rules.h"

namespace scoria::inline compiler {
namespace {

class ExpertGrouper {
 public:
  ExpertGrouper(const Function& function, DType precision, int rank)
      : function_(function), precision_(precision), rank_(rank), out_(function), facts_(function.nodes.size()) {}

  Function run() {
    find_feeders();
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      out_.set_origin(old(id).origin);
      visit(id);
    }
    for (const NodeId root : roots_of(function_)) {
      out_.set_origin(old(root).origin);
      plain(root);
    }
    return prune(out_.finish());
  }

 private:
  // One choice of experts. Its nodes are the new function's.
  struct Sorting {
    NodeId ids;  // Of the old one.
    int64_t experts;
    RankGroup owners;
    int64_t room = 0;
    NodeId order = kNoNode, inverse = kNoNode;
    NodeId ends = kNoNode, ends_of_all = kNoNode;  // Of this rank's experts; and of each owner's own rows.
    std::map<NodeId, NodeId> forms;                // By old node.
  };

  struct Facts {
    Sorting* home = nullptr;  // In whose order it is made.
    NodeId feeds = kNoNode;   // The ids of a product that it reaches row by row.
  };

  const Node& old(NodeId id) const { return function_.nodes[id]; }
  bool has_rows(const Node& node, NodeId ids) const {
    return node.rank() >= old(ids).rank() &&
           std::ranges::equal(old(ids).shape, std::span(node.shape).first(old(ids).rank()));
  }
  static bool is_lookup(const Node& node, NodeId ids) { return node.is<ops::Take>() && node.inputs[1] == ids; }

  bool treats_rows_alone(const Node& node, NodeId ids) const {
    if (!has_rows(node, ids) || node.inputs.empty() || is_library(node.op) || node.is<ops::Take>()) return false;
    if (is_elementwise(node.op) || node.is<ops::Broadcast>()) return true;
    if (node.is<ops::Reshape>()) return has_rows(old(node.inputs[0]), ids);
    const std::unique_ptr<Rules> rules = rules_of(function_, node);
    for (int axis = 0; axis < old(ids).rank(); ++axis) {
      if (rules->label(0, axis) != axis) return false;
    }
    return true;
  }

  void find_feeders() {
    for (NodeId id = count_nodes(function_) - 1; id >= 0; --id) {
      const Node& node = old(id);
      if (node.is<ops::ExpertMatmul>()) facts_[node.inputs[0]].feeds = node.inputs[2];
      if (node.sums_expert_rows()) facts_[node.inputs[1]].feeds = node.inputs[2];
      if (facts_[id].feeds == kNoNode || !treats_rows_alone(node, facts_[id].feeds)) continue;
      for (const NodeId input : node.inputs) facts_[input].feeds = facts_[id].feeds;
    }
  }

  NodeId counting(int64_t count) { return out_.make(ops::Iota{}, DType::i32, {count}, {}); }
  NodeId number(int64_t value) { return out_.constant(DType::i32, static_cast<double>(value)); }
  NodeId argsort(NodeId keys) { return out_.make(ops::Argsort{}, DType::i32, out_.node(keys).shape, {keys}); }
  NodeId sum_over(NodeId x, int axis) {
    Dims shape = out_.node(x).shape;
    shape[axis] = 1;
    return out_.shaped(out_.make(ops::Reduce{ReduceOp::sum, axis, axis + 1}, DType::i32, shape, {x}), {product(shape)});
  }
  NodeId take(NodeId table, NodeId rows) {
    const Dims shape = rows_selected(out_.node(rows).shape, out_.node(table).shape);
    return out_.make(ops::Take{}, out_.node(table).dtype, shape, {table, rows});
  }
  // As [rows, all the rest].
  NodeId matrix(NodeId x, int64_t rows) { return out_.shaped(x, {rows, out_.node(x).elements() / rows}); }

  Sorting& sorting_of(const Node& node) {
    const NodeId ids = node.inputs[2];
    const RankGroup owners = node.as<ops::ExpertMatmul>().owners;
    const int64_t own = (node.sums_expert_rows() ? node : old(node.inputs[1])).shape[0], experts = own * owners.size;
    const auto [entry, is_new] = sortings_.try_emplace({ids, experts}, Sorting{ids, experts, owners});
    Sorting& sorting = entry->second;
    if (!is_new) return sorting;
    const int64_t rows = old(ids).elements();
    const NodeId from_zero = out_.apply(ScalarOp::maximum, {out_.shaped(plain(ids), {rows}), number(0)});
    const NodeId keys = out_.apply(ScalarOp::minimum, {from_zero, number(experts - 1)});
    sorting.room = rows;
    sorting.order = argsort(keys);
    sorting.inverse = argsort(sorting.order);
    const NodeId is_before_end = out_.make(ops::Scalar{ScalarOp::less_equal}, DType::boolean, {experts, rows},
                                           {matrix(keys, 1), matrix(counting(experts), experts)});
    sorting.ends = sum_over(out_.as(is_before_end, DType::i32), 1);
    if (owners.size > 1) share_ends(sorting, own);
    return sorting;
  }

  void share_ends(Sorting& sorting, int64_t own) {
    const int64_t members = sorting.owners.size, first = sorting.owners.member(rank_) * own;
    sorting.ends_of_all =
        out_.collective(CollectiveKind::all_gather, matrix(sorting.ends, 1), sorting.owners, members, members);
    // Looked up and not sliced, so that all ranks have the same kernels. Before the first expert it reads 0.
    const NodeId totals = sum_over(sorting.ends_of_all, 0);
    sorting.ends = out_.apply(ScalarOp::subtract, {take(totals, out_.plus(counting(own), static_cast<double>(first))),
                                                   take(totals, number(first - 1))});
    // The places of a sort all differ, so a token then sends one rank no more rows than that has experts.
    const Node& ids = old(sorting.ids);
    const bool are_distinct = ids.is<ops::Argsort>() && old(ids.inputs[0]).shape.back() <= sorting.experts;
    const int64_t choices = are_distinct ? ids.shape.back() : 1;
    sorting.room = members * ids.elements() / choices * std::min(choices, own);
    if (sorting.room > INT32_MAX) refuse("a rank's experts could get {} rows; use smaller micro-batches", sorting.room);
  }

  NodeId exchanged(CollectiveKind kind, NodeId rows, const Sorting& sorting) {
    if (sorting.owners.size == 1) return rows;
    const int64_t count = kind == CollectiveKind::to_experts ? sorting.room : old(sorting.ids).elements();
    return out_.make(ops::Collective{kind, sorting.owners}, out_.node(rows).dtype, {count, out_.node(rows).shape[1]},
                     {rows, sorting.ends_of_all});
  }

  Dims sorted_shape(Dims shape, const Sorting& sorting) const {
    std::fill_n(shape.begin(), old(sorting.ids).rank(), 1);
    shape[0] = sorting.room;
    return shape;
  }

  // The node has the rows' axes, or 1 in place of any of them.
  NodeId sorted(NodeId id, Sorting& sorting) {
    if (const auto known = sorting.forms.find(id); known != sorting.forms.end()) return known->second;
    const Node& node = old(id);
    const Dims shape = sorted_shape(node.shape, sorting);
    if (is_lookup(node, sorting.ids))
      return sorting.forms[id] = take(plain(node.inputs[0]), sorted(sorting.ids, sorting));
    if (node.is<ops::Broadcast>())
      return sorting.forms[id] = out_.make(node.op, node.dtype, shape, {operand_among(node.inputs[0], sorting)});
    return sorting.forms[id] =
               out_.shaped(exchanged(CollectiveKind::to_experts, gathered(id, sorting), sorting), shape);
  }

  // A token's choices all read its one row.
  NodeId gathered(NodeId id, const Sorting& sorting) {
    const Dims& rows = old(sorting.ids).shape;
    Dims shape = old(id).shape;
    int64_t axes = std::ssize(rows);
    while (axes > 0 && shape[axes - 1] == 1) --axes;
    std::copy_n(rows.begin(), axes, shape.begin());
    const NodeId whole =
        shape == old(id).shape ? plain(id) : out_.make(ops::Broadcast{}, old(id).dtype, shape, {plain(id)});
    const int64_t count = product(rows, 0, axes);
    return take(matrix(whole, count),
                out_.apply(ScalarOp::floor_divide, {sorting.order, number(product(rows) / count)}));
  }

  bool is_shared_by_rows(NodeId id, const Sorting& sorting) const {
    return old(id).rank() == 0 || product(old(id).shape, 0, old(sorting.ids).rank()) == 1;
  }

  // What all rows share stays as it is.
  NodeId operand_among(NodeId id, Sorting& sorting) {
    return is_shared_by_rows(id, sorting) && facts_[id].home != &sorting ? plain(id) : sorted(id, sorting);
  }

  NodeId narrowed(NodeId rows) {
    if (precision_ == DType::f32) return rows;
    return out_.add(
        {ops::Cast{}, precision_, out_.node(rows).shape, {rows}, out_.node(rows).origin, -1, /*has_spare_rows=*/true});
  }

  NodeId plain(NodeId id) {
    if (out_[id] != kNoNode) return out_[id];
    const Node& node = old(id);
    if (node.is<ops::Cast>() && size_of(node.dtype) > size_of(old(node.inputs[0]).dtype))
      return out_[id] = out_.as(plain(node.inputs[0]), node.dtype);
    Sorting& sorting = *facts_[id].home;
    NodeId rows = matrix(sorting.forms.at(id), sorting.room);
    if (sorting.owners.size > 1 && node.dtype == DType::f32 && out_.node(rows).shape[1] > 1) rows = narrowed(rows);
    rows = take(exchanged(CollectiveKind::from_experts, rows, sorting), sorting.inverse);
    return out_[id] = out_.as(out_.shaped(rows, node.shape), node.dtype);
  }

  NodeId with_spare_rows_set(NodeId x, double value, const Sorting& sorting) {
    if (sorting.owners.size == 1) return x;
    const Node node = out_.node(x);
    Dims column(node.rank(), 1);
    column[0] = sorting.room;
    const NodeId used = take(sorting.ends, number(out_.node(sorting.ends).elements() - 1));
    const NodeId places = counting(sorting.room);
    const NodeId is_used = out_.make(ops::Scalar{ScalarOp::less}, DType::boolean, {sorting.room}, {places, used});
    // A lookup of no row stays in the cache, where reading the spare ones would not.
    const NodeId rows =
        out_.make(ops::Scalar{ScalarOp::where}, DType::i32, {sorting.room}, {is_used, places, number(-1)});
    return out_.make(ops::Scalar{ScalarOp::where}, node.dtype, node.shape,
                     {out_.shaped(is_used, column), take(x, rows), out_.constant(node.dtype, value)});
  }

  void multiply(NodeId id) {
    const Node& node = old(id);
    Sorting& sorting = sorting_of(node);
    const auto rows_of = [&](NodeId x) { return matrix(sorted(x, sorting), sorting.room); };
    const ops::GroupedMatmul op{node.sums_expert_rows(), old(sorting.ids).elements()};
    const std::vector inputs{rows_of(node.inputs[0]), op.sums_rows ? rows_of(node.inputs[1]) : plain(node.inputs[1]),
                             sorting.ends};
    if (op.sums_rows) {
      out_[id] = out_.make(op, node.dtype, node.shape, inputs);
      return;
    }
    facts_[id].home = &sorting;
    sorting.forms[id] = out_.make(op, node.dtype, sorted_shape(node.shape, sorting), inputs);
  }

  // Not if that would sort another tensor as large, only to put the result back. Nor is anything fetched for one
  // number a row, as the router's gradient is: each operand would be an exchange.
  bool stays_sorted(NodeId id, const Sorting& sorting) const {
    const Node& node = old(id);
    const bool is_wide = node.elements() > old(sorting.ids).elements();
    const auto is_at_hand = [&](NodeId x) {
      return facts_[x].home == &sorting || is_lookup(old(x), sorting.ids) ||
             (old(x).elements() < node.elements() && (is_wide || is_shared_by_rows(x, sorting)));
    };
    return treats_rows_alone(node, sorting.ids) &&
           (facts_[id].feeds == sorting.ids || std::ranges::all_of(node.inputs, is_at_hand));
  }

  // A sum or a maximum over all rows is the same in any order. Across ranks it is only a term of the whole either way,
  // since the ranks that share the experts also share the rows out.
  bool reduces_all_rows(Node& node, Sorting& sorting) {
    if (node.is<ops::ScatterAdd>() && node.inputs[0] == sorting.ids && !node.is_scatter_max()) {
      node.inputs = {with_spare_rows_set(sorted(sorting.ids, sorting), -1, sorting), sorted(node.inputs[1], sorting)};
      return true;
    }
    const auto* op = std::get_if<ops::Reduce>(&node.op);
    if (op == nullptr || op->first > 0 || op->last < old(sorting.ids).rank() || node.dtype != DType::f32) return false;
    node.inputs = {with_spare_rows_set(sorted(node.inputs[0], sorting), node.is_sum() ? 0 : -INFINITY, sorting)};
    return true;
  }

  void visit(NodeId id) {
    Node node = old(id);
    if (node.is<ops::ExpertMatmul>()) return multiply(id);
    const auto first = std::ranges::find_if(node.inputs, [&](NodeId x) { return facts_[x].home != nullptr; });
    Sorting* sorting = first == node.inputs.end() ? nullptr : facts_[*first].home;
    if (sorting != nullptr && stays_sorted(id, *sorting)) {
      for (NodeId& input : node.inputs) input = operand_among(input, *sorting);
      facts_[id].home = sorting;
      node.shape = sorted_shape(node.shape, *sorting);
      node.position_axis = -1;
      node.has_spare_rows = sorting->owners.size > 1;
      sorting->forms[id] = out_.add(node);
      return;
    }
    if (sorting == nullptr || !reduces_all_rows(node, *sorting)) {
      for (NodeId& input : node.inputs) input = plain(input);
    }
    out_[id] = out_.add(node);
  }

  const Function& function_;
  DType precision_;
  int rank_;
  RankRewriter out_;
  std::vector<Facts> facts_;
  std::map<std::pair<NodeId, int64_t>, Sorting> sortings_;  // By ids and experts.
};

}  // namespace

Function group_by_expert(const Function& function, DType precision, int rank) {
  const bool has_experts = std::ranges::any_of(function.nodes, &Node::is<ops::ExpertMatmul>);
  return has_experts ? ExpertGrouper(function, precision, rank).run() : function;
}

}  // namespace scoria::inline compiler
