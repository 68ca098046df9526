// Chooses the regions that run in blocks of rows.
#include <algorithm>

#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"
#include "engine/compiler/roles.h"
#include "engine/compiler/unroll.h"
#include "engine/graph/loop_body.h"

namespace scoria::inline compiler {
namespace {

// Matmuls on fewer rows spend their time reading weights.
constexpr int64_t kFewestTransientRows = 128;
// On a GPU, blocks are as large as is still small beside the activations: a quarter of the tensor, within these bounds.
constexpr int64_t kGpuBlocks = 4, kLargestGpuBlock = 1 << 30;
// Each block has launches of its own, so this bounds the size of a plan.
constexpr int64_t kMostBlocks = 64;

Region empty_region(const Function& function, int64_t extent, int64_t largest_block) {
  const int64_t blocks = std::min(ceil_div(extent, std::clamp<int64_t>(largest_block, 1, extent)), kMostBlocks);
  return {extent, ceil_div(extent, blocks), std::vector<std::optional<Split>>(function.nodes.size()),
          std::vector<bool>(function.nodes.size())};
}

Region batch_region(const Function& function, const Target& target) {
  const InputInfo* first = first_input_with(function, AxisRole::batch);
  if (first == nullptr || target.batch_block_rows == 0) return {};
  // An id stands for a row; floats have their row along the last axis.
  int64_t rows =
      product(first->shape, 1, std::max<int64_t>(std::ssize(first->shape) - (is_float(first->dtype) ? 1 : 0), 1));
  // An image shrinks on its way, and the layers with the fewest rows have the most weights.
  for (const Node& node : function.nodes) {
    if (node.is_convolution(ConvolutionRole::output)) rows = std::min(rows, product(node.shape, 1, 3));
    // A turn of a loop reads all of its weights for one position of each row.
    if (node.is<ops::Loop>() && std::ranges::any_of(body_of(node.as<ops::Loop>()).nodes, &Node::is_plain_matmul))
      rows = 1;
    // Each expert meets only its share of a block's rows.
    if (node.is<ops::ExpertMatmul>() && !node.sums_expert_rows()) {
      const int64_t of_each = function.nodes[node.inputs[2]].elements() / function.nodes[node.inputs[1]].shape[0];
      rows = std::min(rows, ceil_div(of_each, first->shape[0]));
    }
  }
  return empty_region(function, first->shape[0], target.batch_block_rows / rows);
}

// Passes splits on from inputs to the nodes that `admits`.
template <class Admits>
void propagate(const Function& function, Region& region, Admits admits) {
  const SplitRules rules(function, region.extent);
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& node = function.nodes[id];
    for (size_t i = 0; i < node.inputs.size() && !region.splits[id]; ++i) {
      if (const auto given = region.splits[node.inputs[i]]; given && admits(id)) {
        region.splits[id] = rules.of_result(node, i, *given);
      }
    }
  }
}

// Adds what the members are made from, as far as it is no smaller than they are, up to and with a matmul.
void grow_backward(const Function& function, Region& region) {
  const SplitRules rules(function, region.extent);
  for (NodeId id = count_nodes(function) - 1; id >= 0; --id) {
    const Node& node = function.nodes[id];
    if (!region.never_kept[id] || !region.splits[id] || is_library(node.op)) continue;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const NodeId input = node.inputs[i];
      const Node& x = function.nodes[input];
      const bool can_join = is_elementwise(x.op) || is_view(x.op) || x.is<ops::Matmul>();
      const auto split = rules.of_input(node, i, *region.splits[id]);
      if (region.splits[input] || !can_join || x.elements() < node.elements() || !split || split->is_partial())
        continue;
      if (is_view(x.op) && !x.is<ops::Broadcast>() && !rules.of_input(x, 0, *split)) continue;
      region.splits[input] = split;
      region.never_kept[input] = true;
    }
  }
}

