// Reading and writing by indices.
#include <scoria/functions.h>

#include "engine/graph/build.h"

namespace scoria {
namespace {

// Up to so many indices a row are compared with every place. That fuses, and ranks can share out its batch.
constexpr int64_t kFewIndices = 16;

void check_index(const char* operation, Tensor x, int axis, Tensor index) {
  Dims dims = dims_of(x);
  if (index.dim() == x.dim()) dims[resolve_axis(axis, dims, operation)] = index.size(axis);
  if (dims != dims_of(index))
    reject("{}: the index {} must match {} on every axis but {}", operation, to_string(dims_of(index)),
           to_string(dims_of(x)), axis);
}

// Both have the indexed axis last.
Tensor flat_places(Tensor x, Tensor index) {
  require(x.numel() <= INT32_MAX, "scatter: the tensor has more elements than an index can count");
  Shape rows = x.shape();
  rows[-1] = 1;
  const Tensor starts = arange(rows.numel()).reshape(rows) * x.size(-1);
  return where((index >= 0) & (index < x.size(-1)), starts + index, -1).flatten();
}

}  // namespace

Tensor Tensor::operator[](Tensor rows) const {
  const At at(Site(nullptr, 0));
  if (rows.dtype() == DType::boolean)
    reject("x[mask] would have a shape that depends on values; use where(mask, x, 0), or masked_fill");
  return embedding(scoria::where(rows < 0, rows + size(0), rows), *this);
}

Tensor index_select(Tensor x, int axis, Tensor index, Site site) {
  const At at(site);
  require(index.dim() <= 1, "index_select: the index must have one axis");
  return slices_at(x, axis, index.flatten());
}

Tensor take_along_dim(Tensor x, Tensor index, int axis, Site site) {
  const At at(site);
  require(index.dim() == x.dim(), "take_along_dim: the index must have as many axes as the tensor");
  Shape of_x = x.shape(), of_index = index.shape();
  of_x[axis] = of_index[axis] = 1;
  of_x = of_index = to_shape(broadcast_shapes(to_dims(of_x), to_dims(of_index), "take_along_dim"));
  of_x[axis] = of_index[axis] = -1;
  return gather(x.expand(of_x), axis, index.expand(of_index));
}

Tensor index_add(Tensor x, int axis, Tensor index, Tensor source, Site site) {
  const At at(site);
  const Tensor sum = movedim(index_add(movedim(x, axis, 0), index.flatten(), movedim(source, axis, 0)), 0, axis);
  return is_float(x.dtype()) ? sum : sum.to(x.dtype());
}

Tensor index_copy(Tensor x, int axis, Tensor index, Tensor source, Site site) {
  const At at(site);
  return copy_at(x, axis, index, source);
}

Tensor scatter(Tensor x, int axis, Tensor index, const Operand& source) {
  const At at(source.number.site);
  check_index("scatter", x, axis, index);
  const Tensor values =
      movedim((source.is_number ? full({}, source.number) : source.tensor).expand(index.shape()), axis, -1);
  const Tensor ids = as_ids(movedim(index, axis, -1), "scatter");
  Tensor rows = movedim(x, axis, -1);
  if (ids.size(-1) > kFewIndices)
    return movedim(copy_at(rows.flatten(), 0, flat_places(rows, ids), values.flatten()).view_as(rows), -1, axis);
  for (int64_t i = 0; i < ids.size(-1); ++i)
    rows = masked_fill(rows, arange(rows.size(-1)) == ids.narrow(-1, i, 1), values.narrow(-1, i, 1));
  return movedim(rows, -1, axis);
}

Tensor scatter_add(Tensor x, int axis, Tensor index, Tensor source, Site site) {
  const At at(site);
  check_index("scatter_add", x, axis, index);
  const Tensor rows = movedim(x, axis, -1), ids = as_ids(movedim(index, axis, -1), "scatter_add"),
               values = movedim(source.expand(index.shape()), axis, -1);
  if (ids.size(-1) > kFewIndices)
    return movedim(index_add(rows.flatten(), 0, flat_places(rows, ids), values.flatten()).view_as(rows), -1, axis);
  return movedim(rows + where(arange(rows.size(-1)) == ids.unsqueeze(-1), values.unsqueeze(-1), 0).sum(-2), -1, axis);
}

Tensor bincount(Tensor x, int64_t length, Site site) {
  const At at(site);
  require(x.numel() <= 1 << 24, "bincount: it counts at most 16,777,216 values");
  return scatter({}, as_ids(x, "bincount"), full(x.shape(), 1.0), {length}).to(DType::i32);
}

}  // namespace scoria
