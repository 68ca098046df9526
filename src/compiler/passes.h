#pragma once

// Each pass gives a function that computes the same, in the order that it should run. `optimize` applies them all.

#include "compiler/plan.h"

namespace scoria {

// Drops what no output or assignment needs.
Function prune(const Function& function);
// Also merges equal nodes, and drops casts, reshapes and gradient markers that change nothing.
// It never looks at a constant's value, so that a hyperparameter cannot change the kernels.
Function simplify(const Function& function);

// Gives matmul and attention operands of a 16-bit type. Results have it too, except weight gradients and, on a CPU,
// products that are added to each other. A CPU has no products in f16, so there the values are only rounded.
Function use_narrow_operands(const Function& function, DType type, bool for_gpu);
// Lets a matmul read operands that are stored in one 16-bit type as they are. Their products are exact in f32.
Function use_stored_operands(const Function& function);

// Lets the backward pass compute element-wise results again from the matmul outputs and reductions that they came from.
Function recompute(const Function& function);

// Runs the work on each transient tensor, forward and backward together, a block of rows at a time.
Function block_transients(Function function, DType precision, const Target& target);
// Does the same for all that depends on the batch.
Function block_batch(const Function& function, const Target& target);

// Adds each term of a sum as soon as it exists, and lets matmuls add into the sum itself.
Function accumulate_in_place(const Function& function);
// Splits a reduction with few results in two, so that the first half has rows to share out.
Function split_reductions(const Function& function, bool for_gpu);
// Copies library operands that strides cannot describe, and gives every output and assignment a node of its own.
Function insert_copies(const Function& function);

// use_narrow_operands and use_stored_operands, as far as they apply.
Function choose_types(const Function& function, DType precision, const Target& target);
Function optimize(const Program& program, const Function& function, const Target& target);

}  // namespace scoria
