#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "engine/graph/convolution_shape.h"
#include "engine/graph/types.h"

namespace scoria {

using NodeId = int32_t;
constexpr NodeId kNoNode = -1;

enum class Op : uint8_t {
  // Sources.
  input,     // ints: {index into Function::inputs}.
  state,     // ints: {index into Program::state}. The value when the function starts.
  constant,  // A scalar: `value`.
  iota,      // 0, 1, ... along its only axis.
  // Element-wise. An input is a scalar, or has the node's rank with each extent equal to the node's or 1.
  scalar,  // ints: {ScalarOp}.
  cast,    // To the input's own type, it is a copy.
  marker,  // Its input, unchanged. ints: {Marker}.
  // Views.
  reshape,
  permute,    // ints: the input's axis for each of the node's.
  broadcast,  // The input is as for an element-wise op.
  slice,      // ints: {axis, start}.
  // Data movement and reductions.
  concat,  // ints: {axis}.
  take,    // (table, ids): rows of the table.
  gather,  // (x, index). ints: {axis}.
  reduce,  // ints: {ReduceOp, first axis, axis after the last}. The reduced axes stay, with extent 1.
  // Supplied by devices.
  matmul,            // (a [batch.., m.., k..], b [batch.., k.., n..], optional addend). ints: {batch axes, k axes}.
  convolution,       // (its role's two operands, optional addend). ints: {ConvolutionRole, groups, then the stride and
                     // the padding of each axis}.
  scatter_add,       // (ids, rows, optional addend): a table of zeros, with the rows added.
                     // With ints {ReduceOp::max}: a table of minus infinity, with the maximum of the rows.
  first_occurrence,  // (ids [count]): for each, the position of the first that equals it.
  attention,         // (q, k, v). ints: {causal, window}; `value` is the scale. Result 1 is the log of the sums.
  attention_backward,  // (q, k, v, out, log_sum, d_out, optional d_log_sum), attributes as above. Gives d_q, d_k, d_v.
                       // Both may end with the two bounds of a document mask, as engine/compiler/library_ops.h has them.
  collective,          // Made only by the passes of compiler/parallel, whose collectives.h gives its inputs and ints.
  result,              // A further result of its input. ints: {its number, from 1}.
};

enum class Marker : uint8_t { detach, assigned, transient };
enum class ReduceOp : uint8_t { sum, max };
enum class Phase : uint8_t { forward, backward, weight_gradient };

// In place of a block's number.
constexpr int32_t kBeforeBlocks = -1, kAfterBlocks = -2;

// Where a node came from. Nodes that a pass derives from it inherit this.
struct Origin {
  int32_t file = -1;  // Index into Program::files.
  int32_t line = 0;
  int32_t block = kBeforeBlocks;  // The model's layer.
  Phase phase = Phase::forward;
};

struct Node {
  Op op = Op::constant;
  DType dtype = DType::f32;
  Dims shape;
  std::vector<NodeId> inputs;
  Dims ints;
  double value = 0;
  Origin origin;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t elements() const { return product(shape); }
  int64_t bytes() const { return elements() * size_of(dtype); }
  bool is_sum() const { return op == Op::reduce && ints[0] == static_cast<int64_t>(ReduceOp::sum); }
  bool is_product() const { return op == Op::matmul || op == Op::convolution; }
  bool is_convolution(ConvolutionRole role) const {
    return op == Op::convolution && ints[0] == static_cast<int64_t>(role);
  }
  bool takes_addend() const {
    return op == Op::matmul || op == Op::scatter_add || is_convolution(ConvolutionRole::weight_gradient);
  }
  // The input to which it adds its result.
  NodeId addend() const { return takes_addend() && inputs.size() > 2 ? inputs[2] : kNoNode; }
  bool is_scatter_max() const { return op == Op::scatter_add && !ints.empty(); }
  bool is_attention() const { return op == Op::attention || op == Op::attention_backward; }
  // Of attention: the inputs before those of a document mask.
  size_t float_inputs() const { return op == Op::attention ? 3 : 6 + inputs.size() % 2; }
  // Whether that input is attention's log_sum or its gradient: f32 [batch, heads, queries] in every precision.
  bool takes_log_sum_at(size_t input) const {
    return op == Op::attention_backward && (input == 4 || (input == 6 && float_inputs() == 7));
  }
  bool is_marker(Marker kind) const { return op == Op::marker && ints[0] == static_cast<int64_t>(kind); }
};

constexpr bool is_stored_source(Op op) { return op == Op::input || op == Op::state; }
constexpr bool is_elementwise(Op op) { return op >= Op::scalar && op <= Op::marker; }
constexpr bool is_view(Op op) { return op >= Op::reshape && op <= Op::slice; }
constexpr bool is_library(Op op) { return op >= Op::matmul; }

struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  Dims shape;

  int64_t bytes() const { return product(shape) * size_of(dtype); }
};

// Begins the name of each output that a recipe made with report().
constexpr std::string_view kReportPrefix = "report.";

// Nodes are in an order in which they can run, and passes keep that order as the schedule.
struct Function {
  std::string name;
  std::vector<Node> nodes;
  std::vector<TensorInfo> inputs;
  std::map<std::string, NodeId> outputs;
  std::map<int, NodeId> assignments;  // The value that each changed piece of state has afterwards.
  std::vector<NodeId> effects;        // Needed though nothing reads them: what is sent to other ranks.
};

enum class StateKind : uint8_t {
  parameter,  // Saved and exported.
  saved,      // Optimizer state and running statistics: saved.
  temporary,  // Gradient sums and caches: zeros at the start, never saved.
};

// In place of the axis that tensor parallelism cuts.
constexpr int kWhole = -1, kUnstated = -2;

struct StateInfo : TensorInfo {
  StateKind kind = StateKind::parameter;
  int parameter = -1;  // That optimizer state or a gradient belongs to.
  bool is_gradient_sum = false;
  int tensor_axis = kUnstated;  // Of a parameter, as its recipe states it.
};

struct HyperInfo {
  std::string name;
  std::string type;  // "int", "float", "bool" or "text".
  std::string value;
  double low = 0, high = 0;
};

// Named functions over shared, named state.
struct Program {
  DType precision = DType::f32;  // f32, or bf16 or f16 for the operands of products.
  std::vector<StateInfo> state;
  std::vector<Function> functions;
  std::vector<HyperInfo> hypers;
  std::vector<std::string> files;
  bool is_scheduled = false;  // One rank's part, whose nodes may no longer be merged or moved.

  const Function* find(const std::string& name) const;
  // "gpt.cpp:12", or empty.
  std::string place_of(const Origin& origin) const;
};

std::string name_of(const Node& node);
// One line a node.
std::string to_string(const Function& function);

// For passing a program between two processes of one build. Not a stored format.
std::string serialize(const Program& program);
Program deserialize_program(std::string_view bytes);

}  // namespace scoria
