#pragma once

// Each pass gives a function that computes the same, in the order that it should run. `optimize` applies them all.

#include "engine/compiler/plan.h"

namespace scoria::inline compiler {

// Drops what no output or assignment needs.
Function prune(const Function& function);
// Also merges equal nodes, and drops casts, reshapes and gradient markers that change nothing.
// It never looks at a constant's value, so that a hyperparameter cannot change the kernels.
Function simplify(const Function& function);

// Gives matmul and attention operands of a 16-bit type. Results have it too, except weight gradients and, without
// `as_gpu`, products that are added to each other. A CPU has no products in f16, so there the values are only rounded.
Function use_narrow_operands(const Function& function, DType type, bool as_gpu);
// Rounds the residual stream of a model's blocks to bf16, and its gradient.
Function round_residuals(const Function& function);
// Lets the backward pass get the input of a norm or a square back from the bf16 operand that was made of it.
Function recover_inputs(const Function& function);
// Lets a matmul read operands that are stored in one 16-bit type as they are. Their products are exact in f32.
// A scatter reads rows of bf16 likewise.
Function use_stored_operands(const Function& function);
// On a CPU, an f32 matmul widens bf16 weights as it reads them, which halves their traffic and makes no copy.
Function use_stored_weights(const Function& function);
// For a GPU that multiplies 8-bit floats: a matmul of two pieces of state in e4m3 reads them as they are.
Function use_stored_float8(const Function& function);

// What copying a weight moves, in elements of 16 bits: it is read in f32, and written.
constexpr int64_t kCostOfWeightCopy = 3;
// Makes one matmul of a sum of them, where that moves fewer bytes.
Function join_products(const Function& function);
// Interleaves the columns of a gated unit's layers, or of a rotated head's halves, so that an epilogue can combine
// them.
Function pair_columns(const Function& function);
// Moves a matmul past smaller ones, so that what reads it can be its epilogue.
Function sink_matmuls(const Function& function);
// Moves the work on a result up to the operation that makes it, for the same end.
Function raise_epilogues(const Function& function);
// Takes the maximum and the softmax of a matmul's long rows in segments, which can be its epilogue.
Function reduce_by_segments(const Function& function);
// Those five, which are for a GPU. The first two copy weights.
Function arrange_matmuls(const Function& function, bool may_copy_weights = true);
// Chooses what the backward pass keeps of the forward one, and lets it compute the other element-wise results again.
Function recompute(const Function& function);

// Runs the work on each transient tensor, forward and backward together, a block of rows at a time.
Function block_transients(Function function, DType precision, const Target& target);
// Does the same for all that depends on the batch.
Function block_batch(const Function& function, const Target& target);

// And in just two blocks, whose nodes say which they belong to. A batch of one row stays whole.
Function halve_batch(const Function& function);

// Sorts rows by their experts, and makes grouped matmuls of the experts' products. Between ranks, wide rows travel in
// `precision`.
Function group_by_expert(const Function& function, DType precision, int rank = 0);

// Adds each term of a sum as soon as it exists, and lets matmuls add into the sum itself.
Function accumulate_in_place(const Function& function);
// Splits a reduction with few results in two, so that the first half has rows to share out.
Function split_reductions(const Function& function, bool for_gpu);
// Copies library operands that strides cannot describe, and gives every output and assignment a node of its own.
Function insert_copies(const Function& function);

// The passes that round, as far as they apply to the precision and the target.
Function choose_types(const Function& function, DType precision, const Target& target);
Function optimize(const Program& program, const Function& function, const Target& target);

}  // namespace scoria::inline compiler
