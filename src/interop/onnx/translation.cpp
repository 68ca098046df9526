// Each primitive becomes plain operators of ONNX's default domain. The text depends on ranks and never on extents,
// which go into constants, so that free_axes.cpp can compare the texts of several sizes.
#include "interop/onnx/translation.h"

#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "engine/compiler/passes.h"
#include "engine/graph/loop_body.h"
#include "interop/onnx/scalar_ops.h"

namespace scoria::onnx {
namespace {

Dims joined(std::initializer_list<std::span<const int64_t>> pieces) {
  Dims all;
  for (const auto piece : pieces) all.insert(all.end(), piece.begin(), piece.end());
  return all;
}

// The shape that broadcasts a list along one axis.
Dims along(int64_t axis, int rank, int64_t extent) {
  Dims shape(rank, 1);
  shape[axis] = extent;
  return shape;
}

std::string declared(DType dtype, const Value& name) { return fmt::format("{}[] {}", spelling_of(dtype), name); }

// A function, or a loop's body.
class Translator {
 public:
  using Sources = std::function<Value(const Node&)>;

  Translator(const Program& program, const Function& function, GraphText& graph, const Sources& source)
      : program_(program), function_(function), g_(graph) {
    for (const Node& node : function.nodes) {
      node_ = &node;
      values_.push_back(is_stored_source(node.op) ? source(node)
                                                  : std::visit([&](const auto& op) { return of(op); }, node.op));
    }
  }

  const Value& value_of(NodeId id) const { return values_[id]; }

 private:
  const Node& in(size_t i) const { return function_.nodes[node_->inputs[i]]; }
  const Value& x(size_t i) const { return values_[node_->inputs[i]]; }
  std::vector<Value> operands() const {
    std::vector<Value> all;
    all.reserve(node_->inputs.size());
    for (const NodeId id : node_->inputs) all.push_back(values_[id]);
    return all;
  }

  [[noreturn]] void refuse_node() const {
    const std::string place = program_.place_of(node_->origin);
    refuse("{}{}this {} cannot be exported to ONNX", place, place.empty() ? "" : ": ", name_of(*node_));
  }

  // The others arise only in gradients and between ranks.
  Value of(const auto& /*op*/) const { refuse_node(); }

  Value of(const ops::Constant& op) { return g_.number(op.value, node_->dtype); }
  Value of(const ops::Iota& /*op*/) { return g_.cast(g_.range(node_->shape[0]), held_as(node_->dtype)); }
  Value of(const ops::Mark& /*op*/) const { return x(0); }
  Value of(const ops::Reshape& /*op*/) { return g_.reshape(x(0), node_->shape); }
  Value of(const ops::Permute& op) { return g_.transpose(x(0), op.order); }
  Value of(const ops::Broadcast& /*op*/) { return g_.expand(x(0), node_->shape); }
  Value of(const ops::Slice& op) { return g_.slice(x(0), op.axis, op.start, op.start + node_->shape[op.axis]); }
  Value of(const ops::Concat& op) { return g_.concat(operands(), op.axis); }

  Value of(const ops::Scalar& op) {
    return translate_scalar_op(g_, op.op, in(node_->inputs.size() - 1).dtype, operands());
  }

  Value of(const ops::Cast& /*op*/) {
    if (is_float8(node_->dtype)) refuse_node();
    return translate_cast(g_, x(0), in(0).dtype, node_->dtype);
  }

  Value of(const ops::Reduce& op) {
    Dims axes(op.last - op.first);
    std::iota(axes.begin(), axes.end(), op.first);
    return axes.empty() ? x(0) : g_.op(op.op == ReduceOp::sum ? "ReduceSum" : "ReduceMax", {x(0), g_.list(axes)});
  }

  // An id out of range reads zeros here, where ONNX counts from the end or fails.
  struct Ids {
    Value bounded, in_range;
  };
  Ids bounded(const Value& ids, int64_t count) {
    const Value wide = g_.cast(ids, kInt64), clipped = g_.op("Clip", {wide, g_.int64(0), g_.int64(count - 1)});
    return {clipped, g_.op("Equal", {clipped, wide})};
  }

  Value of(const ops::Take& /*op*/) {
    const Ids ids = bounded(x(1), in(0).shape[0]);
    const Value mask = g_.reshape(ids.in_range, joined({in(1).shape, Dims(in(0).rank() - 1, 1)}));
    return g_.op("Where", {mask, g_.op("Gather", {x(0), ids.bounded}), g_.number(0, node_->dtype)});
  }

