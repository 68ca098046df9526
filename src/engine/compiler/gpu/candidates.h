#pragma once

// The ways in which a GPU can run a library operation with our own kernels.

#include "engine/compiler/plan.h"

namespace scoria::gpu {

struct Stage {
  std::string name;
  KernelSource kernel;
  double flops = 0;  // That the whole launch executes, repeated products included.
  int64_t bytes = 0;
};

struct Candidate {
  std::string name;
  std::vector<Stage> stages;  // Kernels that run in turn, on the launch's operands.
  int64_t scratch_bytes = 0;  // For each instance.
  bool uses_matrix_unit = false;
  bool is_worth_timing = true;  // False if it is expected to lose by far.
};

constexpr std::string_view kPlainCandidate = "plain";

// The best guess comes first. The last is the plain one: slow, simple, and the others' reference.
std::vector<Candidate> candidates_for(const Launch& launch, const Architecture& gpu);
// Enough for any of them, and for a vendor's library.
int64_t scratch_bytes(const Launch& launch, const Architecture& gpu);

// What the best guess for one instance writes of the scores' gradient, and reads again.
int64_t stored_score_bytes(const AttentionOp& op, const Architecture& gpu);

// The launch's row epilogues as kernels of their own, for after a method that has stored all its results.
std::vector<Stage> row_epilogue_stages(const Launch& launch);
// That method, from its stages. The last one's bytes must be counted as if it had taken the epilogues itself.
std::vector<Stage> with_row_epilogues_apart(std::vector<Stage> stages, const Launch& launch);
// What taking the epilogue adds to the bytes of the kernel that makes its result, in one instance.
int64_t added_bytes(const RowEpilogue& epilogue, const Launch& launch);

// Each op's file defines its own.
template <class Kind>
std::vector<Candidate> candidates_of_op(const Kind& op, const Launch& launch, const Architecture& gpu) {
  std::vector<Candidate> candidates_for(const Kind&, const Launch&, const Architecture&);
  return candidates_for(op, launch, gpu);
}

inline bool has_matrix_unit_for(DType operands, const Architecture& gpu) {
  if (is_float8(operands)) return gpu.family.has_float8_matrix_unit;
  return operands == DType::f32 ? gpu.family.has_f32_matrix_unit : gpu.family.has_matrix_unit;
}
// The table's entries for one instance.
inline size_t entries_of(const Launch& launch) {
  return launch.extents.size() + launch.constants.size() / launch.instances;
}

}  // namespace scoria::gpu
