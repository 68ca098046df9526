#include "engine/graph/verify.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "engine/graph/convolution.h"
#include "engine/graph/scalar_ops.h"

namespace scoria {
namespace {

// Below these, no count of elements and no offset in an arena overflows.
constexpr double kMostElementsOfTensor = 0x1p48, kMostBytesOfProgram = 0x1p60;
constexpr int64_t kMostBlocks = 1 << 20, kMostPaddedPixels = 1 << 30;

bool is_below(int64_t index, size_t count) { return index >= 0 && std::cmp_less(index, count); }
bool is_computed_in(DType type) { return type == DType::f32 || type == DType::i32 || type == DType::i64; }

bool is_storable(const Dims& shape) {
  double elements = 1;
  for (const int64_t extent : shape) elements *= static_cast<double>(extent);
  return std::ssize(shape) <= Shape::kMaxRank && elements <= kMostElementsOfTensor &&
         std::ranges::all_of(shape, [](int64_t extent) { return extent >= 1; });
}

bool broadcasts_to(const Dims& from, const Dims& to) {
  return from.empty() || std::ranges::equal(from, to, [](int64_t a, int64_t b) { return a == b || a == 1; });
}

Dims rows_selected(Dims ids, const Dims& table) {
  ids.insert(ids.end(), table.begin() + 1, table.end());
  return ids;
}

// The rule of one node, whose inputs have passed theirs.
class NodeRule {
 public:
  NodeRule(const Program& program, const Function& function, const Node& node)
      : program_(program), function_(function), node_(node), ints_(node.ints) {}

  bool holds() const {
    switch (node_.op) {
      case Op::input:
        return takes(0, 1) && is_below(ints_[0], function_.inputs.size()) && describes(function_.inputs[ints_[0]]);
      case Op::state:
        return takes(0, 1) && is_below(ints_[0], program_.state.size()) && describes(program_.state[ints_[0]]);
      case Op::constant:
        return takes(0, 0) && node_.shape.empty() &&
               (node_.dtype == DType::f32 || (node_.dtype == DType::i32 && std::abs(node_.value) < 0x1p31));
      case Op::iota:
        return takes(0, 0) && node_.dtype == DType::i32 && node_.rank() == 1 && node_.shape[0] <= INT32_MAX;
      case Op::scalar:
        return scalar();
      case Op::cast:
        return takes(1, 0) && node_.shape == in(0).shape;
      case Op::marker:
        return keeps_type(1, 1) && node_.shape == in(0).shape &&
               is_below(ints_[0], static_cast<size_t>(Marker::transient) + 1);
      case Op::reshape:
        return keeps_type(1, 0) && node_.elements() == in(0).elements();
      case Op::permute:
        return permute();
      case Op::broadcast:
        return keeps_type(1, 0) && broadcasts_to(in(0).shape, node_.shape);
      case Op::slice:
        return keeps_type(1, 2) && differs_only_on_axis(in(0)) && ints_[1] >= 0 &&
               ints_[1] <= in(0).shape[ints_[0]] - node_.shape[ints_[0]];
      case Op::concat:
        return concat();
      case Op::take:
        return keeps_type(2, 0) && in(0).rank() > 0 && in(1).dtype == DType::i32 &&
               node_.shape == rows_selected(in(1).shape, in(0).shape);
      case Op::gather:
        return keeps_type(2, 1) && differs_only_on_axis(in(0)) && has(in(1), DType::i32, node_.shape);
      case Op::reduce:
        return reduce();
      case Op::matmul:
        return matmul();
      case Op::convolution:
        return convolution();
      case Op::scatter_add:
        return (takes(2, 0) || (takes(2, 1) && ints_[0] == static_cast<int64_t>(ReduceOp::max))) &&
               node_.dtype == DType::f32 && node_.rank() > 0 && in(0).dtype == DType::i32 &&
               has(in(1), DType::f32, rows_selected(in(0).shape, node_.shape));
      case Op::first_occurrence:
        return keeps_type(1, 0) && node_.rank() == 1 && has(in(0), DType::i32, node_.shape);
      case Op::attention:
      case Op::attention_backward:
        return attention();
      case Op::result:
        return result();
      case Op::collective:
        break;
    }
    return false;
  }

 private:
  const Node& in(size_t i) const { return function_.nodes[node_.inputs[i]]; }
  bool takes(size_t inputs, size_t ints) const { return node_.inputs.size() == inputs && ints_.size() == ints; }
  bool keeps_type(size_t inputs, size_t ints) const { return takes(inputs, ints) && node_.dtype == in(0).dtype; }
  bool describes(const TensorInfo& info) const { return has(node_, info.dtype, info.shape); }
  static bool has(const Node& node, DType dtype, const Dims& shape) {
    return node.dtype == dtype && node.shape == shape;
  }

