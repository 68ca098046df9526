#pragma once

// Reductions over the rows that share an id, as a graph network needs to collect its edges at their nodes.

#include <scoria/tensor.h>

#pragma GCC visibility push(default)
namespace scoria {

// `rows` is [ids' shape.., columns..] and the result is f32 [segments, columns..]. The ids may come in any order, and a
// row whose id is out of range is left out. An empty segment gives zero, as in PyTorch Geometric.
Tensor segment_sum(Tensor rows, Tensor ids, int64_t segments, Site site = {});
Tensor segment_mean(Tensor rows, Tensor ids, int64_t segments, Site site = {});
// Rows that tie share the gradient.
Tensor segment_max(Tensor rows, Tensor ids, int64_t segments, Site site = {});
Tensor segment_min(Tensor rows, Tensor ids, int64_t segments, Site site = {});
// Of the population. A variance up to 1e-5 gives zero, as in PyTorch Geometric, which keeps the gradient finite.
Tensor segment_std(Tensor rows, Tensor ids, int64_t segments, Site site = {});

// How often each id occurs, as f32 [segments].
Tensor segment_sizes(Tensor ids, int64_t segments, Site site = {});

}  // namespace scoria
#pragma GCC visibility pop
