#include <scoria/functions.h>

#include "engine/graph/loop_body.h"
#include "engine/graph/loop_recording.h"
#include "engine/graph/rules.h"

namespace scoria {
namespace {

// Sums the gradient of an invariant over the turns, after the loop. A weight's is a product in each turn, so their
// factors are kept, and one large product sums over turns and rows alike. Nothing in the loop then sums over the batch.
class SumsOverTurns {
 public:
  using Later = std::function<Tensor()>;

  SumsOverTurns(const LoopRecording& loop, std::vector<Tensor>& outputs) : loop_(loop), outputs_(outputs) {}

  // `table` is the state whose gradient it is, if any.
  Later total(Tensor x, int table) {
    const Node node = node_of(x);
    const auto in = [&](int i) { return input_of(node, i); };
    if (is_scalar_op(node, ScalarOp::add) && dims_of(in(0)) == dims_of(in(1)))
      return [a = total(in(0), table), b = total(in(1), table)] { return a() + b(); };
    if (node.is<ops::Reshape>() || node.is<ops::Permute>() || node.is_sum())
      return [node, inner = total(in(0), kNoState)] { return add_node(node.op, node.dtype, node.shape, {inner()}); };
    if (node.is<ops::ScatterAdd>() && !node.is_scatter_max())
      return [node, table, ids = all(in(0)), rows = all(in(1))] {
        return scatter({.table = table}, ids(), rows(), node.shape);
      };
    if (!node.is<ops::Matmul>()) return [terms = all(x)] { return terms().sum(0); };
    return [axes = node.as<ops::Matmul>(), a = all(in(0)), b = all(in(1))] {
      const Tensor left = a();
      return contract(with_axis_moved(left, 0, static_cast<int>(left.dim() - 1 - axes.inner_axes)),
                      with_axis_moved(b(), 0, static_cast<int>(axes.batch_axes)), axes.batch_axes, axes.inner_axes + 1);
    };
  }

  // Its values in all turns.
  Later all(Tensor x) {
    const Node node = node_of(x);
    if (const Tensor sequence = loop_.sequence_of(x); sequence.defined()) return [sequence] { return sequence; };
    if (node.is<ops::Permute>()) {
      Axes order{0};
      for (const int64_t axis : node.as<ops::Permute>().order) order.push_back(axis + 1);
      return [order, inner = all(input_of(node, 0))] { return inner().permute(order); };
    }
    const auto output = static_cast<int>(std::ranges::find(outputs_, x.node(), &Tensor::node) - outputs_.begin());
    if (output == std::ssize(outputs_)) outputs_.push_back(x);
    return [&loop = loop_, output] { return loop.stacked(output); };
  }

 private:
  const LoopRecording& loop_;
  std::vector<Tensor>& outputs_;
};

// Records the body on `values`, which has its inputs, and adds the other nodes' values to that.
void replay(const Function& body, std::vector<Tensor>& values) {
  Origin& origin = Recorder::current().origin();
  for (const Node& node : std::span(body.nodes).subspan(values.size())) {
    std::vector<Tensor> inputs;
    inputs.reserve(node.inputs.size());
    for (const NodeId input : node.inputs) inputs.push_back(values[input]);
    origin.file = node.origin.file;
    origin.line = node.origin.line;
    values.push_back(add_node(node.op, node.dtype, node.shape, inputs));
  }
}

struct LoopRules final : RulesOf<ops::Loop> {
  using RulesOf::RulesOf;

  bool is_sequence(int64_t input) const { return input >= op.carries && input - op.carries < op.sequences; }
  Dims over_turns(Dims shape, bool is_stacked = true) const {
    if (is_stacked) shape.insert(shape.begin(), op.count);
    return shape;
  }

  bool fits() const override {
    const Function body = body_of(op);
    const int64_t inputs = std::ssize(node.inputs), outputs = std::ssize(body.outputs);
    if (op.count < 1 || op.count > INT32_MAX || op.carries < 0 || op.sequences < 0 ||
        op.sequences > inputs - op.carries || op.carries > outputs / 2 || !is_below(op.output, outputs) ||
        std::ssize(body.nodes) <= inputs || std::ssize(body.inputs) != inputs + 1 || !body.assignments.empty())
      return false;
    for (int i = 0; i < outputs; ++i) {
      if (!body.outputs.contains(std::to_string(i))) return false;
    }
    for (int id = 0; id < std::ssize(body.nodes); ++id) {
      const Node& x = body.nodes[id];
      if (id > inputs ? is_stored_source(x.op) : !x.is<ops::Input>() || x.as<ops::Input>().index != id) return false;
      if (id > 0 && id <= inputs && !has(in(id - 1), x.dtype, over_turns(x.shape, is_sequence(id - 1)))) return false;
    }
    for (int carry = 0; carry < op.carries; ++carry) {
      if (!has(body.nodes[output_of(body, carry)], in(carry).dtype, in(carry).shape) ||
          output_of(body, op.carries + carry) != 1 + carry)
        return false;
    }
    const Node& result = body.nodes[output_of(body, op.output)];
    return has(body.nodes[0], DType::i32, {}) &&
           has(node, result.dtype, over_turns(result.shape, op.output >= op.carries));
  }

  Label label(size_t input, int axis) const override {
    const int within = axis - (is_sequence(static_cast<int64_t>(input)) ? 1 : 0);
    if (within < 0) return std::nullopt;
    const Function body = body_of(op);
    const AxisGroups groups(body, op.carries);
    const int group = groups.group_of(static_cast<NodeId>(1 + input), within);
    const NodeId result = output_of(body, op.output);
    for (int own = 0; groups.can_cut(group) && own < body.nodes[result].rank(); ++own) {
      if (groups.group_of(result, own) == group) return own + (op.output >= op.carries ? 1 : 0);
    }
    return std::nullopt;
  }

