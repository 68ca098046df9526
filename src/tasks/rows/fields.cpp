// The fields and histories of <scoria/ranking.h>.
#include <scoria/ranking.h>

#include "engine/graph/build.h"

namespace scoria::rec {
namespace {

int64_t first_slot_of(const Columns& columns, int field) {
  int64_t first = 0;
  for (int i = 0; i < field; ++i) first += columns.fields[i].length;
  return first;
}

}  // namespace

Tensor ids_of(const Batch& batch, int field, Site site) {
  const At at(site);
  const Columns& columns = batch.columns;
  if (!is_below(field, columns.fields.size()))
    reject("this model needs {} slots, and the rows have {}", field + 1, columns.fields.size());
  const Columns::Field& own = columns.fields[field];
  const Tensor ids = batch.ids.narrow(1, first_slot_of(columns, field), own.length);
  return own.first_id > 1 ? where(ids > 0, ids - (own.first_id - 1), ids).to(DType::i32) : ids;
}

Tensor pooled(Tensor vectors, const Batch& batch, Reduction reduction, Site site) {
  const At at(site);
  const std::vector<Columns::Field>& fields = batch.columns.fields;
  // A workload makes its own batch, which may name no fields.
  if (fields.empty() || std::ssize(fields) == batch.columns.slots) return vectors;
  std::vector<Tensor> pieces;
  for (int64_t field = 0, first = 0; field < std::ssize(fields);) {
    // Neighbours of one length are taken together.
    const int64_t length = fields[field].length, start = field;
    while (field < std::ssize(fields) && fields[field].length == length) ++field;
    const auto run_of = [&](Tensor x) {
      return x.narrow(1, first, (field - start) * length).unflatten(1, {-1, length});
    };
    Tensor sums = run_of(vectors).sum(2);
    if (reduction == Reduction::mean && length > 1)
      sums /= maximum(run_of(batch.ids >= 0).to(DType::f32).sum(2, true), 1);
    pieces.push_back(sums);
    first += (field - start) * length;
  }
  return cat(pieces, 1);
}

Tensor field_vectors(Scope name, const Batch& batch, int64_t width, const EmbeddingOptions& options, Init of_dense,
                     Site site) {
  const At at(site);
  const Columns& columns = batch.columns;
  std::vector<Tensor> pieces;
  if (columns.slots > 0) {
    const Tensor vectors = Embedding(name, columns.ids, width, options)(batch.ids);
    if (columns.dense_scales_ids) return vectors * batch.dense.unsqueeze(2);
    pieces.push_back(pooled(vectors, batch));
  }
  if (columns.dense > 0)
    pieces.push_back(batch.dense.unsqueeze(2) * param(name / "dense", {columns.dense, width}, of_dense));
  return cat(pieces, 1);
}

Tensor flat_features(Scope root, const Batch& batch, int64_t width, Site site) {
  const At at(site);
  if (batch.columns.slots == 0) return batch.dense;
  const Embedding table(root / "embedding", batch.columns.ids, width, {truncated_normal(0.01), /*pads=*/true});
  return cat({pooled(table(batch.ids), batch).flatten(1), batch.dense}, 1);
}

// The square of a sum has each pair twice, and each square once.
Tensor pairwise_sum(Tensor fields, Site site) {
  const At at(site);
  return 0.5 * (square(fields.sum(1)) - square(fields).sum(1)).sum(1, true);
}

Tensor above_diagonal(Tensor x, Site site) {
  const At at(site);
  const int64_t count = x.size(1);
  if (count < 2) reject("this model needs two fields or more");
  std::vector<Tensor> pieces;
  for (int64_t row = 0; row + 1 < count; ++row)
    pieces.push_back(x.narrow(1, row, 1).squeeze(1).narrow(1, row + 1, count - row - 1));
  return cat(pieces, 1);
}

Behaviour::Behaviour(const Batch& batch, std::vector<int64_t> widths, Site site)
    : batch_(batch), widths_(std::move(widths)) {
  const At at(site);
  const std::vector<Columns::Field>& fields = batch.columns.fields;
  for (int i = 0; i < std::ssize(fields); ++i) {
    if (fields[i].target >= 0 && (fields_.empty() || fields[i].length == fields[fields_[0]].length))
      fields_.push_back(i);
  }
  if (fields_.empty())
    reject("this model needs a history, and the rows have none; scoria rec convert --history gives one");
  if (widths_.empty()) reject("a history needs a width");
  widths_.resize(fields_.size(), widths_.back());
}

Tensor Behaviour::vectors(Scope name, EmbeddingOptions options, Ids ids) const {
  const bool is_glorot = options.init.kind == Init::Kind::custom && options.init.function == nullptr;
  std::vector<Tensor> pieces;
  for (int i = 0; i < std::ssize(fields_); ++i) {
    const Columns::Field& field = batch_.columns.fields[fields_[i]];
    if (is_glorot) options.init = xavier_uniform(field.count, widths_[i]);
    Tensor own = ids == Ids::target ? ids_of(batch_, field.target).narrow(1, 0, 1) : ids_of(batch_, fields_[i]);
    if (ids == Ids::random) own = (1 + rand(name / i, own.shape()) * (field.count - 1)).to(DType::i32);
    pieces.push_back(Embedding(name / i, field.count, widths_[i], options)(own));
  }
  return cat(pieces, 2);
}

Tensor Behaviour::history(Scope name, EmbeddingOptions options, Site site) const {
  const At at(site);
  return vectors(name, options, Ids::history);
}

Tensor Behaviour::target(Scope name, EmbeddingOptions options, Site site) const {
  const At at(site);
  return vectors(name, options, Ids::target).squeeze(1);
}

Tensor Behaviour::negatives(Scope name, EmbeddingOptions options, Site site) const {
  const At at(site);
  return vectors(name, options, Ids::random);
}

Tensor Behaviour::is_item(Site site) const {
  const At at(site);
  return (ids_of(batch_, fields_[0]) >= 0).unsqueeze(2);
}

Tensor Behaviour::target_bias(Scope name, Site site) const {
  const At at(site);
  const Columns::Field& field = batch_.columns.fields[fields_[0]];
  return Embedding(name, field.count, 1, {zeros})(ids_of(batch_, field.target).narrow(1, 0, 1)).squeeze(1);
}

Tensor Behaviour::with_context(Scope root, Tensor x, Site site) const {
  const At at(site);
  return batch_.columns.is_table() ? cat({x, flat_features(root, batch_)}, 1) : x;
}

}  // namespace scoria::rec
