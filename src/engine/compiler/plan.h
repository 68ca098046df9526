#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "engine/compiler/gpu/architecture.h"
#include "engine/compiler/library_ops.h"
#include "engine/graph/graph.h"

namespace scoria::inline compiler {

// What the compiler needs to know of a device.
struct Target {
  std::string name;                         // "x86-64-v4".
  std::vector<std::string> compiler_flags;  // For generated kernels.
  DType fastest_precision = DType::f32;
  bool is_faster_in_int16 = false;
  int lanes = 1;                 // Floats in a vector.
  int64_t batch_block_rows = 0;  // Run a batch in parts of about this many rows. 0: whole.
  int64_t transient_bytes = 0;   // The size of one block of a transient tensor.
  std::function<int64_t(const AttentionOp&)> attention_scratch_bytes;  // On a CPU.
  std::optional<gpu::Architecture> gpu;
  bool allows_tf32 = false;  // Only for a GPU that has it.
};

// A tensor of 16-bit elements, from which Hopper's TMA copies boxes to shared memory.
struct TensorMap {
  struct Axis {
    int64_t extent = 1, stride = 1;  // In elements.
    int64_t box = 1;
  };
  int operand = 0;           // Among all of the launch's.
  std::array<Axis, 4> axes;  // The first is contiguous, and its box has 64 or 128 bytes.
  int64_t offset = 0;        // Bytes into the operand.
};

// The body of one kernel. On a CPU its entry point computes the rows [begin, end):
//   void KERNEL(void* const* operands, const int32_t* constants, int64_t begin, int64_t end)
// On a GPU it is called as kernels/common/call.h says, with a workgroup for each of `rows`.
struct KernelSource {
  std::string text;
  int64_t rows = 1;
  int64_t work = 0;  // Roughly its element operations, for deciding how finely to share it out.
  int threads = 0;   // Of a workgroup; 0 on a CPU.
  int waves = 1;     // That must fit one SIMD's registers together.
  // On a GPU, the one of kernels/ that it calls into. An edit to another does not compile it again.
  std::string_view header;
  int64_t shared_bytes = 0;  // Of its LARGE_SHARED variable, if it has one. At most Architecture::shared_bytes.
  std::vector<TensorMap> tensor_maps;

  // One of kernels/hopper. A workgroup on each compute unit takes many of the `rows`.
  bool is_persistent() const { return !tensor_maps.empty(); }
};

// What its launch must give it. On AMD all is static.
inline int64_t dynamic_shared_bytes(const KernelSource& kernel, const gpu::Architecture& gpu) {
  return gpu.is_amd() ? 0 : kernel.shared_bytes;
}

inline bool is_communication(const Operation& op) {
  return std::holds_alternative<CollectiveOp>(op) || std::holds_alternative<WaitOp>(op);
}

// Of a plain or a grouped matmul. Else null.
auto* product_of(auto& operation) {
  auto* grouped = std::get_if<GroupedMatmulOp>(&operation);
  return grouped != nullptr ? &grouped->product : std::get_if<MatmulOp>(&operation);
}

inline std::span<const RowEpilogue> row_epilogues_of(const Operation& op) {
  if (const auto* matmul = std::get_if<MatmulOp>(&op)) return matmul->row_epilogues;
  if (const auto* attention = std::get_if<AttentionOp>(&op)) return attention->row_epilogues;
  return {};
}

inline int operands_of(std::span<const RowEpilogue> epilogues) {
  int count = 0;
  for (const RowEpilogue& epilogue : epilogues) count += epilogue.operands;
  return count;
}

// What a launch may touch of one operand.
struct Extent {
  enum class Use : uint8_t { read, written, scratch };
  DType dtype = DType::f32;
  int64_t bytes = 0;
  Use use = Use::read;
};

struct Launch {
  Operation op;
  int instances = 1;               // On a GPU, equal and independent operations share a launch.
  std::vector<int64_t> operands;   // Byte offsets into the arena: those of each instance in turn.
  std::vector<int32_t> constants;  // Likewise. Floats are given as their bits.
  std::vector<Extent> extents;     // Of one instance's operands.
  std::string name;                // What it computes, with shapes. Equal work has equal names.
  std::string place;               // The recipe's line.
  Origin origin;
  int64_t repeats = 1;  // In one call of its function: the turns of the loops around it.
  double flops = 0;     // Of products and attention, counting only what the mask keeps.
  int64_t bytes_moved = 0;
  int64_t shared_bytes = 0;  // Left out of those: operands of a matmul that another instance reads at the same time.
};

struct Slot : TensorInfo {
  int64_t offset = 0;
};

// The launches [first, end) run `count` times.
struct PlannedLoop {
  int64_t first = 0, end = 0, count = 1;
};

struct FunctionPlan {
  std::map<std::string, Slot> inputs, outputs;
  std::vector<Launch> launches;
  std::vector<PlannedLoop> loops;  // By their first launch. One that lies in another begins later than that.

  // Calls `visit` with the number of each launch, as often and in the order that they run.
  void for_each_run(const std::function<void(int64_t)>& visit) const;
};

// Everything lies in one arena: state, then inputs and outputs, then the workspace that the functions share.
struct Plan {
  std::map<std::string, Slot> state;
  std::map<std::string, FunctionPlan> functions;
  std::vector<KernelSource> kernels;  // Each distinct kernel once.
  int64_t state_bytes = 0;
  int64_t workspace_offset = 0;
  int64_t arena_bytes = 0;
  bool keeps_state_on_host = false;  // A GPU then reaches the first `state_bytes` over its bus, and does not hold them.
};

// Plans the named functions, or all if none is named. State that none of them touches is left out.
// It allocates no tensor and starts no compiler.
Plan compile(const Program& program, const Target& target, const std::vector<std::string>& functions = {});

}  // namespace scoria::inline compiler
