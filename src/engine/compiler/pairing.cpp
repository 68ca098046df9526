// Brings two halves of a product that meet element by element into one epilogue.
//
// An epilogue sees eight neighbouring columns of its product. A gated unit multiplies column j of one layer by column j
// of another, and rotary positions mix column j of a head with column j + head_size / 2. The order of a product's
// columns is that of its weight's rows, so the weight is copied with the halves interleaved, four rows at a time:
//
//   low 0-3, high 0-3, low 4-7, high 4-7, ...
//
// Each vector of the product then holds four whole pairs, and the halves are views of it. That spares a gated unit the
// second read of its input and the read of its gate, and rotary positions a whole round trip through memory.
#include <algorithm>
#include <array>
#include <map>

#include "engine/compiler/fusion.h"
#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"

namespace scoria::inline compiler {
namespace {

// Of the nodes that follow the halves. It keeps the pass linear.
constexpr size_t kLongestEpilogue = 64;

struct Halves {
  std::array<NodeId, 2> matmuls;  // The same one twice, if the halves are slices of it.
  std::array<NodeId, 2> values;
  NodeId rounding = kNoNode;  // Where they have met, and return to 16 bits.

  bool are_slices() const { return matmuls[0] == matmuls[1]; }
};

class Pairer {
 public:
  explicit Pairer(const Function& function) : function_(function), readers_(function.nodes.size()), out_(function) {
    for (NodeId id = 0; id < count_nodes(function); ++id) {
      for (const NodeId input : old(id).inputs) readers_[input].push_back(id);
    }
  }

  Function run() {
    NodeId previous = kNoNode;
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      if (!is_library(old(id).op)) continue;
      const bool is_free = is_layer(id) && !pair_slices(id) && (previous == kNoNode || !pair_layers(previous, id));
      previous = is_free ? id : kNoNode;
    }
    out_.in_order([&](NodeId id) { emit(id); });
    return prune(out_.finish());
  }

 private:
  const Node& old(NodeId id) const { return function_.nodes[id]; }
  const Node& operand(NodeId matmul, int which) const { return old(old(matmul).inputs[which]); }

  bool is_layer(NodeId id) const {
    if (!is_narrow_layer(function_, old(id))) return false;
    const Node& weight = old(base_of(function_, old(id).inputs[1]));
    return (weight.is<ops::Cast>() ? old(weight.inputs[0]) : weight).is<ops::State>();
  }

  // None if a reduction follows them, since then they pass through a kernel anyway.
  NodeId find_rounding(const std::array<NodeId, 2>& values) const {
    std::map<NodeId, int> reached{{values[0], 1}, {values[1], 2}};  // A bit for each half.
    NodeId rounding = kNoNode;
    for (auto next = reached.begin(); next != reached.end() && reached.size() <= kLongestEpilogue; ++next) {
      const auto [id, halves] = *next;
      if (halves == 3 && old(id).is<ops::Cast>() && size_of(old(id).dtype) == 2) {
        if (rounding == kNoNode) rounding = id;
        continue;
      }
      for (const NodeId reader : readers_[id]) {
        const Node& node = old(reader);
        if (node.origin.phase != old(id).origin.phase) continue;
        if (node.is<ops::Reduce>() && rounding == kNoNode) return kNoNode;
        if (is_elementwise(node.op) || node.is<ops::Reshape>() || node.is<ops::Concat>()) reached[reader] |= halves;
      }
    }
    return rounding;
  }

  // `spared` counts elements of 16 bits.
  bool pair(Halves halves, int64_t spared) {
    const Node& half = old(halves.values[0]);
    const int64_t of_weights = operand(halves.matmuls[0], 1).elements() * (halves.are_slices() ? 1 : 2);
    if (half.shape.back() % kHalfVector != 0 || spared <= kCostOfWeightCopy * of_weights) return false;
    halves.rounding = find_rounding(halves.values);
    if (halves.rounding == kNoNode) return false;
    for (const NodeId id : halves.values) halves_of_[id] = halves;
    if (old(old(halves.rounding).inputs[0]).is<ops::Concat>()) halves_of_[halves.rounding] = halves;
    return true;
  }

  bool pair_layers(NodeId first, NodeId second) {
    const bool are_alike = old(first).inputs[0] == old(second).inputs[0] && old(first).shape == old(second).shape;
    return are_alike && pair({{first, second}, {first, second}}, old(first).elements());
  }

