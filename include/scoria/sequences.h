#pragma once

// Attention with a bias or dropout, and sorting, composed from the operations of tensor.h.

#include <scoria/recipe.h>

#pragma GCC visibility push(default)
namespace scoria {

struct BiasedAttentionOptions {
  Tensor bias;         // Added to the scaled scores. It broadcasts to [batch, heads, queries, keys].
  double dropout = 0;  // Of the weights, in training.
  bool causal = false;
  double scale = 0;  // 0: 1 / sqrt(head size).
};
// q, k and v are [batch, positions, heads, head size]; `name` seeds the dropout. The scores are stored whole, unless
// there is neither a bias nor dropout: then this is `attention`.
Tensor biased_attention(Scope name, Tensor q, Tensor k, Tensor v, const BiasedAttentionOptions& options = {},
                        Site site = {});

#ifdef SCORIA_FEWER_NAMES
Tensor argsort(Tensor x, int axis = -1, bool descending = false, Site site = {});
#endif
// Where each key lands when the last axis is sorted: the inverse of argsort's permutation.
Tensor sorted_places(Tensor keys, Site site = {});

// Rows of x [..., rows, width] by index [..., count]. An index out of range reads zeros. Unlike gather's, the gradient
// takes linear time, but a batch that is shared among devices is exchanged.
Tensor take_rows(Tensor x, Tensor index, Site site = {});

}  // namespace scoria
#pragma GCC visibility pop
