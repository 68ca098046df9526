#include "compiler/codegen.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "compiler/index.h"
#include "compiler/strides.h"
#include "graph/scalar_ops.h"

namespace scoria {
namespace {

constexpr int64_t kLongChain = 14;

const char* stored_type(DType dtype) {
  constexpr std::array kNames{"float", "Bf16", "F16", "int", "long", "Bool"};
  return kNames.at(static_cast<size_t>(dtype));
}

// In registers, every float is f32, and a boolean is an i32 of all ones or all zeros.
const char* element_type(DType dtype) { return is_float(dtype) ? "float" : dtype == DType::i64 ? "long" : "int"; }

std::string converted(const std::string& x, DType from, DType to) {
  if (from == to || (is_float(from) && to == DType::f32)) return x;
  if (to == DType::boolean) return fmt::format("mask({} != 0)", x);
  std::string wide = fmt::format("convert<{}>({}{})", element_type(to), from == DType::boolean ? "-" : "", x);
  if (is_float(from) && !is_float(to)) return fmt::format("truncate<{}>({})", element_type(to), x);
  if (to != DType::bf16 && to != DType::f16) return wide;
  return fmt::format("round_to_{}({})", name_of(to), wide);
}

class KernelWriter {
 public:
  KernelWriter(const Function& function, const std::vector<bool>& stored, const Storage& storage, const Group& group)
      : function_(function),
        stored_(stored),
        storage_(storage),
        group_(group),
        row_(Index::variable("r", group.rows)) {}

  GeneratedKernel write(int lanes) {
    for (const Statement* statement : group_.statements) {
      const size_t size = body_.size(), operands = kernel_.operands.size(), constants = kernel_.constants.size();
      needs_scalar_ = false;
      write_statement(*statement, lanes);
      if (!needs_scalar_) continue;
      body_.resize(size);
      kernel_.operands.resize(operands);
      kernel_.constants.resize(constants);
      write_statement(*statement, 1);
    }
    kernel_.source = {declarations() + "  for (long r = begin; r < end; ++r) {\n" + body_ + "  }\n", group_.rows,
                      group_.work};
    return std::move(kernel_);
  }

 private:
  std::string declarations() const {
    std::string text;
    for (size_t i = 0; i < kernel_.operands.size(); ++i) {
      text += fmt::format("  {0}* const p{1} = ({0}*)operands[{1}];\n",
                          stored_type(storage_.buffers[kernel_.operands[i].buffer].dtype), i);
    }
    for (size_t i = 0; i < kernel_.constants.size(); ++i)
      text += fmt::format("  const int c{0} = constants[{0}];\n", i);
    for (size_t i = 0; i < scratch_.size(); ++i) {
      const Buffer& buffer = storage_.buffers[scratch_[i]];
      text += fmt::format("  alignas(64) {} s{}[{}];\n", stored_type(buffer.dtype), i, buffer.elements / group_.rows);
    }
    return text;
  }

  template <class... Args>
  void line(fmt::format_string<Args...> text, Args&&... args) {
    body_.append(2 * depth_, ' ');
    fmt::format_to(std::back_inserter(body_), text, std::forward<Args>(args)...);
    body_ += '\n';
  }

  template <class Body>
  void loop(const std::string& name, int64_t count, Body body) {
    line("for (long {0} = 0; {0} < {1}; ++{0}) {{", name, count);
    ++depth_;
    body(Index::variable(name, count));
    --depth_;
    line("}}");
    known_.clear();
  }

  // Visits 0 .. count - 1: whole vectors of `lanes`, then the rest one at a time.
  template <class Body>
  void vector_loop(int64_t count, int lanes, Body body) {
    lanes_ = lanes;
    if (count >= lanes) loop("v", count / lanes, [&](const Index& v) { body(v * lanes + Index::lane(lanes)); });
    lanes_ = 1;
    if (count % lanes != 0) loop("v", count % lanes, [&](const Index& v) { body(v + Index(count / lanes * lanes)); });
  }

