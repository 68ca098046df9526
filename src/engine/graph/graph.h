#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "engine/graph/ops.h"

namespace scoria {

using NodeId = int32_t;
constexpr NodeId kNoNode = -1;

enum class Phase : uint8_t { forward, backward, weight_gradient };

// In place of a block's number.
constexpr int32_t kBeforeBlocks = -1, kAfterBlocks = -2;

// Where a node came from. Nodes that a pass derives from it inherit this.
struct Origin {
  int32_t file = -1;  // Index into Program::files.
  int32_t line = 0;
  int32_t block = kBeforeBlocks;  // The model's layer.
  Phase phase = Phase::forward;
  int32_t weight = kNoState;  // Whose gradient it is, in that phase.
  int32_t half = -1;          // Of the batch, where two take turns.
};

struct Node {
  Op op;
  DType dtype = DType::f32;
  Dims shape;
  std::vector<NodeId> inputs;
  Origin origin;
  int position_axis = -1;  // Set for the passes across ranks; see engine/compiler/roles.h.
  // Its first axis has room for all the rows that this rank's experts could get, and only those that they did matter.
  bool has_spare_rows = false;

  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(op);
  }
  template <class Kind>
  const Kind& as() const {
    return std::get<Kind>(op);
  }

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t elements() const { return product(shape); }
  int64_t bytes() const { return elements() * size_of(dtype); }
  int state() const { return as<ops::State>().index; }
  bool is_sum() const { return is<ops::Reduce>() && as<ops::Reduce>().op == ReduceOp::sum; }
  bool is_product() const { return is<ops::Matmul>() || is<ops::ExpertMatmul>() || is<ops::Convolution>(); }
  bool stays_f32() const { return is<ops::Matmul>() && as<ops::Matmul>().stays_f32; }
  bool sums_expert_rows() const { return is<ops::ExpertMatmul>() && as<ops::ExpertMatmul>().sums_rows; }
  // One over a single axis, with no batch.
  bool is_plain_matmul() const {
    return is<ops::Matmul>() && as<ops::Matmul>().batch_axes == 0 && as<ops::Matmul>().inner_axes == 1;
  }
  bool is_convolution(ConvolutionRole role) const {
    return is<ops::Convolution>() && as<ops::Convolution>().role == role;
  }
  bool takes_addend() const {
    return is<ops::Matmul>() || is<ops::GroupedMatmul>() || is<ops::ScatterAdd>() ||
           is_convolution(ConvolutionRole::weight_gradient);
  }
  // The input to which it adds its result, or into which it writes it.
  NodeId addend() const {
    const size_t place = is<ops::GroupedMatmul>() ? 3 : 2;
    return (takes_addend() || is<ops::IndexCopy>()) && inputs.size() > place ? inputs[place] : kNoNode;
  }
  bool is_scatter_max() const { return is<ops::ScatterAdd>() && as<ops::ScatterAdd>().op == ReduceOp::max; }
  bool is_attention() const { return is<ops::Attention>() || is<ops::AttentionBackward>(); }
  // These three are of either direction.
  const ops::Attention& attention() const {
    return is<ops::Attention>() ? as<ops::Attention>() : as<ops::AttentionBackward>().forward;
  }
  // The inputs before those of a document mask.
  size_t float_inputs() const { return is<ops::Attention>() ? 3 : 6 + inputs.size() % 2; }
  // Whether that input is log_sum or its gradient: f32 [batch, heads, queries] in every precision.
  bool takes_log_sum_at(size_t input) const {
    return is<ops::AttentionBackward>() && (input == 4 || (input == 6 && float_inputs() == 7));
  }
  bool is_marker(Marker kind) const { return is<ops::Mark>() && as<ops::Mark>().marker == kind; }
};

struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  Dims shape;

  int64_t bytes() const { return product(shape) * size_of(dtype); }
};

// What an axis of an input counts. Ranks and blocks share out the batch, and context parallelism the positions.
enum class AxisRole : uint8_t { none, batch, position };

struct InputInfo : TensorInfo {
  std::vector<AxisRole> roles;  // Of its first axes. Only the very first can be the batch.
  bool counts_micro_batches = false;

  // -1 if it has none.
  int axis_of(AxisRole role) const {
    const auto found = std::ranges::find(roles, role);
    return found == roles.end() ? -1 : static_cast<int>(found - roles.begin());
  }
};

// Begins the name of each output that a recipe made with report().
constexpr std::string_view kReportPrefix = "report.";
// And of each whose values it keeps with inspect().
constexpr std::string_view kInspectPrefix = "inspect.";

// Nodes are in an order in which they can run, and passes keep that order as the schedule.
struct Function {
  std::string name;
  std::vector<Node> nodes;
  std::vector<InputInfo> inputs;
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
  int parameter = kNoState;      // That optimizer state or a gradient belongs to.
  bool is_gradient_sum = false;  // Or another sum over a step's micro-batches and ranks, such as a router's counts.
  int tensor_axis = kUnstated;   // Of a parameter, as its recipe states it.
  bool is_sparse = false;        // A table whose gradient is the rows that were read.
};

struct HyperInfo {
  std::string name;
  std::string type;  // "int", "float", "bool" or "text".
  std::string value;
  double low = 0, high = 0;
};

// A part of a run, with functions of its own.
struct PhaseInfo {
  double until = 1;           // The run's progress.
  int64_t micro_batches = 1;  // In a step.
};

// Named functions over shared, named state.
struct Program {
  DType precision = DType::f32;              // f32, or bf16 or f16 for the operands of products.
  std::vector<std::string> int16_functions;  // Whose large f32 matmuls a CPU takes in 16-bit integers.
  std::vector<StateInfo> state;
  std::vector<Function> functions;
  std::vector<HyperInfo> hypers;
  std::vector<std::string> files;
  std::string training_function;  // Whose use of the parameters decides how ranks share them out.
  std::vector<PhaseInfo> phases;  // Empty if the run has just one.
  bool is_scheduled = false;      // One rank's part, whose nodes may no longer be merged or moved.

  const Function* find(const std::string& name) const;
  // The name of a function in that phase. The last phase has the plain ones.
  std::string in_phase(const std::string& function, size_t phase) const;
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
