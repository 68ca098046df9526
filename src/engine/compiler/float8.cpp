#include "engine/compiler/float8.h"

#include <algorithm>
#include <array>
#include <numbers>
#include <numeric>
#include <tuple>

#include "engine/compiler/linear_layers.h"
#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"
#include "engine/graph/scalar_ops.h"

namespace scoria::inline compiler {
namespace {

using Kind = LinearProduct::Kind;
using Scaling = Float8Options::Scaling;

// Keeps the scale of a tensor of zeros finite. It is torchao's.
constexpr double kLeastSize = 1e-12;

// How one operand of a product is rounded.
struct Treatment {
  DType dtype;
  bool by_lines;
  bool is_weight;
  bool is_exact = false;  // Its scale need not be a power of two.
};

Treatment treatment_of(const LinearProduct& product, int operand, Scaling scaling) {
  const bool is_gradient = operand == product.flowing && product.kind != Kind::output;
  const bool is_weight = operand != product.flowing && product.kind != Kind::weight_gradient;
  if (scaling == Scaling::tensorwise) return {is_gradient ? DType::e5m2 : DType::e4m3, false, is_weight, true};
  const bool is_whole = scaling == Scaling::rowwise_with_gw_hp && is_weight && product.kind == Kind::input_gradient;
  return {DType::e4m3, !is_whole, is_weight};
}

struct Quantized {
  NodeId values;
  NodeId unit;  // What a value of 1 stands for: a scalar, or one for each line.
};

class Quantizer {
 public:
  // With `widened`, the matmuls get operands of that type.
  Quantizer(const Function& function, const Float8Options& options, std::optional<DType> widened)
      : function_(function), options_(options), widened_(widened), out_(function) {}

  Function run() {
    std::map<NodeId, LinearProduct> products = find_linear_products(function_);
    std::erase_if(products, [&](const auto& entry) { return !is_chosen(entry.second); });
    find_gradients(products);
    for (NodeId id = 0; id < count_nodes(function_); ++id) {
      const auto found = products.find(id);
      out_[id] = found != products.end()    ? multiply(id, found->second)
                 : is_of_chosen_experts(id) ? multiply_by_experts(id)
                                            : out_.keep(id);
    }
    return simplify(out_.finish());
  }

 private:
  bool is_chosen(const LinearProduct& product) const {
    const bool stays_wide = options_.scaling == Scaling::rowwise_with_gw_hp && product.kind == Kind::weight_gradient;
    return options_.weights.contains(product.weight) && !stays_wide;
  }

  bool is_of_chosen_experts(NodeId id) const {
    const Node& node = function_.nodes[id];
    if (!node.is<ops::ExpertMatmul>()) return false;
    if (node.sums_expert_rows()) return options_.weights.contains(node.origin.weight);
    const Node* weight = &function_.nodes[node.inputs[1]];
    while (weight->is<ops::Permute>() || weight->is<ops::Cast>()) weight = &function_.nodes[weight->inputs[0]];
    return weight->is<ops::State>() && options_.weights.contains(weight->state());
  }

  // Experts are always scaled by lines. For a weight's gradient a line is a channel of all rows, whatever their
  // experts, so that no layout changes the scales.
  NodeId multiply_by_experts(NodeId id) {
    Node node = out_.translated(id);
    const Node& old = function_.nodes[id];
    out_.set_origin(node.origin);
    Dims rows(function_.nodes[old.inputs[2]].rank());
    std::iota(rows.begin(), rows.end(), 0);
    std::array<NodeId, 2> units{};
    for (const int i : {0, 1}) {
      const bool is_weight = i == 1 && !old.sums_expert_rows();
      const Dims summed = old.sums_expert_rows() ? rows : Dims{is_weight ? 1 : std::ssize(rows)};
      // A token's row is rounded once for all of its experts.
      const Node& x = function_.nodes[old.inputs[i]];
      const bool is_spread = !is_weight && x.is<ops::Broadcast>() && function_.nodes[x.inputs[0]].rank() > 0 &&
                             function_.nodes[x.inputs[0]].shape.back() == x.shape.back();
      const auto [values, unit] =
          quantize_below_views(is_spread ? x.inputs[0] : old.inputs[i], summed, {DType::e4m3, true, is_weight});
      node.inputs[i] = is_spread ? out_.make(x.op, out_.node(values).dtype, x.shape, {values}) : values;
      units.at(i) = unit;
    }
    const int64_t n = node.shape.back();
    if (old.sums_expert_rows())
      return times(times(out_.add(node), out_.reshape(units[0], {1, node.shape[1], 1})),
                   out_.reshape(units[1], {1, 1, n}));
    const NodeId table = out_.reshape(units[1], {out_.node(units[1]).shape[0], n}), product = out_.add(node);
    return times(times(product, units[0]), out_.make(ops::Take{}, DType::f32, node.shape, {table, node.inputs[2]}));
  }