  Value of(const ops::Gather& op) {
    const Ids ids = bounded(x(1), in(0).shape[op.axis]);
    const Value picked = g_.op(fmt::format("GatherElements<axis = {}>", op.axis), {x(0), ids.bounded});
    return g_.op("Where", {ids.in_range, picked, g_.number(0, node_->dtype)});
  }

  // Into a tensor of the node's shape. Ids out of range write to a spare slice.
  Value scattered(const Value& base, int64_t axis, const Value& slices, const Dims& shape, const char* reduction) {
    const int64_t count = node_->shape[axis];
    const Ids ids = bounded(x(0), count);
    const Value places = g_.op("Where", {ids.in_range, ids.bounded, g_.int64(count)});
    const Value whole = g_.op(fmt::format(R"(ScatterElements<axis = {}, reduction = "{}">)", axis, reduction),
                              {g_.concat({base, g_.slice(base, axis, 0, 1)}, axis),
                               g_.expand(g_.reshape(places, along(axis, node_->rank(), shape[axis])), shape), slices});
    return g_.slice(whole, axis, 0, count);
  }

  Value of(const ops::ScatterAdd& op) {
    Dims rows = node_->shape;
    rows[0] = in(0).elements();
    const bool sums = op.op == ReduceOp::sum;
    return scattered(g_.expand(g_.number(sums ? 0 : -INFINITY), node_->shape), 0, g_.reshape(x(1), rows), rows,
                     sums ? "add" : "max");
  }

  Value of(const ops::IndexCopy& op) { return scattered(x(2), op.axis, x(1), in(1).shape, "none"); }

  // Among equal keys TopK takes the first, so it is stable.
  Value of(const ops::Argsort& op) {
    const std::string type = fmt::format("TopK<largest = {:d}>", op.descends);
    return g_.cast(g_.op(type, {x(0), g_.list({node_->shape.back()})}, 2)[1], kInt32);
  }

  Value of(const ops::Matmul& op) {
    const std::span<const int64_t> a = in(0).shape, b = in(1).shape, batch = a.first(op.batch_axes);
    if (op.inner_axes == 1 && std::ssize(b) == op.batch_axes + 2 && (batch.empty() || a.size() == b.size()))
      return g_.op("MatMul", operands());
    const int64_t inner = product(a.last(op.inner_axes));
    const auto as_matrices = [&](size_t i, int64_t rows, int64_t columns) {
      return g_.reshape(x(i), joined({batch, Dims{rows, columns}}));
    };
    const Value result = g_.op("MatMul", {as_matrices(0, product(a.subspan(batch.size())) / inner, inner),
                                          as_matrices(1, inner, product(b.subspan(batch.size())) / inner)});
    return g_.reshape(result, node_->shape);
  }

  // Each expert takes its own rows, and the results go back to where those were.
  Value of(const ops::ExpertMatmul& op) {
    if (op.sums_rows) refuse_node();
    const Dims& matrices = in(1).shape;
    const int64_t rows = in(2).elements();
    const Value ids = bounded(g_.reshape(x(2), {rows}), matrices[0]).bounded,
                flat = g_.reshape(x(0), {rows, matrices[1]});
    std::vector<Value> places, products;
    for (int64_t expert = 0; expert < matrices[0]; ++expert) {
      places.push_back(g_.op("Squeeze", {g_.op("NonZero", {g_.op("Equal", {ids, g_.int64(expert)})}), g_.list({0})}));
      products.push_back(
          g_.op("MatMul", {g_.op("Gather", {flat, places.back()}), g_.op("Gather", {x(1), g_.int64(expert)})}));
    }
    const Value inverse = g_.op("ScatterElements", {ids, g_.concat(places, 0), g_.range(rows)});
    return g_.reshape(g_.op("Gather", {g_.concat(products, 0), inverse}), node_->shape);
  }

  // ONNX has the channels first.
  Value of(const ops::Convolution& op) {
    if (op.role != ConvolutionRole::output) refuse_node();
    const std::string type =
        fmt::format("Conv<group = {0}, strides = [{1}, {2}], pads = [{3}, {4}, {3}, {4}]>", op.groups, op.stride_down,
                    op.stride_across, op.padding_down, op.padding_across);
    return g_.transpose(g_.op(type, {g_.transpose(x(0), {0, 3, 1, 2}), x(1)}), {0, 2, 3, 1});
  }