// The region holds the tensors no smaller than the marked one, what reads them, and what lies between them.
void fill_transient_region(const Function& function, NodeId marker, int axis, Region& region) {
  std::vector<bool>& large = region.never_kept;
  region.splits[marker] = Split{axis};
  large[marker] = true;
  grow_backward(function, region);
  const auto reads_large = [&](const Node& node) {
    return std::ranges::any_of(node.inputs, [&](NodeId input) -> bool { return large[input]; });
  };
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& node = function.nodes[id];
    if (!is_library(node.op) && node.elements() >= function.nodes[marker].elements() && reads_large(node))
      large[id] = true;
  }
  std::vector<bool> feeds_large = large;
  for (NodeId id = count_nodes(function) - 1; id >= 0; --id) {
    if (!feeds_large[id]) continue;
    for (const NodeId input : function.nodes[id].inputs) feeds_large[input] = true;
  }
  propagate(function, region, [&](NodeId id) {
    return feeds_large[id] || reads_large(function.nodes[id]) || function.nodes[id].is<ops::Result>();
  });
  grow_backward(function, region);
}

Function block_transient(const Function& function, NodeId marker, DType precision, const Target& target) {
  const Node& node = function.nodes[marker];
  if (node.rank() < 2) return function;
  int64_t bytes = target.transient_bytes;
  if (target.gpu)
    bytes = std::max(bytes, std::min(node.elements() * size_of(precision) / kGpuBlocks, kLargestGpuBlock));
  const int64_t rows = std::max(bytes / (node.shape.back() * size_of(precision)), kFewestTransientRows);
  const auto rows_in = [&](int axis) { return node.elements() / node.shape.back() / node.shape[axis]; };
  // The last axis but one, so that the batch stays free to be cut too. If it will not be, its blocks need no copy.
  int axis = target.gpu && rows_in(0) <= rows ? 0 : node.rank() - 2;
  while (axis > 0 && node.shape[axis] == 1) --axis;
  int64_t rows_in_unit = rows_in(axis);
  if (const Region batch = batch_region(function, target);
      axis > 0 && batch.block < batch.extent &&
      follow_role(function, AxisRole::batch, batch.extent)[marker] == Split{}) {
    rows_in_unit = rows_in_unit / batch.extent * batch.block;
  }
  Region region = empty_region(function, node.shape[axis], rows / rows_in_unit);
  if (region.block == region.extent) return function;
  fill_transient_region(function, marker, axis, region);
  return unroll(function, region);
}

Function unroll_batch(const Function& function, Region region) {
  if (region.block == region.extent) return function;
  std::vector<NodeId> batched;
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& node = function.nodes[id];
    if (node.is<ops::Input>() && function.inputs[node.as<ops::Input>().index].axis_of(AxisRole::batch) == 0 &&
        node.shape[0] == region.extent)
      batched.push_back(id);
  }
  for (const NodeId id : batched) region.splits[id] = Split{};
  propagate(function, region, [](NodeId) { return true; });
  for (const NodeId id : batched) region.splits[id].reset();  // They exist whole, and are sliced where they are read.
  return unroll(function, region);
}

}  // namespace

Function block_transients(Function function, DType precision, const Target& target) {
  while (true) {
    const auto marker =
        std::ranges::find_if(function.nodes, [](const Node& node) { return node.is_marker(Marker::transient); });
    if (marker == function.nodes.end()) return function;
    std::get<ops::Mark>(marker->op).marker = Marker::detach;  // Done with: it now only passes its input on.
    function = block_transient(function, static_cast<NodeId>(marker - function.nodes.begin()), precision, target);
  }
}

Function block_batch(const Function& function, const Target& target) {
  return unroll_batch(function, batch_region(function, target));
}

Function halve_batch(const Function& function) {
  const int64_t rows = first_input_with(function, AxisRole::batch)->shape[0];
  Region region = empty_region(function, rows, ceil_div(rows, 2));
  region.marks_halves = true;
  return unroll_batch(function, region);
}

}  // namespace scoria::inline compiler
