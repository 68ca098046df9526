#include "engine/compiler/fusion.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "engine/compiler/rewriter.h"
#include "engine/graph/rules.h"

namespace scoria::inline compiler {
namespace {

// Cheaper to compute again than to store.
constexpr int64_t kTrivialCost = 2;
// Bounds on one expression, which keep compilation quick.
constexpr int64_t kLargestCost = 400;
constexpr size_t kMostReads = 12, kMostReadsOnGpu = 24;
// On a GPU, a broadcast value up to this cost is computed wherever it is needed. One for each row may cost more, since
// a thread computes it only once.
constexpr int64_t kRepeatableCost = 6, kRepeatableCostOfRow = 48;
// A GPU computes every piece of such a concatenation and selects one, which needs no exchange between threads.
constexpr size_t kMostSelectedPieces = 3;

int64_t own_cost(const Node& node) {
  if (node.is<ops::Scalar>()) return scalar_op(node).cost;
  if (node.is<ops::Take>() || node.is<ops::Gather>() || node.is<ops::Concat>()) return 3;
  return node.is<ops::Cast>() && node.dtype != DType::f32 ? 3 : 0;
}

int64_t locality(const Function& function, const Node& node, size_t index) {
  const Node& input = function.nodes[node.inputs[index]];
  if (node.is<ops::Reshape>()) return node.elements();
  if (index == 1 && (node.is<ops::Take>() || node.is<ops::Gather>())) return input.elements();
  if (node.is<ops::Take>()) return 1;
  // Leading axes that the node leaves alone.
  const std::unique_ptr<Rules> rules = rules_of(function, node);
  int same = 0;
  while (same < input.rank() && rules->label(index, same) == same && input.shape[same] == node.shape[same]) ++same;
  return product(node.shape, 0, same);
}

class Fuser {
 public:
  Fuser(const Function& function, bool for_gpu)
      : function_(function), for_gpu_(for_gpu), facts_(function.nodes.size()) {
    result_.stored.resize(function.nodes.size());
  }

  Fused run() {
    study_readers();
    for (NodeId id = 0; id < count_nodes(function_); ++id) visit(id);
    std::ranges::stable_sort(result_.statements, {}, &Statement::position);
    return std::move(result_);
  }

 private:
  struct Facts {
    // Readers are counted through views.
    int64_t readers = 0;
    bool is_broadcast = false;
    bool is_overwritten = false;  // By a library operation that adds to it.
    bool is_operand = false;      // Of a library operation.
    int run = 0;                  // Library operations before it.
    std::set<int> readers_runs;
    // Of its expression, down to stored nodes.
    Localities reads;
    int64_t cost = 0;
  };

  // A GPU stores the narrow value in its place.
  bool only_widens(const Node& node) const {
    if (!for_gpu_ || !node.is<ops::Cast>() || node.dtype != DType::f32) return false;
    return size_of(function_.nodes[node.inputs[0]].dtype) == 2;
  }

  void study_readers() {
    int run = 0;
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      facts_[id].run = run;
      if (const NodeId addend = function_.nodes[id].addend(); addend != kNoNode) facts_[addend].is_overwritten = true;
      if (is_library(function_.nodes[id].op)) ++run;
    }
    for (const NodeId root : roots_of(function_)) result_.stored[root] = true;
    for (NodeId id = count_nodes(function_) - 1; id >= 0; --id) {
      const Node& node = function_.nodes[id];
      const bool passes_through =
          is_view(node.op) || ((node.is<ops::Mark>() || only_widens(node)) && !result_.stored[id]);
      for (const NodeId input : node.inputs) {
        Facts& facts = facts_[input];
        facts.readers = std::min<int64_t>(facts.readers + (passes_through ? facts_[id].readers : 1), INT32_MAX);
        if (passes_through) {
          facts.readers_runs.insert(facts_[id].readers_runs.begin(), facts_[id].readers_runs.end());
        } else {
          facts.readers_runs.insert(facts_[id].run);
        }
        const bool expands = !node.is<ops::Concat>() && node.elements() > function_.nodes[input].elements();
        facts.is_broadcast |= expands || (passes_through && facts_[id].is_broadcast);
        if (!is_library(node.op)) continue;
        result_.stored[base_of(function_, input)] = true;
        facts_[base_of(function_, input)].is_operand = true;
      }
    }
  }

  // Adds to `reader` what reading one input of the node takes.
  void absorb(Facts& reader, const Node& node, size_t index) const {
    absorb(reader, node.inputs[index], locality(function_, node, index));
  }

  void absorb(Facts& reader, NodeId input, int64_t kept) const {
    const auto note = [&](NodeId stored, int64_t rows) { reader.reads[stored] = std::gcd(reader.reads[stored], rows); };
    if (result_.stored[input]) return note(input, kept);
    for (const auto& [stored, rows] : facts_[input].reads) note(stored, std::gcd(rows, kept));
    reader.cost += facts_[input].cost;
  }