  // The axis is the first attribute.
  bool differs_only_on_axis(const Node& other) const {
    if (!is_below(ints_[0], other.shape.size()) || other.rank() != node_.rank()) return false;
    Dims shape = other.shape;
    shape[ints_[0]] = node_.shape[ints_[0]];
    return shape == node_.shape;
  }

  bool scalar() const {
    if (ints_.size() != 1 || !is_below(ints_[0], static_cast<size_t>(ScalarOp::unit) + 1)) return false;
    const ScalarOpInfo& info = scalar_op(node_);
    size_t operands = 1;
    while (std::string_view(info.formula).find(fmt::format("{{{}}}", operands)) != std::string_view::npos) ++operands;
    if (node_.inputs.size() != operands) return false;
    const DType common = in(operands - 1).dtype;
    for (size_t i = 0; i < operands; ++i) {
      const bool is_condition = info.typing == Typing::selection && i == 0;
      if (in(i).dtype != (is_condition ? DType::boolean : common) || !broadcasts_to(in(i).shape, node_.shape))
        return false;
    }
    switch (info.typing) {
      case Typing::floating:
        return common == DType::f32 && node_.dtype == common;
      case Typing::comparison:
        return is_computed_in(common) && node_.dtype == DType::boolean;
      case Typing::logical:
        return common == DType::boolean && node_.dtype == common;
      case Typing::bits:
        return common == DType::i32 && node_.dtype == DType::f32;
      case Typing::common:
      case Typing::selection:
        break;
    }
    return is_computed_in(common) && node_.dtype == common;
  }

  bool permute() const {
    if (!keeps_type(1, node_.shape.size()) || in(0).rank() != node_.rank()) return false;
    for (int axis = 0; axis < node_.rank(); ++axis) {
      if (!is_below(ints_[axis], ints_.size()) || std::ranges::count(ints_, ints_[axis]) != 1 ||
          node_.shape[axis] != in(0).shape[ints_[axis]])
        return false;
    }
    return true;
  }

  bool concat() const {
    if (node_.inputs.empty() || ints_.size() != 1 || !is_below(ints_[0], node_.shape.size())) return false;
    int64_t left = node_.shape[ints_[0]];
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      if (left <= 0 || in(i).dtype != node_.dtype || !differs_only_on_axis(in(i))) return false;
      left -= in(i).shape[ints_[0]];
    }
    return left == 0;
  }

  bool reduce() const {
    if (!keeps_type(1, 3) || !is_computed_in(node_.dtype)) return false;
    const int64_t first = ints_[1], last = ints_[2];
    if (!is_below(ints_[0], static_cast<size_t>(ReduceOp::max) + 1) || first < 0 || first >= last ||
        last > in(0).rank())
      return false;
    Dims shape = in(0).shape;
    std::fill(shape.begin() + first, shape.begin() + last, 1);
    return shape == node_.shape;
  }

  bool multiplies(size_t ints) const {
    return keeps_type(2, ints) && node_.dtype == DType::f32 && in(1).dtype == DType::f32;
  }

  bool matmul() const {
    if (!multiplies(2)) return false;
    const Dims &a = in(0).shape, &b = in(1).shape;
    const int64_t batch = ints_[0], inner = ints_[1], rank = std::min(std::ssize(a), std::ssize(b));
    if (batch < 0 || inner < 0 || batch > rank || inner > rank - batch) return false;
    Dims shape(a.begin(), a.end() - inner);
    shape.insert(shape.end(), b.begin() + batch + inner, b.end());
    return shape == node_.shape && std::equal(a.begin(), a.begin() + batch, b.begin()) &&
           std::equal(a.end() - inner, a.end(), b.begin() + batch);
  }

  bool convolution() const {
    if (!multiplies(6) || !is_below(ints_[0], static_cast<size_t>(ConvolutionRole::weight_gradient) + 1) ||
        node_.rank() != 4 || in(0).rank() != 4 || in(1).rank() != 4)
      return false;
    const ConvolutionShape shape = convolution_of(node_, in(0).shape, in(1).shape);
    auto pixels = static_cast<double>(shape.batch);
    for (const Window& window : {shape.down, shape.across}) {
      if (window.stride < 1 || window.padding < 0 || window.padding > kMostPaddedPixels ||
          window.taps > window.extent + 2 * window.padding)
        return false;
      pixels *= static_cast<double>(window.extent + 2 * window.padding);
    }
    const Dims& weight = shape.role == ConvolutionRole::weight_gradient ? node_.shape : in(1).shape;
    const Dims& y = shape.role == ConvolutionRole::output ? node_.shape : in(0).shape;
    return pixels <= kMostPaddedPixels && shape.groups >= 1 && shape.outputs % shape.groups == 0 &&
           shape.channels % shape.groups == 0 && weight[1] == shape.channels / shape.groups &&
           y == Dims{shape.batch, shape.down.positions(), shape.across.positions(), shape.outputs};
  }

