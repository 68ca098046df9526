#include "train/non_finite.h"

#include <fmt/ranges.h>

#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"
#include "engine/graph/scalar_ops.h"

namespace scoria::inline train {
namespace {

// It has every value of its input, and no other.
bool passes_on(const Node& node) { return node.is<ops::Mark>() || (is_view(node.op) && !node.is<ops::Slice>()); }

// Rows first, so that the batch and the logits can still run in blocks. A NaN passes through a maximum.
NodeId largest(Rewriter& out, NodeId x) {
  Dims shape = out.node(x).shape;
  for (const int64_t first : {std::max<int64_t>(std::ssize(shape) - 1, 0), int64_t{0}}) {
    if (product(shape, first, std::ssize(shape)) == 1) continue;
    std::fill(shape.begin() + first, shape.end(), 1);
    x = out.derive(ops::Reduce{ReduceOp::max, first, std::ssize(shape)}, {x}, shape);
  }
  return out.reshape(x, {1});
}

}  // namespace

bool holds_nan(const TensorSource& tensor) {
  constexpr int64_t kPiece = 1 << 18;
  const TensorSource wide = converted(tensor, DType::f32);
  const int64_t elements = product(wide.shape);
  std::vector<float> values;
  for (int64_t done = 0; done < elements; done += kPiece) {
    values.resize(std::min(kPiece, elements - done));
    wide.read(values.data(), std::ssize(values) * size_of(DType::f32), done * size_of(DType::f32));
    if (std::ranges::count_if(values, [](float value) { return std::isnan(value); }) > 0) return true;
  }
  return false;
}

CheckedFunction::CheckedFunction(const Program& program, const std::string& name)
    : program_(program), plain_(program.is_scheduled ? *program.find(name) : prune(*program.find(name))) {
  Rewriter out(plain_);
  std::vector<NodeId> ranges{out.reshape(out.constant(DType::f32, 0), {1})};
  for (NodeId id = 0; id < count_nodes(plain_); ++id) {
    const Node& node = plain_.nodes[id];
    out.keep(id);
    const bool is_sent = node.is<ops::Collective>() && node.as<ops::Collective>().kind == CollectiveKind::send;
    if (!is_float(node.dtype) || passes_on(node) || node.is<ops::Constant>() || is_sent) continue;
    places_[id] = ranges.size();
    const NodeId wide = out.cast(out[id], DType::f32);
    ranges.push_back(largest(out, out.derive(ops::Scalar{ScalarOp::negate}, {wide}, node.shape)));
    ranges.push_back(largest(out, wide));
  }
  const NodeId all = out.joined(ranges, 0);
  checked_ = out.finish();
  checked_.name = "checked " + name;
  checked_.outputs[kOutput] = all;
}

CheckedFunction::Range CheckedFunction::range_of(NodeId id, std::span<const float> ranges) const {
  while (passes_on(plain_.nodes[id])) id = plain_.nodes[id].inputs[0];
  if (const auto* constant = std::get_if<ops::Constant>(&plain_.nodes[id].op))
    return {static_cast<float>(constant->value), static_cast<float>(constant->value)};
  const auto place = places_.find(id);
  return place == places_.end() ? Range() : Range{0 - ranges[place->second], ranges[place->second + 1]};
}

std::string CheckedFunction::describe(NodeId id, const char* made, std::span<const float> ranges) const {
  const Node& node = plain_.nodes[id];
  if (node.is<ops::State>()) return fmt::format("'{}' already held {}", program_.state[node.state()].name, made);
  std::vector<std::string> inputs;
  for (const NodeId input : node.inputs) {
    const auto [least, most] = range_of(input, ranges);
    if (is_float(plain_.nodes[input].dtype))
      inputs.push_back(least == most ? fmt::format("{:.4g}", most) : fmt::format("[{:.4g}, {:.4g}]", least, most));
  }
  return fmt::format("{}: {}{} {} made {}{}{}", program_.place_of(node.origin),
                     node.origin.phase == Phase::forward ? "" : "in the backward pass, ", name_of(node),
                     to_string(node.shape), made, inputs.empty() ? "" : ", from ", fmt::join(inputs, " and "));
}

// It goes back from what was spoilt, since a mask's infinities, or a NaN that `where` leaves out, do no harm.
std::string CheckedFunction::explain(std::span<const float> ranges) const {
  const auto is_bad = [&](NodeId id) { return !range_of(id, ranges).is_finite(); };
  std::vector<NodeId> suspects;
  if (plain_.outputs.contains("loss")) suspects.push_back(plain_.outputs.at("loss"));
  for (const auto& [index, id] : plain_.assignments) {
    const StateInfo& state = program_.state[index];
    // In fp16, gradients overflow now and then by design.
    const bool is_gradient =
        state.kind == StateKind::temporary && state.parameter != kNoState && program_.precision != DType::f16;
    if (state.kind == StateKind::parameter || is_gradient) suspects.push_back(id);
  }
  const auto spoilt = std::ranges::find_if(suspects, is_bad);
  if (spoilt == suspects.end()) return "";
  std::string text;
  for (NodeId id = *spoilt;;) {
    const Node& node = plain_.nodes[id];
    if (node.is<ops::Collective>() && (node.inputs.empty() || !is_bad(node.inputs[0]))) return text;
    const bool is_nan = range_of(id, ranges).has_nan();
    const auto alike =
        std::ranges::find_if(node.inputs, [&](NodeId x) { return is_nan ? range_of(x, ranges).has_nan() : is_bad(x); });
    if (alike == node.inputs.end())
      text.insert(0, describe(id, is_nan ? "a NaN" : "an infinity", ranges) + (text.empty() ? "" : "\n"));
    const auto next = alike != node.inputs.end() ? alike : std::ranges::find_if(node.inputs, is_bad);
    if (next == node.inputs.end()) return text;
    id = *next;
  }
}

}  // namespace scoria::inline train
