#include "engine/compiler/expressions.h"

#include <array>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "engine/compiler/spare_rows.h"
#include "engine/compiler/strides.h"
#include "engine/graph/scalar_ops.h"

namespace scoria::inline compiler {
namespace {

std::string converted(const std::string& x, DType from, DType to) {
  if (from == to || (is_float(from) && is_float(to) && size_of(to) > size_of(from))) return x;
  if (to == DType::boolean) return fmt::format("mask({} != 0)", x);
  std::string wide = fmt::format("convert<{}>({}{})", element_type(to), from == DType::boolean ? "-" : "", x);
  if (is_float(from) && !is_float(to)) return fmt::format("truncate<{}>({})", element_type(to), x);
  if (is_float8(to)) return fmt::format("round_to_float8<{}>({})", stored_type(to), wide);
  if (to != DType::bf16 && to != DType::f16) return wide;
  return fmt::format("round_to_{}({})", name_of(to), wide);
}

}  // namespace

const char* stored_type(DType dtype) {
  constexpr std::array kNames{"float", "Bf16", "F16", "int", "long", "Bool", "E4m3", "E5m2"};
  return kNames.at(static_cast<size_t>(dtype));
}

const char* element_type(DType dtype) { return is_float(dtype) ? "float" : dtype == DType::i64 ? "long" : "int"; }

std::string total_type(const Node& reduction, int lanes) {
  const char* kind = reduction.is_sum() ? "Sum" : "Max";
  return fmt::format("{}<{}, {}>", kind, element_type(reduction.dtype), lanes);
}

std::string ExpressionWriter::define(const std::string& expression) {
  line("const auto t{} = {};", names_, expression);
  return fmt::format("t{}", names_++);
}

std::string ExpressionWriter::constant(int32_t bits) {
  kernel_.constants.push_back(bits);
  return constant_name(kernel_.constants.size() - 1);
}

std::string ExpressionWriter::address(int buffer, const Index& index) {
  const size_t operand =
      find_or_add(kernel_.operands, {buffer, index.constant() * size_of(storage_.buffers[buffer].dtype)});
  return fmt::format("{} + {}", operand_name(operand), (index + Index(-index.constant())).text());
}

std::string ExpressionWriter::rows_in_use(const Group& group, int64_t rows) {
  const std::optional<UsedRows> used = used_rows_of(function_, group);
  if (!used) return "";
  const std::string last =
      ExpressionWriter::address(storage_.buffer_of[used->ends], Index(function_.nodes[used->ends].elements() - 1));
  const int64_t common = std::gcd(rows, used->room), room = used->room / common;
  return fmt::format("(({})[0] * {}L + {}) / {}", last, rows / common, room - 1, room);
}

void ExpressionWriter::store(int buffer, const Index& index, const std::string& x, const std::string& condition) {
  if (lanes_ > 1 && index.lanes() != Index::Lanes::consecutive) needs_scalar_ = true;
  const Index first = index.first_lane();
  line("{}store<{}>({}, {});", condition.empty() ? "" : "if (" + condition + ") ", alignment(first),
       address(buffer, first), x);
}

std::string ExpressionWriter::load(int buffer, const Index& index) {
  if (index.lanes() != Index::Lanes::consecutive)
    return each_lane(index, fmt::format("load<1>({})[0]", address(buffer, index)));
  return fmt::format("load<{}, {}>({})", lanes_, alignment(index.first_lane()), address(buffer, index.first_lane()));
}

std::string ExpressionWriter::each_lane(const Index& index, const std::string& scalar) const {
  if (index.lanes() == Index::Lanes::same) return fmt::format("splat<{}>({})", lanes_, scalar);
  return fmt::format("each<{}>([&](Signed l) {{ return {}; }})", lanes_, scalar);
}

std::string ExpressionWriter::value(NodeId id, const Index& index) {
  if (!is_for_gpu_ && function_.nodes[id].is<ops::Constant>() && !stored_[id]) return compute(id, index);
  const Known key(id, lanes_, index.text());
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  if (!is_for_gpu_ || lanes_ == 1 || index.lanes() != Index::Lanes::same)
    return known_[key] = stored_[id] ? define(load(storage_.buffer_of[id], index)) : compute(id, index);
  // A GPU thread pays for each lane, so what they share is computed once.
  const int lanes = std::exchange(lanes_, 1);
  const std::string scalar = value(id, index);
  lanes_ = lanes;
  return known_[key] = define(fmt::format("splat<{}>({}[0])", lanes, scalar));
}

std::string ExpressionWriter::result_of(const Statement& statement, const Index& index) {
  return statement.kind == Statement::Kind::map ? compute(statement.value, index) : value(statement.value, index);
}

Index ExpressionWriter::destination(const Statement& statement, const Index& index) const {
  if (statement.kind != Statement::Kind::piece) return index;
  const Node& target = function_.nodes[statement.target];
  const Dims strides = dense_strides(target.shape);
  return index.restrided(function_.nodes[statement.value].shape, strides) +
         Index(statement.start * strides[target.as<ops::Concat>().axis]);
}

// An input of an element-wise operation or a view.
std::string ExpressionWriter::input(const Node& node, size_t which, const Index& index) {
  const Node& x = function_.nodes[node.inputs[which]];
  if (node.is<ops::Reshape>() || (x.shape == node.shape && !node.is<ops::Permute>()))
    return value(node.inputs[which], index);
  const Strided view = through_view(node, x, {0, dense_strides(x.shape)});
  return value(node.inputs[which], index.restrided(node.shape, view.strides) + Index(view.offset));
}

bool ExpressionWriter::takes_half_vectors(const Node& node, const Index& index) const {
  return is_for_gpu_ && node.is<ops::Slice>() && lanes_ == 2 * kHalfVector &&
         node.as<ops::Slice>().axis == node.rank() - 1 && node.shape.back() == kHalfVector &&
         function_.nodes[node.inputs[0]].shape.back() == lanes_ && index.lanes() == Index::Lanes::consecutive &&
         index.first_lane().alignment(lanes_) == lanes_;
}

// Two whole vectors are read for their halves. The slice of the other halves then finds them in registers.
std::string ExpressionWriter::half_vectors(const Node& slice, const Index& index) {
  const Index first = index.first_lane() * 2 + Index::lane(lanes_);
  const std::string low = value(slice.inputs[0], first), high = value(slice.inputs[0], first + Index(lanes_));
  std::string text = fmt::format("__builtin_shufflevector({}, {}", low, high);
  for (int lane = 0; lane < lanes_; ++lane)
    text += fmt::format(", {}", lane / kHalfVector * lanes_ + slice.as<ops::Slice>().start + lane % kHalfVector);
  return define(text + ")");
}

// Reads input 0 at base + id * stride, with the id from input 1.
std::string ExpressionWriter::look_up(const Node& node, const Index& of_id, int64_t count, const Index& base,
                                      int64_t stride) {
  if (of_id.lanes() != Index::Lanes::same) needs_scalar_ = true;
  const std::string id = value(node.inputs[1], of_id);
  const std::string is_valid = define(fmt::format("unsigned({}[0]) < {}u", id, count));
  const std::string safe = define(fmt::format("Signed({} ? {}[0] : 0)", is_valid, id));
  ++open_look_ups_;
  const std::string x = value(node.inputs[0], base + Index::variable(safe, count) * stride);
  --open_look_ups_;
  return define(fmt::format("{0} ? {1} : decltype({1})(0)", is_valid, x));
}

// Computes every piece, at its nearest position, and selects.
std::string ExpressionWriter::joined(const Node& node, const Index& index) {
  const int64_t axis = node.as<ops::Concat>().axis, inner = product(node.shape, axis + 1, node.rank()),
                length = node.shape[axis] * inner;
  const auto length_of = [&](NodeId piece) { return function_.nodes[piece].shape[axis] * inner; };
  int64_t unit = 0;
  for (const NodeId piece : node.inputs) unit = std::gcd(unit, length_of(piece));
  const Index units = index % length / unit;
  if (units.lanes() != Index::Lanes::same) needs_scalar_ = true;
  std::string result;
  int64_t end = 0;
  for (const NodeId piece : node.inputs) {
    const int64_t count = length_of(piece) / unit, start = std::exchange(end, end + count);
    if (units.is_constant() && (units.constant() < start || units.constant() >= end)) continue;
    const std::string position = units.first_lane().text();
    const Index within =
        units.is_constant() || count == 1
            ? Index(count == 1 ? 0 : units.constant() - start)
            : Index::variable(fmt::format("min<Signed>(max<Signed>({} - {}, 0), {})", position, start, count - 1),
                              count);
    const std::string x = value(piece, (index / length * count + within) * unit + index % unit);
    result = result.empty() ? x : define(fmt::format("{} >= {} ? {} : {}", position, start, x, result));
  }
  return result;
}

std::string ExpressionWriter::compute(NodeId id, const Index& index) {
  const Node& node = function_.nodes[id];
  if (node.is<ops::Constant>()) {
    const double number = node.as<ops::Constant>().value;
    const int32_t bits =
        is_float(node.dtype) ? std::bit_cast<int32_t>(static_cast<float>(number)) : static_cast<int32_t>(number);
    return define(
        fmt::format("splat<{}>(__builtin_bit_cast({}, {}))", lanes_, element_type(node.dtype), constant(bits)));
  }
  if (node.is<ops::Iota>()) {
    const std::string start = constant(static_cast<int32_t>(index.constant()));
    const Index rest = index + Index(-index.constant());
    if (index.lanes() != Index::Lanes::consecutive)
      return define(each_lane(index, fmt::format("int({} + {})", rest.text(), start)));
    return define(fmt::format("ramp<{}>() + int({} + {})", lanes_, rest.first_lane().text(), start));
  }
  if (node.is<ops::Scalar>()) {
    std::array<std::string, 3> x;
    for (size_t i = 0; i < node.inputs.size(); ++i) x.at(i) = input(node, i, index);
    const std::string formula = fmt::format(fmt::runtime(scalar_op(node).formula), x[0], x[1], x[2]);
    return define(is_for_gpu_ ? replace_all(formula, "__builtin_elementwise_sqrt", "square_root") : formula);
  }
  const Node& x = function_.nodes[node.inputs.at(0)];
  if (node.is<ops::Cast>()) return define(converted(input(node, 0, index), x.dtype, node.dtype));
  if (node.is<ops::Take>()) {
    const int64_t width = x.elements() / x.shape[0];
    return look_up(node, index / width, x.shape[0], index % width, width);
  }
  if (node.is<ops::Gather>()) {
    const int64_t axis = node.as<ops::Gather>().axis;
    Dims strides = dense_strides(x.shape);
    const int64_t stride = std::exchange(strides[axis], 0);
    return look_up(node, index, x.shape[axis], index.restrided(node.shape, strides), stride);
  }
  if (node.is<ops::Concat>()) return joined(node, index);
  if (!is_view(node.op) && !node.is<ops::Mark>()) fail("internal error: no code is generated for {}", name_of(node));
  return takes_half_vectors(node, index) ? half_vectors(node, index) : input(node, 0, index);
}

}  // namespace scoria::inline compiler
