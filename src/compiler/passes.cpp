#include "compiler/passes.h"

namespace scoria {

Function choose_types(const Function& function, DType precision, const Target& target) {
  const Function result =
      precision == DType::f32 ? function : use_narrow_operands(function, precision, target.gpu.has_value());
  return target.gpu ? use_stored_operands(result) : result;
}

Function optimize(const Program& program, const Function& function, const Target& target) {
  Function result = function;
  if (!program.is_scheduled) {
    result = choose_types(simplify(result), program.precision, target);
    // Nothing is simplified after this, which would merge what blocking computes twice on purpose.
    result = block_batch(block_transients(std::move(result), program.precision, target), target);
    result = accumulate_in_place(target.gpu ? recompute(result) : result);
  }
  return insert_copies(split_reductions(result, target.gpu.has_value()));
}

}  // namespace scoria