  bool is_worth_storing(NodeId id) const {
    const Node& node = function_.nodes[id];
    const Facts& facts = facts_[id];
    if (node.inputs.empty() || is_view(node.op) || only_widens(node) || facts.cost == 0) return false;
    if (node.is<ops::Take>() && facts_[node.inputs[0]].is_overwritten) return true;
    if (facts.cost > kLargestCost || facts.reads.size() > (for_gpu_ ? kMostReadsOnGpu : kMostReads)) return true;
    const bool is_of_row = node.rank() == 0 || node.shape.back() == 1;
    if (facts.is_broadcast && (!for_gpu_ || facts.cost > (is_of_row ? kRepeatableCostOfRow : kRepeatableCost)))
      return true;
    int64_t bytes_read = 0, bytes_kept_alive = 0;
    for (const auto& [stored, rows] : facts.reads) {
      const Node& x = function_.nodes[stored];
      bytes_read += std::min(x.elements(), node.elements()) * size_of(x.dtype);
      if (!is_stored_source(x.op)) bytes_kept_alive += x.bytes();
    }
    const int64_t limit = node.bytes() + node.bytes() / 4;
    if (node.is<ops::Gather>() && bytes_kept_alive > limit) return true;
    const int64_t later_runs = std::distance(facts.readers_runs.upper_bound(facts.run), facts.readers_runs.end());
    if (for_gpu_) {
      // A tie goes to a rounded value. What it is made from is then freed, and is not even written if it is a product.
      const int64_t spared = later_runs * bytes_read - (later_runs + 1) * node.bytes();
      return spared > 0 || (spared == 0 && size_of(node.dtype) == 2);
    }
    if (facts.readers > 1 && (facts.cost > kTrivialCost || bytes_read > limit)) return true;
    return later_runs > 0 && bytes_kept_alive > limit;
  }

  void add_statement(Statement statement, const Facts& facts) {
    statement.reads = facts.reads;
    statement.elements = function_.nodes[statement.value].elements();
    statement.work = statement.elements * (facts.cost + 1);
    result_.statements.push_back(std::move(statement));
  }

  bool is_selected(NodeId id) const {
    const Node& concat = function_.nodes[id];
    return for_gpu_ && !facts_[id].is_operand && concat.inputs.size() <= kMostSelectedPieces &&
           concat.as<ops::Concat>().axis == concat.rank() - 1;
  }

  // Each piece is written as soon as it exists, so that what it is made from can be freed.
  void visit_concat(NodeId id) {
    const Node& node = function_.nodes[id];
    int64_t start = 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Facts facts;
      const NodeId piece = node.inputs[i], base = base_of(function_, piece);
      // An epilogue can write a piece, if it is seen to read in step with its own elements.
      absorb(facts, piece, for_gpu_ ? function_.nodes[piece].elements() : locality(function_, node, i));
      // The copy of a library's result into an operand can share a read with that result's other readers.
      const bool is_early =
          facts_[base].readers == 1 || (for_gpu_ && facts_[id].is_operand && is_library(function_.nodes[base].op));
      const NodeId position = is_early && !function_.nodes[base].inputs.empty() ? base : id;
      add_statement({.kind = Statement::Kind::piece,
                     .target = id,
                     .value = piece,
                     .start = start,
                     .position = position,
                     .locality = product(node.shape, 0, node.as<ops::Concat>().axis)},
                    facts);
      start += function_.nodes[piece].shape[node.as<ops::Concat>().axis];
    }
  }

  void visit(NodeId id) {
    const Node& node = function_.nodes[id];
    Facts& facts = facts_[id];
    const bool is_in_pieces = node.is<ops::Concat>() && !is_selected(id);
    if (is_stored_source(node.op) || is_library(node.op) || is_in_pieces || node.is<ops::Reduce>()) {
      result_.stored[id] = true;
    }
    if (is_stored_source(node.op) || node.is<ops::Result>()) return;
    if (is_in_pieces) return visit_concat(id);
    Statement statement{.target = id, .value = id, .position = id, .locality = node.elements()};
    if (is_library(node.op)) {
      for (const NodeId input : node.inputs) facts.reads[base_of(function_, input)] = 1;
      statement.kind = Statement::Kind::library;
      return add_statement(statement, facts);
    }
    facts.cost = own_cost(node);
    for (size_t i = 0; i < node.inputs.size(); ++i) absorb(facts, node, i);
    if (node.is<ops::Reduce>()) {
      statement.kind = Statement::Kind::reduce;
      statement.value = node.inputs[0];
      statement.locality = product(node.shape, 0, node.as<ops::Reduce>().first);
    }
    if (is_worth_storing(id)) result_.stored[id] = true;
    if (result_.stored[id]) add_statement(statement, facts);
  }

  const Function& function_;
  bool for_gpu_;
  std::vector<Facts> facts_;
  Fused result_;
};

}  // namespace

Fused fuse(const Function& function, bool for_gpu) { return Fuser(function, for_gpu).run(); }

}  // namespace scoria::inline compiler