  Value is_visible(const ops::Attention& op, int64_t queries, int64_t keys) {
    const Value key = g_.range(keys),
                own = g_.reshape(g_.op("Add", {g_.range(queries), g_.int64(keys - queries)}), {queries, 1});
    Value visible = g_.op("LessOrEqual", {key, own});
    const auto from = [&](const Value& first) {
      visible = g_.op("And", {visible, g_.op("LessOrEqual", {first, key})});
    };
    if (op.window >= 0) from(g_.op("Sub", {own, g_.int64(op.window)}));
    if (node_->inputs.size() > 3) from(g_.reshape(g_.cast(x(3), kInt64), {in(0).shape[0], 1, 1, queries, 1}));
    return visible;
  }

  // Over [batch, key heads, query heads of each, positions, channels], so that shared keys broadcast.
  Value of(const ops::Attention& op) {
    const int64_t groups = in(1).shape[2];
    const auto by_head = [&](size_t i, const Dims& order) {
      const Dims& shape = in(i).shape;
      return g_.transpose(g_.reshape(x(i), {shape[0], shape[1], groups, shape[2] / groups, shape[3]}), order);
    };
    Value scores = g_.op("MatMul", {by_head(0, {0, 2, 3, 1, 4}), by_head(1, {0, 2, 3, 4, 1})});
    scores = g_.op("Mul", {scores, g_.number(op.scale)});
    if (op.causal) scores = g_.op("Where", {is_visible(op, in(0).shape[1], in(1).shape[1]), scores, g_.number(-3e38)});
    scores_[static_cast<NodeId>(values_.size())] = scores;
    const Value mixed = g_.op("MatMul", {g_.op("Softmax", {scores}), by_head(2, {0, 2, 3, 1, 4})});
    return g_.reshape(g_.transpose(mixed, {0, 3, 1, 2, 4}), node_->shape);
  }

  Value of(const ops::Result& /*op*/) {
    return g_.reshape(g_.op("ReduceLogSumExp", {scores_.at(node_->inputs[0]), g_.list({4})}), node_->shape);
  }

  struct Typed {
    DType dtype;
    Value value;
  };
  // `turn` gives the next carries and then what is to be stacked. So does the loop, in the order of the indices.
  using Turn = std::function<std::vector<Typed>(const Value& index, const std::vector<Value>& carries)>;
  std::vector<Value> loop(int64_t count, bool is_reversed, const std::vector<Typed>& first, const Turn& turn) {
    const Value number = g_.fresh_name(), goes_on = g_.fresh_name();
    std::vector<Value> carries, inputs{g_.int64(count), g_.cast(g_.int64(1), kBool)};
    std::string takes = fmt::format("int64 {}, bool {}", number, goes_on);
    for (const auto& [dtype, value] : first) {
      takes += ", " + declared(dtype, carries.emplace_back(g_.fresh_name()));
      inputs.push_back(value);
    }
    std::string outer = std::exchange(g_.nodes, {});
    const auto in_order = [&](const Value& i) { return is_reversed ? g_.op("Sub", {g_.int64(count - 1), i}) : i; };
    const std::vector<Typed> results = turn(in_order(number), carries);
    std::string gives = "bool " + g_.op("Identity", {goes_on});
    for (const auto& [dtype, value] : results) gives += ", " + declared(dtype, g_.op("Identity", {value}));
    const std::string body = std::exchange(g_.nodes, std::move(outer));
    std::vector<Value> outputs = g_.op(
        fmt::format("Loop<body = turn_{} ({}) => ({}) {{\n{}}}>", number, takes, gives, body), inputs, results.size());
    for (size_t i = first.size(); is_reversed && i < outputs.size(); ++i)
      outputs[i] = g_.op("Gather", {outputs[i], in_order(g_.range(count))});
    return outputs;
  }

  // The nodes of one loop differ only in their output, so the first of them runs it for all.
  Value of(const ops::Loop& op) {
    const auto is_of_it = [&, self = node_](const Node& other) {
      return other.is<ops::Loop>() && other.inputs == self->inputs && other.as<ops::Loop>().body == op.body;
    };
    std::set<int> wanted;
    for (int i = 0; i < op.carries; ++i) wanted.insert(i);
    for (const Node& other : function_.nodes) {
      if (is_of_it(other)) wanted.insert(other.as<ops::Loop>().output);
    }
    std::vector<Value>& results = loops_[&*std::ranges::find_if(function_.nodes, is_of_it)];
    if (results.empty()) results = run_loop(op, wanted);
    return results[std::distance(wanted.begin(), wanted.find(op.output))];
  }