  void find_gradients(const std::map<NodeId, LinearProduct>& products) {
    for (const auto& [id, product] : products) {
      if (treatment_of(product, product.flowing, options_.scaling).dtype != DType::e5m2) continue;
      NodeId gradient = function_.nodes[id].inputs[product.flowing];
      while (function_.nodes[gradient].is<ops::Permute>() || function_.nodes[gradient].is<ops::Reshape>())
        gradient = function_.nodes[gradient].inputs[0];
      waiting_gradients_[function_.nodes[id].origin.block].insert(gradient);
    }
    for (const Node& node : function_.nodes) {
      const bool can_move = is_elementwise(node.op) || is_view(node.op) || node.is<ops::Constant>();
      NodeId last = can_move ? kNoNode : static_cast<NodeId>(last_needed_.size());
      for (const NodeId input : node.inputs) last = std::max(last, last_needed_[input]);
      last_needed_.push_back(last);
    }
  }

  NodeId multiply(NodeId id, const LinearProduct& product) {
    Node node = function_.nodes[id];
    const int64_t inner = node.as<ops::Matmul>().inner_axes, rows = function_.nodes[node.inputs[0]].rank() - inner;
    std::array<NodeId, 2> units{};
    for (const int i : {0, 1}) {
      const Treatment treatment = treatment_of(product, i, options_.scaling);
      Dims summed(inner);
      std::iota(summed.begin(), summed.end(), i == 0 ? rows : 0);
      Origin origin = node.origin;
      // The input's gradient reads this one too, and must not depend on work that may be put off.
      if (treatment.dtype == DType::e5m2) origin.phase = Phase::backward;
      out_.set_origin(origin);
      if (treatment.dtype == DType::e5m2) quantize_gradients_before(id, treatment);
      const Quantized operand = quantize_below_views(node.inputs[i], summed, treatment);
      node.inputs[i] = operand.values;
      Dims of_result = node.shape;
      std::fill_n(of_result.begin() + (i == 0 ? rows : 0), i == 0 ? node.rank() - rows : rows, 1);
      units.at(i) = out_.reshape(operand.unit, treatment.by_lines ? of_result : Dims{});
    }
    out_.set_origin(node.origin);
    const NodeId sums = out_.add(node);
    if (options_.scaling == Scaling::tensorwise) return times(sums, times(units[0], units[1]));
    return times(times(sums, units[0]), units[1]);
  }

  // Gradients that are made from the same tensors, as a gated layer's two are, would each read those twice: for the
  // maximum, and for the cast. So all of the block's that can be made by now go through each step together. One kernel
  // then makes them and takes their maxima, and one more casts them. `simplify` merges what this repeats.
  void quantize_gradients_before(NodeId product, const Treatment& treatment) {
    std::set<NodeId>& waiting = waiting_gradients_[function_.nodes[product].origin.block];
    std::vector<NodeId> ready;
    std::ranges::copy_if(waiting, std::back_inserter(ready), [&](NodeId id) { return last_needed_[id] < product; });
    for (const NodeId gradient : ready) {
      waiting.erase(gradient);
      keep_early(gradient);
    }
    for (const bool takes_all_axes : {false, true}) {
      for (const NodeId gradient : ready) {
        Dims axes(takes_all_axes ? function_.nodes[gradient].rank() : 1);
        std::iota(axes.begin(), axes.end(), function_.nodes[gradient].rank() - std::ssize(axes));
        largest_over(apply(ScalarOp::abs, {out_.as(out_[gradient], DType::f32)}), axes);
      }
    }
    for (const NodeId gradient : ready) quantize_below_views(gradient, {}, treatment);
  }

  void keep_early(NodeId id) {
    if (out_[id] != kNoNode) return;
    for (const NodeId input : function_.nodes[id].inputs) keep_early(input);
    out_.keep(id);
  }

  // All products then read one copy, each through its own strides. `summed` are the axes of the old node's lines.
  Quantized quantize_below_views(NodeId old, Dims summed, const Treatment& treatment) {
    const Node& node = function_.nodes[old];
    if (treatment.is_weight && node.is<ops::Cast>()) return quantize_below_views(node.inputs[0], summed, treatment);
    const bool keeps_elements = node.is<ops::Reshape>() || (treatment.is_weight && is_view(node.op));
    if (!node.is<ops::Permute>() && (treatment.by_lines || !keeps_elements)) {
      if (!treatment.by_lines) {
        summed.resize(node.rank());
        std::iota(summed.begin(), summed.end(), 0);
      }
      std::ranges::sort(summed);
      const auto [entry, is_new] = known_.try_emplace({old, summed, treatment.dtype, treatment.by_lines});
      if (is_new) entry->second = quantize(out_[old], summed, treatment);
      return entry->second;
    }
    if (treatment.by_lines) {
      for (int64_t& axis : summed) axis = node.as<ops::Permute>().order[axis];
    }
    auto [values, unit] = quantize_below_views(node.inputs[0], summed, treatment);
    values = out_.make(node.op, out_.node(values).dtype, node.shape, {values});
    return {values, treatment.by_lines ? out_.permuted(unit, node.as<ops::Permute>().order) : unit};
  }

