#include "engine/compiler/lowering.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "engine/compiler/parallel/collectives.h"
#include "engine/compiler/rewriter.h"
#include "engine/compiler/strides.h"
#include "engine/graph/convolution.h"

namespace scoria::inline compiler {
namespace {

// No access is wider than eight elements, or sixteen of one byte.
int64_t alignment_of(const Strided& x, int64_t widest = 8) { return std::gcd(x.offset, widest); }

MatrixLayout matrix_of(const Strided& x, const Node& operand) {
  return {x.strides[0], x.strides[1], x.strides[2], alignment_of(x, is_float8(operand.dtype) ? 16 : 8)};
}

char order_of(const MatrixLayout& x) { return x.column == 1 ? 'n' : 't'; }

// A matrix times its transpose, or the square of such a product.
bool is_symmetric(const Function& function, const Node& node) {
  if (!node.is_plain_matmul() || node.addend() != kNoNode || node.rank() != 2) return false;
  const NodeId a = node.inputs[0], b = node.inputs[1];
  const auto transposes = [&](NodeId view, NodeId x) {
    return function.nodes[view].is<ops::Permute>() && function.nodes[view].inputs[0] == x;
  };
  return transposes(a, b) || transposes(b, a) || (a == b && is_symmetric(function, function.nodes[a]));
}

void describe(const ops::Matmul& axes, const Function& function, const Node& node, const std::vector<Strided>& layouts,
              Launch& launch) {
  const Node &a = function.nodes[node.inputs[0]], &b = function.nodes[node.inputs[1]];
  MatmulOp op{.batch = product(b.shape, 0, axes.batch_axes),
              .k = product(b.shape, axes.batch_axes, axes.batch_axes + axes.inner_axes),
              .operands = a.dtype,
              .a = matrix_of(layouts[0], a),
              .b = matrix_of(layouts[1], b),
              .output = node.dtype,
              .accumulate = node.addend() != kNoNode,
              .symmetric = is_symmetric(function, node),
              .stays_f32 = axes.stays_f32};
  if (is_float8(b.dtype)) op.right_float8 = b.dtype;
  op.widens_b = a.dtype == DType::f32 && b.dtype == DType::bf16;
  op.m = a.elements() / (op.batch * op.k);
  op.n = b.elements() / (op.batch * op.k);
  launch.name = fmt::format("matmul {}{} {}{}x{}x{}", order_of(op.a), order_of(op.b),
                            op.batch > 1 ? fmt::format("{} of ", op.batch) : "", op.m, op.n, op.k);
  launch.flops = 2.0 * static_cast<double>(node.elements()) * static_cast<double>(op.k);
  if (op.symmetric) launch.name += " symmetric";
  launch.op = op;
}

void describe(const ops::GroupedMatmul& grouping, const Function& function, const Node& node,
              const std::vector<Strided>& layouts, Launch& launch) {
  const Node &a = function.nodes[node.inputs[0]], &b = function.nodes[node.inputs[1]];
  MatmulOp op{.batch = function.nodes[node.inputs[2]].elements(),
              .m = a.shape[0],
              .n = node.shape.back(),
              .k = a.shape[1],
              .operands = a.dtype,
              .a = matrix_of(layouts[0], a),
              .b = matrix_of(layouts[1], b),
              .output = node.dtype,
              .accumulate = node.addend() != kNoNode};
  if (is_float8(b.dtype)) op.right_float8 = b.dtype;
  if (grouping.sums_rows) {
    std::swap(op.m, op.k);
    std::swap(op.a.row, op.a.column);
  }
  launch.name =
      fmt::format("grouped matmul {}{} {}x{}x{} over {}", order_of(op.a), order_of(op.b), op.m, op.n, op.k, op.batch);
  launch.flops = 2.0 * static_cast<double>(grouping.usual_rows) * static_cast<double>(a.shape[1] * op.n);
  launch.op = GroupedMatmulOp{op, grouping.sums_rows, grouping.usual_rows};
}

void describe(const ops::Convolution& op, const Function& function, const Node& node,
              const std::vector<Strided>& layouts, Launch& launch) {
  const ConvolutionShape shape = convolution_of(function, node);
  const Window &down = shape.down, &across = shape.across;
  constexpr std::array kRoles{"", " input gradient", " weight gradient"};
  launch.name = fmt::format("convolution{} {} to {}, {}x{}", kRoles.at(static_cast<size_t>(op.role)),
                            to_string(Dims{shape.batch, down.extent, across.extent, shape.channels}), shape.outputs,
                            down.taps, across.taps);
  if (across.stride > 1) launch.name += fmt::format(" stride {}", across.stride);
  if (across.padding > 0) launch.name += fmt::format(" padding {}", across.padding);
  if (shape.groups > 1) launch.name += fmt::format(" groups {}", shape.groups);
  launch.flops = shape.flops();
  launch.op = ConvolutionOp{.shape = shape,
                            .operands = function.nodes[node.inputs[0]].dtype,
                            .output = node.dtype,
                            .accumulate = node.addend() != kNoNode,
                            .alignment = std::min(alignment_of(layouts[0]), alignment_of(layouts[1]))};
}

void describe(const ops::Attention& mask, const Function& function, const Node& node,
              const std::vector<Strided>& layouts, Launch& launch) {
  const Dims& keys = function.nodes[node.inputs[1]].shape;
  const auto heads = [](const Strided& x) {
    return HeadsLayout{x.strides[0], x.strides[1], x.strides[2], alignment_of(x)};
  };
  const bool backward = node.is<ops::AttentionBackward>();
  const AttentionOp op{.backward = backward,
                       .batch = keys[0],
                       .queries = node.shape[1],
                       .keys = keys[1],
                       .heads = node.shape[2],
                       .key_heads = keys[2],
                       .head_size = keys[3],
                       .value_size = function.nodes[node.inputs[2]].shape[3],
                       .causal = mask.causal,
                       .window = mask.window,
                       .scale = static_cast<float>(mask.scale),
                       .dtype = node.dtype,
                       .q = heads(layouts[0]),
                       .k = heads(layouts[1]),
                       .v = heads(layouts[2]),
                       .d_out = backward ? heads(layouts[5]) : HeadsLayout{},
                       .has_documents = node.inputs.size() > node.float_inputs(),
                       .has_d_log_sum = node.takes_log_sum_at(6)};
  // Under a causal mask the first query sees `fewest` keys, and each later one a key more, up to `most`.
  const auto most = static_cast<double>(op.window >= 0 ? op.window + 1 : op.keys);
  const double fewest = op.causal ? std::min(most, static_cast<double>(op.keys - op.queries + 1)) : most;
  const double pairs = most * static_cast<double>(op.queries) - (most - fewest) * (most - fewest + 1) / 2;
  // Backward, the scores, d_q and d_k are as deep or as wide as a key, and the weights' gradient and d_v as a value.
  const int64_t channels = backward ? 3 * op.head_size + 2 * op.value_size : op.head_size + op.value_size;
  launch.flops = 2 * pairs * static_cast<double>(op.batch * op.heads * channels);
  launch.name = fmt::format("{} {}{}", name_of(node), to_string(node.shape),
                            op.window >= 0 ? fmt::format(" window {}", op.window) : "");
  if (op.value_size != op.head_size) launch.name += fmt::format(" keys {} values {}", op.head_size, op.value_size);
  if (op.has_documents) launch.name += " by document";
  if (op.has_d_log_sum) launch.name += " with logsumexp";
  launch.op = op;
  launch.constants = {std::bit_cast<int32_t>(std::max(std::abs(op.scale), 1e-30F))};
}

void describe(const ops::AttentionBackward& op, const Function& function, const Node& node,
              const std::vector<Strided>& layouts, Launch& launch) {
  describe(op.forward, function, node, layouts, launch);
}

void describe(const ops::ScatterAdd& op, const Function& function, const Node& node,
              const std::vector<Strided>& layouts, Launch& launch) {
  const Node &ids = function.nodes[node.inputs[0]], &rows = function.nodes[node.inputs[1]];
  launch.op = ScatterAddOp{ids.elements(),           node.elements() / node.shape[0], node.shape[0],
                           alignment_of(layouts[1]), op.op == ReduceOp::max,          rows.dtype};
  launch.name = name_of(node) + " " + to_string(rows.shape);
}

void describe(const ops::FirstOccurrence&, const Function&, const Node& node, const std::vector<Strided>&,
              Launch& launch) {
  launch.op = FirstOccurrenceOp{node.elements()};
  launch.name = "first_occurrence " + to_string(node.shape);
}

void describe(const ops::Argsort& op, const Function& function, const Node& node, const std::vector<Strided>&,
              Launch& launch) {
  const Node& keys = function.nodes[node.inputs[0]];
  launch.op = ArgsortOp{node.elements() / node.shape.back(), keys.shape.back(), node.shape.back(), is_float(keys.dtype),
                        op.descends};
  launch.name = fmt::format("argsort {} first {}", to_string(keys.shape), node.shape.back());
}

void describe(const ops::Scan& op, const Function&, const Node& node, const std::vector<Strided>&, Launch& launch) {
  constexpr std::array kNames{"cumsum", "cummax", "linear_scan"};
  launch.op = ScanOp{product(node.shape, 0, op.axis),
                     node.shape[op.axis],
                     product(node.shape, op.axis + 1, node.rank()),
                     op.kind,
                     op.is_reversed,
                     node.dtype};
  launch.name = fmt::format("{} {} axis {}{}", kNames.at(static_cast<size_t>(op.kind)), to_string(node.shape), op.axis,
                            op.is_reversed ? " reversed" : "");
}

void describe(const ops::IndexCopy& op, const Function& function, const Node& node, const std::vector<Strided>&,
              Launch& launch) {
  const Dims& source = function.nodes[node.inputs[1]].shape;
  launch.op = IndexCopyOp{product(source, 0, op.axis), source[op.axis], node.shape[op.axis],
                          product(source, op.axis + 1, node.rank()), size_of(node.dtype)};
  launch.name = fmt::format("index_copy {} into {}", to_string(source), to_string(node.shape));
}

UnplacedLaunch lower_collective(const Function& function, const Node& node, UnplacedLaunch lowered) {
  const CollectiveOp op = collective_of(function, node);
  if (op.kind == CollectiveKind::send) lowered.operands.pop_back();
  if (lowered.operands.size() == 1) lowered.operands.push_back(lowered.operands[0]);
  lowered.launch.op = op;
  lowered.launch.name =
      fmt::format("{} of {} {} among {}", name_of(op.kind), op.elements(), name_of(op.dtype), op.group.size);
  return lowered;
}

}  // namespace

void note_writes(UnplacedLaunch& launch, const Group& group, const Storage& storage) {
  for (const Statement* statement : group.statements) {
    launch.written.insert(statement->writes.begin(), statement->writes.end());
    if (statement->kind == Statement::Kind::piece) launch.pieces.insert(statement->writes[0]);
  }
  for (const Statement* statement : group.statements) {
    for (const auto& [id, rows] : statement->reads) launch.pieces.erase(storage.buffer_of[id]);
  }
}

UnplacedLaunch lower_library_call(const Function& function, const Statement& statement, const Storage& storage,
                                  bool for_gpu) {
  const Node& node = function.nodes[statement.target];
  UnplacedLaunch result;
  std::vector<Strided> layouts;
  for (size_t i = 0; i < node.inputs.size() - (node.addend() != kNoNode ? 1 : 0); ++i) {
    layouts.push_back(operand_layout(function, node, i).value());
    const int buffer = storage.buffer_of[base_of(function, node.inputs[i])];
    result.operands.push_back({buffer, layouts[i].offset * size_of(storage.buffers[buffer].dtype)});
  }
  // Attention's optional inputs come last, so that its other operands keep their places.
  const auto first_optional =
      node.is_attention() ? result.operands.begin() + (node.is<ops::Attention>() ? 3 : 6) : result.operands.end();
  const std::vector<BufferOffset> optional(first_optional, result.operands.end());
  result.operands.erase(first_optional, result.operands.end());
  for (const int buffer : statement.writes) result.operands.push_back({buffer, 0});
  if (node.is<ops::Collective>()) return lower_collective(function, node, std::move(result));
  if (node.is<ops::Loop>()) {
    result.launch.op = GeneratedOp{-1};
    result.loop = statement.target;
    return result;
  }
  std::visit(
      [&]<class Kind>(const Kind& op) {
        if constexpr (Kind::kInfo.family == ops::library && !std::is_same_v<Kind, ops::Collective> &&
                      !std::is_same_v<Kind, ops::Result> && !std::is_same_v<Kind, ops::Loop> &&
                      !std::is_same_v<Kind, ops::ExpertMatmul>)
          describe(op, function, node, layouts, result.launch);
      },
      node.op);
  if (for_gpu || std::holds_alternative<AttentionOp>(result.launch.op)) result.operands.push_back({kNoBuffer, 0});
  result.operands.insert(result.operands.end(), optional.begin(), optional.end());
  return result;
}

}  // namespace scoria::inline compiler