  std::vector<Value> run_loop(const ops::Loop& op, const std::set<int>& wanted) {
    const Function body = fitted_body(function_, *node_);
    std::vector<Typed> first(op.carries);
    for (int i = 0; i < op.carries; ++i) first[i] = {in(i).dtype, x(i)};
    return loop(op.count, op.is_reversed, first, [&](const Value& index, const std::vector<Value>& carries) {
      const Translator turn(program_, body, g_, [&](const Node& input) {
        const int i = input.as<ops::Input>().index - 1;
        if (i < op.carries) return i < 0 ? g_.cast(index, kInt32) : carries[i];
        return i < op.carries + op.sequences ? g_.op("Gather", {x(i), index}) : x(i);
      });
      std::vector<Typed> results;
      results.reserve(wanted.size());
      for (const int output : wanted)
        results.push_back({body.nodes[output_of(body, output)].dtype, turn.value_of(output_of(body, output))});
      return results;
    });
  }

  Value of(const ops::Scan& op) {
    if (op.kind == ScanKind::sum)
      return g_.op(fmt::format("CumSum<reverse = {:d}>", op.is_reversed), {x(0), g_.int64(op.axis)});
    if (op.is_reversed) refuse_node();
    const auto at = [&](size_t i, const Value& t) {
      return g_.op(fmt::format("Gather<axis = {}>", op.axis), {x(i), t});
    };
    const Typed first{node_->dtype, at(0, g_.int64(0))};
    const auto turn = [&](const Value& t, const std::vector<Value>& h) {
      const Value own = at(0, t);
      const Value next =
          op.kind == ScanKind::max ? g_.op("Max", {h[0], own}) : g_.op("Add", {g_.op("Mul", {at(1, t), h[0]}), own});
      const Typed result{first.dtype, g_.op("Where", {g_.op("Equal", {t, g_.int64(0)}), own, next})};
      return std::vector{result, result};
    };
    Dims order(node_->rank());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin(), order.begin() + 1, order.begin() + op.axis + 1);
    return g_.transpose(loop(node_->shape[op.axis], false, {first}, turn)[1], order);
  }

  const Program& program_;
  const Function& function_;
  GraphText& g_;
  const Node* node_ = nullptr;
  std::vector<Value> values_;
  std::map<NodeId, Value> scores_;                   // Of each attention.
  std::map<const Node*, std::vector<Value>> loops_;  // By its first node.
};

Value name_of_weight(int index, std::string name) {
  std::ranges::replace_if(name, [](unsigned char letter) { return letter >= 128 || std::isalnum(letter) == 0; }, '_');
  return fmt::format("w{}_{}", index, name);
}

}  // namespace

Translation translate(const Program& program, const std::vector<std::string>& outputs) {
  Function whole = *program.find("evaluate");
  whole.assignments.clear();
  std::erase_if(whole.outputs, [&](const auto& output) { return std::ranges::count(outputs, output.first) == 0; });
  const Function function = prune(whole);
  Translation result;
  GraphText& g = result.graph;
  const Translator translator(program, function, g, [&](const Node& node) {
    if (node.is<ops::State>()) {
      const StateInfo& state = program.state[node.state()];
      if (state.kind == StateKind::temporary) return g.expand(g.number(0, node.dtype), node.shape);
      const Value name = result.weights.emplace(name_of_weight(node.state(), state.name), state).first->first;
      return size_of(node.dtype) < 4 ? g.cast(name, held_as(node.dtype)) : name;
    }
    const std::string& name = function.inputs[node.as<ops::Input>().index].name;
    if (node.rank() == 0) return g.number(0, node.dtype);
    result.inputs.push_back({name, is_float(node.dtype) ? DType::f32 : DType::i64, node.shape});
    if (held_as(node.dtype) != kInt32) return name;
    return g.cast(g.op("Clip", {name, g.int64(INT32_MIN), g.int64(INT32_MAX)}), kInt32);
  });
  for (const std::string& name : outputs) {
    const NodeId id = function.outputs.at(name);
    const DType dtype = is_float(function.nodes[id].dtype) ? DType::f32 : DType::i64;
    result.outputs.push_back({name, dtype, function.nodes[id].shape});
    g.nodes += fmt::format("{} = Cast<to = {}>({})\n", name, held_as(dtype), translator.value_of(id));
  }
  return result;
}

}  // namespace scoria::onnx
