// Kernels for a CPU: a thread takes whole rows, and what never leaves a row lives on its stack.
#include "engine/compiler/codegen.h"

#include <bit>

#include "engine/compiler/expressions.h"

namespace scoria::inline compiler {
namespace {

constexpr int64_t kLongChain = 14;

class RowWriter : ExpressionWriter {
 public:
  RowWriter(const Function& function, const std::vector<bool>& stored, const Storage& storage, const Group& group)
      : ExpressionWriter(function, stored, storage, false), group_(group), row_(Index::variable("r", group.rows)) {
    depth_ = 2;
  }

  GeneratedKernel write(int lanes) {
    for (const Statement* statement : group_.statements) {
      // Vectors that would straddle two lines of the last axis, as of a narrow table, go a line at a time.
      const Dims& shape = function_.nodes[statement->value].shape;
      const int64_t width = shape.empty() ? 1 : shape.back();
      const bool has_lines = width > 1 && statement->elements / group_.rows % width == 0;
      const int within = static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(width, lanes)));
      const auto by_lines = [&](Loads loads) { return has_lines && try_to_write(*statement, within, loads, width); };
      if (try_to_write(*statement, lanes, Loads::whole) || (2 * within >= lanes && by_lines(Loads::whole))) continue;
      if (!try_to_write(*statement, lanes, Loads::any) && !by_lines(Loads::any))
        try_to_write(*statement, 1, Loads::any);
    }
    const std::string used = rows_in_use(group_, group_.rows);
    const std::string stop =
        used.empty() ? "" : fmt::format("  if (const long used = {}; used < end) end = used;\n", used);
    kernel_.source = {declarations() + stop + "  for (long r = begin; r < end; ++r) {\n" + body_ + "  }\n", group_.rows,
                      group_.work};
    return std::move(kernel_);
  }

 private:
  enum class Loads : uint8_t { whole, any };  // Whether a vector may be gathered lane by lane.

  std::string load(int buffer, const Index& index) override {
    has_gathered_ |= index.lanes() == Index::Lanes::scattered;
    return ExpressionWriter::load(buffer, index);
  }

  // Leaves nothing behind if the statement cannot be written with vectors.
  bool try_to_write(const Statement& statement, int lanes, Loads loads, int64_t line_length = 0) {
    const size_t size = body_.size(), operands = kernel_.operands.size(), constants = kernel_.constants.size();
    needs_scalar_ = has_gathered_ = false;
    statement.kind == Statement::Kind::reduce ? write_reduction(statement, lanes)
                                              : write_elements(statement, lanes, line_length);
    if (lanes == 1 || (!needs_scalar_ && (loads == Loads::any || !has_gathered_))) return true;
    body_.resize(size);
    kernel_.operands.resize(operands);
    kernel_.constants.resize(constants);
    return false;
  }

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

  // Visits 0 .. count - 1: whole vectors of `lanes`, then the rest one at a time.
  template <class Body>
  void vector_loop(int64_t count, int lanes, Body body) {
    lanes_ = lanes;
    if (count >= lanes) loop("v", count / lanes, [&](const Index& v) { body(v * lanes + Index::lane(lanes)); });
    lanes_ = 1;
    if (count % lanes != 0) loop("v", count % lanes, [&](const Index& v) { body(v + Index(count / lanes * lanes)); });
  }

  void write_elements(const Statement& statement, int lanes, int64_t line_length) {
    const int64_t length = statement.elements / group_.rows;
    const auto write_at = [&](const Index& offset) {
      const Index index = row_ * length + offset;
      const std::string x = result_of(statement, index);
      store(statement.writes[0], destination(statement, index), x);
    };
    if (line_length > 0) {
      return loop("o", length / line_length, [&](const Index& o) {
        vector_loop(line_length, lanes, [&](const Index& column) { write_at(o * line_length + column); });
      });
    }
    // A long chain of dependent operations leaves the processor idle, unless two vectors go through it together.
    const bool is_long_chain =
        statement.work >= kLongChain * statement.elements && lanes > 1 && length % (2 * int64_t{lanes}) == 0;
    vector_loop(length, is_long_chain ? 2 * lanes : lanes, write_at);
  }

  void write_reduction(const Statement& statement, int lanes) {
    const Node& node = function_.nodes[statement.target];
    const auto [outer, length, inner] = reduction_extents(node, function_.nodes[statement.value]);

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
          line("{} total;", total_type(node, lanes_));
          loop("k", length, [&](const Index& k) {
            line("total.add({});", value(statement.value, (result * length + k) * inner + column));
          });
          store(statement.writes[0], result * inner + column, "total.value");
        });
      }
      line("{} wide; {} total;", total_type(node, width), total_type(node, 1));
      vector_loop(length, width, [&](const Index& k) {
        line("{}.add({});", lanes_ == 1 ? "total" : "wide", value(statement.value, result * length + k));
      });
      line("wide.add_to(total);");
      store(statement.writes[0], result, "total.value");
    });
  }

  std::string address(int id, const Index& index) override {
    const Buffer& buffer = storage_.buffers[id];
    if (buffer.kind != Buffer::Kind::row_scratch) return ExpressionWriter::address(id, index);
    return fmt::format("s{} + {}", find_or_add(scratch_, id), (index + row_ * -(buffer.elements / group_.rows)).text());
  }

  const Group& group_;
  const Index row_;
  std::vector<int> scratch_;
  bool has_gathered_ = false;
};

}  // namespace

GeneratedKernel generate_kernel(const Function& function, const std::vector<bool>& stored, const Storage& storage,
                                const Group& group, int lanes) {
  return RowWriter(function, stored, storage, group).write(lanes);
}

}  // namespace scoria::inline compiler
