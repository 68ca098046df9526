#pragma once

#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "compiler/library_ops.h"
#include "graph/graph.h"

namespace scoria {

// What the compiler needs to know of a device.
struct Target {
  std::string name;                         // "x86-64-v4".
  std::vector<std::string> compiler_flags;  // For generated kernels.
  int lanes = 1;                            // Floats in a vector.
  int64_t batch_block_rows = 0;             // Run a batch in parts of about this many rows. 0: whole.
  int64_t transient_bytes = 0;              // The size of one block of a transient tensor.
  std::function<int64_t(const AttentionOp&)> attention_scratch_bytes;
};

// Generated source for one kernel. Its entry point computes the rows [begin, end):
//   void KERNEL(void* const* operands, const int32_t* constants, int64_t begin, int64_t end)
struct KernelSource {
  std::string text;
  int64_t rows = 1;
  int64_t work = 0;  // Roughly its element operations, for deciding how finely to share it out.
};

struct GeneratedOp {
  int kernel = 0;                  // Index into Plan::kernels.
  std::vector<int32_t> constants;  // Floats as their bits.
};

struct Launch {
  std::variant<GeneratedOp, MatmulOp, AttentionOp, ScatterAddOp> op;
  std::vector<int64_t> operands;  // Byte offsets into the arena.
  std::string name;               // What it computes, with shapes. Equal work has equal names.
  std::string place;              // The recipe's line.
  Origin origin;
  double flops = 0;  // Of matmul and attention, counting only what the mask keeps.
  int64_t bytes_moved = 0;
};

struct Slot : TensorInfo {
  int64_t offset = 0;
};

struct FunctionPlan {
  std::map<std::string, Slot> inputs, outputs;
  std::vector<Launch> launches;
};

// Everything lies in one arena: state, then inputs and outputs, then the workspace that the functions share.
struct Plan {
  std::map<std::string, Slot> state;
  std::map<std::string, FunctionPlan> functions;
  std::vector<KernelSource> kernels;  // Each distinct kernel once.
  int64_t state_bytes = 0;
  int64_t arena_bytes = 0;
};

// Plans the named functions, or all if none is named. State that none of them touches is left out.
// It allocates no tensor and starts no compiler.
Plan compile(const Program& program, const Target& target, const std::vector<std::string>& functions = {});

}  // namespace scoria
