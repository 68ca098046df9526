#include <scoria/segments.h>

#include <algorithm>

#include "engine/graph/build.h"

namespace scoria {
namespace {

// The arguments of one call, checked.
class Segments {
 public:
  Segments(Tensor rows, Tensor ids, int64_t count, const char* operation)
      : ids_(as_ids(ids, operation)), shape_(dims_of(rows)) {
    if (const Dims leading = dims_of(ids); std::ranges::mismatch(leading, shape_).in1 != leading.end()) {
      reject("{}: the rows are {}, but must begin with the shape of the ids, {}", operation, to_string(shape_),
             to_string(leading));
    }
    if (count < 1 || count > INT32_MAX)
      reject("{}: there must be 1 to {} segments, not {}", operation, INT32_MAX, count);
    shape_.erase(shape_.begin(), shape_.begin() + ids.dim());
    shape_.insert(shape_.begin(), count);
    check_extents(shape_, operation);
  }

  Tensor sum(Tensor rows) const { return scatter({}, ids_, rows, shape_); }
  Tensor mean(Tensor rows) const { return sum(rows) / maximum(sizes(), 1); }
  Tensor max(Tensor rows) const {
    const Tensor largest = scatter({ReduceOp::max}, ids_, rows, shape_);
    return where(sizes() > 0, largest, 0);
  }

  // With the rank of the result.
  Tensor sizes() const {
    Dims column(shape_.size(), 1);
    column[0] = shape_[0];
    // Ones that are made from the ids, unlike a constant, let all calls on these ids share the count.
    const Tensor ones = (ids_ == ids_).to(DType::f32);  // NOLINT(misc-redundant-expression)
    return scatter({}, ids_, ones, {shape_[0]}).reshape(to_shape(column));
  }

 private:
  Tensor ids_;
  Dims shape_;  // Of the result.
};

}  // namespace

Tensor segment_sum(Tensor rows, Tensor ids, int64_t segments, Site site) {
  const At at(site);
  return Segments(rows, ids, segments, "segment_sum").sum(rows);
}

Tensor segment_mean(Tensor rows, Tensor ids, int64_t segments, Site site) {
  const At at(site);
  return Segments(rows, ids, segments, "segment_mean").mean(rows);
}

Tensor segment_max(Tensor rows, Tensor ids, int64_t segments, Site site) {
  const At at(site);
  return Segments(rows, ids, segments, "segment_max").max(rows);
}

Tensor segment_min(Tensor rows, Tensor ids, int64_t segments, Site site) {
  const At at(site);
  return 0 - Segments(rows, ids, segments, "segment_min").max(-rows.to(DType::f32));
}

Tensor segment_std(Tensor rows, Tensor ids, int64_t segments, Site site) {
  const At at(site);
  constexpr double kLeastVariance = 1e-5;
  const Segments of(rows, ids, segments, "segment_std");
  // The deviations sum to zero, so no gradient comes through the mean.
  const Tensor variance = of.mean(square(rows - embedding(ids, of.mean(rows).detach())));
  return where(variance <= kLeastVariance, 0, sqrt(maximum(variance, kLeastVariance)));
}

Tensor segment_sizes(Tensor ids, int64_t segments, Site site) {
  const At at(site);
  return Segments(ids, ids, segments, "segment_sizes").sizes();
}

}  // namespace scoria