  // The values of a document mask's bounds are clamped by the kernels.
  bool attention() const {
    const size_t floats = node_.float_inputs();
    const bool has_documents = takes(floats + 2, 2);
    if (!has_documents && !takes(floats, 2)) return false;
    const Dims &q = in(0).shape, &k = in(1).shape, &v = in(2).shape;
    if (q.size() != 4 || k.size() != 4 || v.size() != 4 || q[0] != k[0] || q[2] % k[2] != 0 || q[3] != k[3])
      return false;
    const Dims out{q[0], q[1], q[2], v[3]}, log_sum{q[0], q[2], q[1]};
    const std::vector<Dims> shapes{q, k, {k[0], k[1], k[2], v[3]}, out, log_sum, out, log_sum};
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      if (i < floats ? !has(in(i), DType::f32, shapes[i]) : !has(in(i), DType::i32, {k[0], k[1]})) return false;
    }
    const int64_t causal = ints_[0], window = ints_[1];
    const bool is_mask_valid = causal == 1
                                   ? q[1] <= k[1] && window >= -1 && window < k[1] && (!has_documents || q[1] == k[1])
                                   : causal == 0 && window == -1 && !has_documents;
    return is_mask_valid && has(node_, DType::f32, node_.op == Op::attention ? out : q);
  }

  bool result() const {
    if (!takes(1, 1) || !in(0).is_attention()) return false;
    const Node& source = in(0);
    const Dims& q = function_.nodes[source.inputs[0]].shape;
    if (source.op == Op::attention) return ints_[0] == 1 && has(node_, DType::f32, {q[0], q[2], q[1]});
    return (ints_[0] == 1 || ints_[0] == 2) && has(node_, DType::f32, function_.nodes[source.inputs[ints_[0]]].shape);
  }

  const Program& program_;
  const Function& function_;
  const Node& node_;
  const Dims& ints_;
};

class RecordedProgramCheck {
 public:
  explicit RecordedProgramCheck(const Program& program) : program_(program) {}

  void run() {
    const DType precision = program_.precision;
    if (!is_float(precision) || is_float8(precision)) fail_as_damaged("its precision is unknown");
    check_tensors(program_.state);
    for (const StateInfo& state : program_.state) {
      const bool has_owner = is_below(state.parameter, program_.state.size());
      if (!has_owner && (state.parameter != -1 || state.is_gradient_sum))
        fail_as_damaged("state belongs to a parameter that is not there");
      if (state.is_gradient_sum && state.shape != program_.state[state.parameter].shape)
        fail_as_damaged("a gradient is unlike its parameter");
      if (state.tensor_axis < kUnstated || state.tensor_axis >= std::ssize(state.shape))
        fail_as_damaged("state is cut along an axis that it lacks");
    }
    check_names(program_.functions);
    for (const Function& function : program_.functions) check_function(function);
  }

 private:
  static void check_names(const auto& named) {
    std::set<std::string_view> names;
    for (const auto& each : named) {
      if (!names.insert(each.name).second) fail_as_damaged("it uses a name twice");
    }
  }

  void check_size(const auto& tensor) {
    if (!is_storable(tensor.shape)) fail_as_damaged("it has an impossible shape");
    bytes_ += static_cast<double>(tensor.bytes());
    if (bytes_ > kMostBytesOfProgram) refuse("the model is too large for any memory");
  }

  void check_tensors(const auto& tensors) {
    check_names(tensors);
    for (const TensorInfo& tensor : tensors) check_size(tensor);
  }

  static void check_reference(int64_t index, size_t count) {
    if (!is_below(index, count)) fail_as_damaged("it refers to a node, state or file that is not there");
  }

  void check_function(const Function& function) {
    check_tensors(function.inputs);
    for (size_t id = 0; id < function.nodes.size(); ++id) {
      const Node& node = function.nodes[id];
      check_size(node);
      for (const NodeId input : node.inputs) check_reference(input, id);
      if (node.origin.file != -1) check_reference(node.origin.file, program_.files.size());
      if (node.origin.block < kAfterBlocks || node.origin.block > kMostBlocks ||
          !NodeRule(program_, function, node).holds())
        fail_as_damaged(fmt::format("node {} does not fit its inputs or attributes", id));
    }
    for (const auto& [name, id] : function.outputs) check_reference(id, function.nodes.size());
    for (const auto& [state, id] : function.assignments) {
      check_reference(state, program_.state.size());
      check_reference(id, function.nodes.size());
      const StateInfo& target = program_.state[state];
      if (function.nodes[id].dtype != target.dtype || function.nodes[id].shape != target.shape)
        fail_as_damaged("state is given a value of another shape or type");
    }
  }

  const Program& program_;
  double bytes_ = 0;
};

}  // namespace

void fail_as_damaged(std::string_view cause) { fail("the recorded program is damaged: {}", cause); }

void verify_recorded(const Program& program) { RecordedProgramCheck(program).run(); }

void require_functions(const Program& program, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (program.find(name) == nullptr) fail_as_damaged(fmt::format("it has no function '{}'", name));
  }
}

}  // namespace scoria
