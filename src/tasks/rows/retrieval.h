#pragma once

#include <scoria/tensor.h>

namespace scoria::rows {

struct Retrieved {
  Tensor ids, scores;  // [rows, count], the best first
};

// Exactly the `count` items with the largest inner product with any of a row's interests [rows, interests, width].
// Item 0 is padding, and is never among them.
Retrieved retrieve(Tensor interests, Tensor items, int64_t count);

}  // namespace scoria::rows