  Quantized quantize(NodeId x, const Dims& summed, const Treatment& treatment) {
    x = out_.as(x, DType::f32);
    NodeId size = largest_over(apply(ScalarOp::abs, {x}), summed);
    if (!treatment.by_lines) size = out_.reshape(size, {});
    size = apply(ScalarOp::maximum, {size, number(kLeastSize)});
    const double limit = treatment.dtype == DType::e4m3 ? 448 : 57344;
    const auto [scale, unit] = treatment.is_exact ? exact_scale(limit, size) : power_of_two_scale(limit, size);
    const NodeId values = out_.as(times(x, scale), treatment.dtype);
    return {out_.as(values, widened_.value_or(treatment.dtype)), unit};
  }

  // The last axis goes first and alone, which can be done a block of rows at a time.
  NodeId largest_over(NodeId x, const Dims& axes) {
    for (auto end = std::ssize(axes); end > 0;) {
      auto begin = end - 1;
      while (axes[begin] + 1 < out_.node(x).rank() && begin > 0 && axes[begin - 1] + 1 == axes[begin]) --begin;
      const int64_t first = axes[begin], last = axes[end - 1] + 1;
      Dims shape = out_.node(x).shape;
      std::fill(shape.begin() + first, shape.begin() + last, 1);
      if (shape != out_.node(x).shape) x = out_.make(ops::Reduce{ReduceOp::max, first, last}, DType::f32, shape, {x});
      end = begin;
    }
    return x;
  }

  // These two give a scale and its inverse. Neither divides by the scale, which a GPU would repeat in every thread.
  std::pair<NodeId, NodeId> exact_scale(double limit, NodeId size) {
    return {apply(ScalarOp::divide, {number(limit), size}), times(size, number(1 / limit))};
  }

  // The largest that takes `size` no further than `limit`. The logarithm is inexact, so it only proposes the nearest
  // one, and an exact product decides.
  std::pair<NodeId, NodeId> power_of_two_scale(double limit, NodeId size) {
    const NodeId half = number(0.5), two = number(2), bound = number(limit);
    const NodeId log = apply(ScalarOp::log, {apply(ScalarOp::divide, {bound, size})});
    const NodeId exponent =
        apply(ScalarOp::floor, {apply(ScalarOp::add, {times(log, number(std::numbers::log2e)), half})});
    const NodeId nearest = apply(ScalarOp::pow, {two, exponent});
    const NodeId inverse = apply(ScalarOp::divide, {number(1), nearest});
    const NodeId is_too_large = apply(ScalarOp::less, {bound, times(nearest, size)});
    return {apply(ScalarOp::where, {is_too_large, times(nearest, half), nearest}),
            apply(ScalarOp::where, {is_too_large, times(inverse, two), inverse})};
  }

  NodeId number(double value) { return out_.constant(DType::f32, value); }
  NodeId times(NodeId a, NodeId b) { return apply(ScalarOp::multiply, {a, b}); }
  // One of the inputs has the result's shape.
  NodeId apply(ScalarOp op, const std::vector<NodeId>& inputs) {
    const auto extent = [&](NodeId id) { return std::pair(out_.node(id).elements(), out_.node(id).rank()); };
    const DType dtype = scalar_op(op).typing == Typing::comparison ? DType::boolean : DType::f32;
    return out_.make(ops::Scalar{op}, dtype, out_.node(std::ranges::max(inputs, {}, extent)).shape, inputs);
  }

  const Function& function_;
  const Float8Options& options_;
  std::optional<DType> widened_;
  Rewriter out_;
  std::map<std::tuple<NodeId, Dims, DType, bool>, Quantized> known_;
  std::map<int32_t, std::set<NodeId>> waiting_gradients_;  // By block: those that get one scale, and have none yet.
  std::vector<NodeId> last_needed_;  // For each node, the last that it depends on and that is not element-wise.
};

}  // namespace

Function use_float8(const Function& function, const Float8Options& options, DType precision, const Target& target) {
  if (options.weights.empty()) return function;
  // Both types hold every 8-bit value, and a GPU's matrix unit takes bf16 in a run of any precision.
  const DType wide = target.gpu ? DType::bf16 : precision;
  return Quantizer(function, options, options.is_native_on(target) ? std::nullopt : std::optional(wide)).run();
}

}  // namespace scoria::inline compiler