  bool pair_slices(NodeId matmul) {
    NodeId whole = matmul;
    const auto only_renames = [&](const Node& node) {
      return node.is<ops::Reshape>() || (node.is<ops::Cast>() && node.dtype == DType::f32);
    };
    while (readers_[whole].size() == 1 && only_renames(old(readers_[whole][0]))) whole = readers_[whole][0];
    std::vector<NodeId> slices = readers_[whole];
    const Node& node = old(whole);
    if (slices.size() != 2 || node.rank() == 0 || old(matmul).shape.back() % node.shape.back() != 0) return false;
    if (!old(slices[0]).is<ops::Slice>() || !old(slices[1]).is<ops::Slice>()) return false;
    std::ranges::sort(slices, {}, [&](NodeId id) { return old(id).as<ops::Slice>().start; });
    for (const int64_t i : {0, 1}) {
      const int64_t half = old(slices[i]).shape.back();
      if (2 * half != node.shape.back() || old(slices[i]).as<ops::Slice>().start != i * half) return false;
    }
    // With an epilogue of its own, the layer can no longer share the read of its input with its neighbours.
    return pair({{matmul, matmul}, {slices[0], slices[1]}}, 2 * node.elements() - operand(matmul, 0).elements());
  }

  // The weight's rows that make one half, as [vectors, 1, their elements].
  NodeId weight_rows(const Halves& halves, int64_t which) {
    NodeId rows = out_.permuted(out_[old(halves.matmuls.at(which)).inputs[1]], {1, 0});
    const int64_t depth = out_.node(rows).shape[1];
    if (halves.are_slices()) {
      const int64_t run = old(halves.values[0]).shape.back() * depth, runs = out_.node(rows).elements() / (2 * run);
      rows = out_.derive(ops::Slice{1, which}, {out_.reshape(rows, {runs, 2, run})}, {runs, 1, run});
    }
    return out_.reshape(rows, {out_.node(rows).elements() / (kHalfVector * depth), 1, kHalfVector * depth});
  }

  void emit_halves(const Halves& halves) {
    Node product = out_.translated(halves.matmuls[1]);
    out_.set_origin(product.origin);
    const int64_t depth = out_.node(product.inputs[1]).shape[0];
    const NodeId weight = out_.joined({weight_rows(halves, 0), weight_rows(halves, 1)}, 1);
    product.shape.back() = out_.node(weight).elements() / depth;
    product.inputs[1] = out_.permuted(out_.reshape(weight, {product.shape.back(), depth}), {1, 0});
    const int64_t count = product.elements() / (2 * kHalfVector);
    const NodeId vectors = out_.reshape(out_.add(product), {count, 2 * kHalfVector});
    for (const int64_t i : {0, 1}) {
      const Node& value = old(halves.values.at(i));
      const NodeId half = out_.derive(ops::Slice{1, i * kHalfVector}, {vectors}, {count, kHalfVector});
      out_[halves.values.at(i)] = out_.cast(out_.reshape(half, value.shape), value.dtype);
    }
  }

  // Rounded before they are concatenated, the pieces are results that the epilogue can write.
  void emit_rounding(NodeId id) {
    const Node& input = old(old(id).inputs[0]);
    std::vector<NodeId> pieces;
    pieces.reserve(input.inputs.size());
    for (const NodeId piece : input.inputs) pieces.push_back(out_.cast(out_[piece], old(id).dtype));
    out_.set_origin(input.origin);
    out_[id] = out_.joined(pieces, input.as<ops::Concat>().axis);
  }

  void emit(NodeId id) {
    const auto found = halves_of_.find(id);
    if (found == halves_of_.end()) {
      out_.keep(id);
    } else if (id == found->second.rounding) {
      emit_rounding(id);
    } else if (id == std::ranges::max(found->second.values)) {
      emit_halves(found->second);
    }
  }

  const Function& function_;
  std::vector<std::vector<NodeId>> readers_;
  Rewriter out_;
  std::map<NodeId, Halves> halves_of_;  // By value, and by rounding.
};

}  // namespace

Function pair_columns(const Function& function) { return Pairer(function).run(); }

}  // namespace scoria::inline compiler
