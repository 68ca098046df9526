#include "engine/compiler/passes.h"

#include "base/environment.h"
#include "base/error.h"
#include "engine/compiler/loops.h"

namespace scoria::inline compiler {
namespace {

// A CPU works on blocks that stay in its caches, so there rounding would only add work. f16 lacks the range.
bool keeps_activations_in_bf16(DType precision, const Target& target) {
  const std::string choice = environment_variable("SCORIA_ACTIVATIONS").value_or("auto");
  if (choice != "auto" && choice != "bf16" && choice != "fp32")
    refuse("SCORIA_ACTIVATIONS is '{}'; it must be auto, bf16 or fp32", choice);
  return precision == DType::bf16 && (choice == "auto" ? target.gpu.has_value() : choice == "bf16");
}

}  // namespace

Function choose_types(const Function& function, DType precision, const Target& target) {
  Function result = target.gpu && target.gpu->family.has_float8_matrix_unit ? use_stored_float8(function) : function;
  if (keeps_activations_in_bf16(precision, target)) {
    result = recover_inputs(use_narrow_operands(round_residuals(result), precision, /*as_gpu=*/true));
  } else if (precision != DType::f32) {
    result = use_narrow_operands(result, precision, target.gpu.has_value());
  }
  if (target.gpu) return use_stored_operands(result);
  return precision == DType::f32 ? use_stored_weights(result) : result;
}

Function arrange_matmuls(const Function& function, bool may_copy_weights) {
  const Function arranged = sink_matmuls(may_copy_weights ? pair_columns(join_products(function)) : function);
  return raise_epilogues(reduce_by_segments(arranged));
}

Function optimize(const Program& program, const Function& function, const Target& target) {
  Function result = function;
  if (!program.is_scheduled) {
    result = choose_types(simplify(result), program.precision, target);
    // Nothing is simplified after this, which would merge what blocking computes twice on purpose.
    result = block_batch(block_transients(std::move(result), program.precision, target), target);
  }
  result = group_by_expert(result, program.precision);
  if (!program.is_scheduled) result = accumulate_in_place(target.gpu ? recompute(arrange_matmuls(result)) : result);
  return insert_copies(split_reductions(merge_loops(result), target.gpu.has_value()));
}

}  // namespace scoria::inline compiler