  void write_statement(const Statement& statement, int lanes) {
    if (statement.kind == Statement::Kind::reduce) return write_reduction(statement, lanes);
    const Node& target = function_.nodes[statement.target];
    const int64_t length = statement.elements / group_.rows;
    // A long chain of dependent operations leaves the processor idle, unless two vectors go through it together.
    const bool is_long_chain =
        statement.work >= kLongChain * statement.elements && lanes > 1 && length % (2 * int64_t{lanes}) == 0;
    vector_loop(length, is_long_chain ? 2 * lanes : lanes, [&](const Index& offset) {
      const Index index = row_ * length + offset;
      const std::string x =
          statement.kind == Statement::Kind::map ? compute(statement.value, index) : value(statement.value, index);
      if (statement.kind != Statement::Kind::piece) return store(statement.writes[0], index, x);
      const Dims strides = dense_strides(target.shape);
      const Index first(statement.start * strides[target.ints[0]]);
      store(statement.writes[0], index.restrided(function_.nodes[statement.value].shape, strides) + first, x);
    });
  }

  void write_reduction(const Statement& statement, int lanes) {
    const Node& node = function_.nodes[statement.target];
    const auto [outer, length, inner] = reduction_extents(node, function_.nodes[statement.value]);
    const char* kind = static_cast<ReduceOp>(node.ints[0]) == ReduceOp::sum ? "Sum" : "Max";
    const char* type = element_type(node.dtype);
    // Several vectors at once hide the latency of adding to the total.
    const int64_t along = inner == 1 ? length : inner;
    const int width = lanes == 1                 ? 1
                      : along % (4 * lanes) == 0 ? 4 * lanes
                      : along % (2 * lanes) == 0 ? 2 * lanes
                                                 : lanes;
    loop("o", outer / group_.rows, [&](const Index& o) {
      const Index result = row_ * (outer / group_.rows) + o;
      if (inner > 1) {
        return vector_loop(inner, width, [&](const Index& column) {
          line("{}<{}, {}> total;", kind, type, lanes_);
          loop("k", length, [&](const Index& k) {
            line("total.add({});", value(statement.value, (result * length + k) * inner + column));
          });
          store(statement.writes[0], result * inner + column, "total.value");
        });
      }
      line("{0}<{1}, {2}> wide; {0}<{1}, 1> total;", kind, type, width);
      vector_loop(length, width, [&](const Index& k) {
        line("{}.add({});", lanes_ == 1 ? "total" : "wide", value(statement.value, result * length + k));
      });
      line("wide.add_to(total);");
      store(statement.writes[0], result, "total.value");
    });
  }

  std::string define(const std::string& expression) {
    line("const auto t{} = {};", names_, expression);
    return fmt::format("t{}", names_++);
  }

  std::string constant(int32_t bits) {
    kernel_.constants.push_back(bits);
    return fmt::format("c{}", kernel_.constants.size() - 1);
  }

  template <class T>
  static size_t find_or_add(std::vector<T>& list, const T& item) {
    const size_t position = std::ranges::find(list, item) - list.begin();
    if (position == list.size()) list.push_back(item);
    return position;
  }

  std::string address(int id, const Index& index) {
    const Buffer& buffer = storage_.buffers[id];
    if (buffer.kind == Buffer::Kind::row_scratch) {
      return fmt::format("s{} + {}", find_or_add(scratch_, id),
                         (index + row_ * -(buffer.elements / group_.rows)).text());
    }
    const size_t operand = find_or_add(kernel_.operands, {id, index.constant() * size_of(buffer.dtype)});
    return fmt::format("p{} + {}", operand, (index + Index(-index.constant())).text());
  }

  void store(int buffer, const Index& index, const std::string& x) {
    if (lanes_ > 1 && index.lanes() != Index::Lanes::consecutive) needs_scalar_ = true;
    line("store({}, {});", address(buffer, index.first_lane()), x);
  }

  std::string load(int buffer, const Index& index) {
    if (index.lanes() == Index::Lanes::consecutive)
      return fmt::format("load<{}>({})", lanes_, address(buffer, index.first_lane()));
    return each_lane(index, fmt::format("load<1>({})[0]", address(buffer, index)));
  }

  std::string each_lane(const Index& index, const std::string& scalar) const {
    if (index.lanes() == Index::Lanes::same) return fmt::format("splat<{}>({})", lanes_, scalar);
    return fmt::format("each<{}>([&](long l) {{ return {}; }})", lanes_, scalar);
  }