  // A loop in the other direction. Each turn computes the body again from the carries that it had, and then its
  // backward pass. The gradients of the carries are what it carries.
  void differentiate(Backward& backward, Tensor /*y*/, Tensor dy) const override {
    const Function body = body_of(op);
    const int inputs = static_cast<int>(node.inputs.size());
    std::vector<Tensor> outside, kept;
    outside.reserve(inputs);
    for (int i = 0; i < inputs; ++i) outside.push_back(operand(i));
    for (ops::Loop sibling = op; std::ssize(kept) < op.carries;) {
      const Tensor first = outside[kept.size()];
      sibling.output = op.carries + static_cast<int>(kept.size());
      kept.push_back(add_node(sibling, first.dtype(), over_turns(dims_of(first)), outside));
    }
    LoopRecording loop(op.count, !op.is_reversed);
    std::vector<Tensor> values{loop.index()};
    for (int i = 0; i < inputs; ++i)
      values.push_back(i < op.carries   ? loop.slice_of(kept[i])
                       : is_sequence(i) ? loop.slice_of(outside[i])
                                        : outside[i].detach());
    replay(body, values);
    Backward::Seeds seeds;
    for (int i = 0; i < op.carries; ++i)
      seeds.emplace_back(values[output_of(body, i)], loop.carry(i == op.output ? dy : full(outside[i].shape(), 0.0)));
    if (op.output >= op.carries) seeds.emplace_back(values[output_of(body, op.output)], loop.slice_of(dy));
    const std::vector<NodeId> gradients = Backward(seeds).result();
    // An invariant was detached only to end that pass. A second derivative must get through.
    for (int i = op.carries + op.sequences; i < inputs; ++i)
      Recorder::current().function().nodes[values[1 + i].node()].op = ops::Cast{};

    std::vector<Tensor> next, outputs;
    SumsOverTurns sums(loop, outputs);
    std::vector<SumsOverTurns::Later> results(inputs);
    for (int i = 0; i < inputs; ++i) {
      const NodeId argument = values[1 + i].node(),
                   id = argument < std::ssize(gradients) ? gradients[argument] : kNoNode;
      const Tensor gradient = Recorder::current().handle(id);
      if (i < op.carries) {
        next.push_back(id != kNoNode ? gradient : full(outside[i].shape(), 0.0));
        results[i] = [&loop, i] { return loop.last(i); };
      } else if (id != kNoNode) {
        results[i] = is_sequence(i) ? sums.all(gradient) : sums.total(gradient, state_behind(outside[i]));
      }
    }
    loop.finish(next, outputs);
    for (int i = 0; i < inputs; ++i) {
      if (results[i])
        i < op.carries + op.sequences ? backward.give(node, i, results[i]) : backward.give_factor(node, i, results[i]);
    }
  }

  void evaluate(const Arrays& x, Array& out) const override {
    const Function body = fitted_body(function(), node);
    std::vector<std::vector<double>> carries;
    carries.reserve(op.carries);
    for (int i = 0; i < op.carries; ++i) carries.push_back(x[i]->values);
    for (int64_t done = 0; done < op.count; ++done) {
      const int64_t turn = op.is_reversed ? op.count - 1 - done : done;
      const std::vector<Array> values = evaluate_nodes(body, [&](const Node& input) -> std::vector<double> {
        const int i = input.as<ops::Input>().index - 1;
        if (i < 0) return {static_cast<double>(turn)};
        if (i < op.carries) return carries[i];
        const auto first = x[i]->values.begin() + (is_sequence(i) ? turn * input.elements() : 0);
        return {first, first + input.elements()};
      });
      for (int i = 0; i < op.carries; ++i) carries[i] = values[output_of(body, i)].values;
      const std::vector<double>& result = values[output_of(body, op.output)].values;
      std::ranges::copy(result, out.values.begin() + (op.output < op.carries ? 0 : turn * std::ssize(result)));
    }
  }
};

}  // namespace

SCORIA_RULES(Loop, LoopRules)

// No At lives while a body is recorded, so that its operations have their own lines.
void recording::repeat(int count, void (*call)(void* body, Tensor index), void* body, Site site) {
  if (count < 1) return;
  std::optional<At> at(site);
  LoopRecording loop(count, /*is_reversed=*/false);
  at.reset();
  call(body, loop.index());
  loop.finish({}, {});
}

Scanned recording::scan(ScanBody call, void* body, const std::vector<Tensor>& first,
                        const std::vector<Tensor>& sequences, int axis, bool reverse, Site site) {
  std::optional<At> at(site);
  if (sequences.empty()) reject("scan: it needs a sequence; arange(n) gives n turns");
  if (axis < 0) reject("scan: count the axis from the front, since the outputs may have other shapes");
  const int64_t count = sequences[0].size(axis);
  LoopRecording loop(count, reverse);
  std::vector<Tensor> carry, slices;
  for (const Tensor x : first) carry.push_back(loop.carry(x));
  for (const Tensor x : sequences) {
    if (x.size(axis) != count)
      reject("scan: the sequences have {} and {} positions on axis {}", count, x.size(axis), axis);
    slices.push_back(loop.slice_of(with_axis_moved(x, axis, 0)));
  }
  at.reset();
  Scanned result = call(body, carry, slices);
  loop.finish(result.carry, result.outputs);
  at.emplace(site);
  for (int i = 0; i < std::ssize(result.carry); ++i) result.carry[i] = loop.last(i);
  for (int i = 0; i < std::ssize(result.outputs); ++i)
    result.outputs[i] = with_axis_moved(loop.stacked(i), 0, std::min(axis, loop.stacked(i).dim() - 1));
  return result;
}

}  // namespace scoria