  // The name of a variable that holds the node's elements at `index`.
  std::string value(NodeId id, const Index& index) {
    if (function_.nodes[id].op == Op::constant && !stored_[id]) return compute(id, index);
    const std::pair key(id, index.text());
    if (!known_.contains(key))
      known_[key] = stored_[id] ? define(load(storage_.buffer_of[id], index)) : compute(id, index);
    return known_[key];
  }

  // An input of an element-wise operation or a view.
  std::string input(const Node& node, size_t which, const Index& index) {
    const Node& x = function_.nodes[node.inputs[which]];
    if (node.op == Op::reshape || (x.shape == node.shape && node.op != Op::permute))
      return value(node.inputs[which], index);
    const Strided view = through_view(node, x, {0, dense_strides(x.shape)});
    return value(node.inputs[which], index.restrided(node.shape, view.strides) + Index(view.offset));
  }

  // Reads input 0 at base + id * stride, with the id from input 1.
  std::string look_up(const Node& node, const Index& of_id, int64_t count, const Index& base, int64_t stride) {
    if (of_id.lanes() != Index::Lanes::same) needs_scalar_ = true;
    const std::string id = value(node.inputs[1], of_id);
    const std::string is_valid = define(fmt::format("unsigned({}[0]) < {}u", id, count));
    const std::string safe = define(fmt::format("{} ? long({}[0]) : 0l", is_valid, id));
    const std::string x = value(node.inputs[0], base + Index::variable(safe, count) * stride);
    return define(fmt::format("{0} ? {1} : decltype({1})(0)", is_valid, x));
  }

  std::string compute(NodeId id, const Index& index) {
    const Node& node = function_.nodes[id];
    switch (node.op) {
      case Op::constant: {
        const int32_t bits = is_float(node.dtype) ? std::bit_cast<int32_t>(static_cast<float>(node.value))
                                                  : static_cast<int32_t>(node.value);
        return define(
            fmt::format("splat<{}>(__builtin_bit_cast({}, {}))", lanes_, element_type(node.dtype), constant(bits)));
      }
      case Op::iota: {
        const std::string start = constant(static_cast<int32_t>(index.constant()));
        const Index rest = index + Index(-index.constant());
        if (index.lanes() != Index::Lanes::consecutive)
          return define(each_lane(index, fmt::format("int({} + {})", rest.text(), start)));
        return define(fmt::format("ramp<{}>() + int({} + {})", lanes_, rest.first_lane().text(), start));
      }
      case Op::scalar: {
        std::array<std::string, 3> x;
        for (size_t i = 0; i < node.inputs.size(); ++i) x.at(i) = input(node, i, index);
        return define(fmt::format(fmt::runtime(scalar_op(node).formula), x[0], x[1], x[2]));
      }
      case Op::cast:
        return define(converted(input(node, 0, index), function_.nodes[node.inputs[0]].dtype, node.dtype));
      case Op::take: {
        const Node& table = function_.nodes[node.inputs[0]];
        const int64_t width = table.elements() / table.shape[0];
        return look_up(node, index / width, table.shape[0], index % width, width);
      }
      case Op::gather: {
        const Node& x = function_.nodes[node.inputs[0]];
        Dims strides = dense_strides(x.shape);
        const int64_t stride = std::exchange(strides[node.ints[0]], 0);
        return look_up(node, index, x.shape[node.ints[0]], index.restrided(node.shape, strides), stride);
      }
      default:
        return input(node, 0, index);
    }
  }

  const Function& function_;
  const std::vector<bool>& stored_;
  const Storage& storage_;
  const Group& group_;
  const Index row_;

  GeneratedKernel kernel_;
  std::vector<int> scratch_;
  std::string body_;
  int depth_ = 2;
  int names_ = 0;
  int lanes_ = 1;
  bool needs_scalar_ = false;  // The statement has an access that cannot be made a vector at a time.
  std::map<std::pair<NodeId, std::string>, std::string> known_;
};

}  // namespace

GeneratedKernel generate_kernel(const Function& function, const std::vector<bool>& stored, const Storage& storage,
                                const Group& group, int lanes) {
  return KernelWriter(function, stored, storage, group).write(lanes);
}

std::string kernel_definition(const KernelSource& kernel, const std::string& symbol) {
  return fmt::format(
      "extern \"C\" void {}(void* const* operands, const int* constants, long begin, long end) {{\n{}}}\n", symbol,
      kernel.text);
}

}  // namespace scoria
