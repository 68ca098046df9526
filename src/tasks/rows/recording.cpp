#include "tasks/rows/recording.h"

#include <scoria/functions.h>
#include <scoria/rec.h>

#include "base/text.h"
#include "engine/graph/build.h"
#include "engine/nn/sparse_adam.h"
#include "tasks/rows/retrieval.h"

namespace scoria::rows {
namespace {

using namespace rec;

class ModelRecording;
thread_local ModelRecording* active_recording = nullptr;

class ModelRecording {
 public:
  ModelRecording(ModelRecorder& recorder, const Model& model, const ModelSizes& sizes)
      : recorder_(recorder),
        model_(model),
        sizes_(sizes),
        columns_(model.columns()),
        options_{sizes.is_lazy, sizes.clip_norm < 0 ? model.clip_norm : sizes.clip_norm, model.decayed, model.decay} {
    if (recorder.options().keeps_gradients)
      options_.keep_gradient = [&](Param p, Tensor gradient) { recorder.keep_gradient(p, gradient); };
    active_recording = this;
  }
  ~ModelRecording() { active_recording = nullptr; }
  ModelRecording(const ModelRecording&) = delete;
  ModelRecording& operator=(const ModelRecording&) = delete;

  ModelFacts run() {
    check_columns();
    recorder_.record_clocked("micro_step", [&] { train(); });
    recorder_.record("evaluate", [&] { evaluate(); }, /*training=*/false);
    if (!sizes_.is_lazy && !tables_.empty()) recorder_.record("settle", [&] { settle(); });
    ModelFacts result{{columns_.slots, columns_.dense, std::max<int64_t>(columns_.ids, 1), labels(),
                       columns_.takes_log_of_dense, is_retrieval() ? columns_.negatives : 0},
                      {},
                      model_.loss_name,
                      model_.logs_accuracy};
    for (const int table : tables_) result.tables.insert(recorder_.program().state[table].name);
    return result;
  }

  Tensor declare_table(Scope name, const Shape& shape, Init init) {
    const Tensor table =
        param(name, shape, sizes_.table_deviation > 0 ? truncated_normal(sizes_.table_deviation) : init);
    tables_.insert(node_of(table).state());
    return table;
  }

  Tensor look_up(Tensor table, Tensor ids) { return training() ? adam_->look_up(table, ids) : embedding(ids, table); }

 private:
  bool is_retrieval() const { return model_.retrieve != nullptr; }
  std::vector<std::string> labels() const { return split(is_retrieval() ? "" : columns_.labels, ','); }

  void check_columns() const {
    const auto require_that = [&](bool condition, const char* what) {
      if (!condition) refuse("{}: {}", recorder_.file(), what);
    };
    require_that((model_.rank == nullptr) == is_retrieval(), "SCORIA_REC_MODEL needs either .rank or .retrieve");
    require_that(columns_.slots >= 0 && columns_.dense >= 0 && columns_.slots + columns_.dense > 0,
                 "it needs a slot or a dense value, and no count of them may be negative");
    require_that(columns_.slots == 0 || (columns_.ids >= 2 && columns_.ids <= INT32_MAX),
                 "a table must have from 2 to 2,147,483,647 rows");
    require_that(is_retrieval() || !labels().empty(), "it names no label");
    require_that(!is_retrieval() || (columns_.negatives >= 1 && columns_.negatives < columns_.ids),
                 "the negatives must be at least 1, and fewer than the items");
  }

  Tensor rows_of(const char* name, int64_t width, DType dtype = DType::f32) const {
    return recorder_.input(name, {training() ? sizes_.train_batch : sizes_.infer_batch, std::max<int64_t>(width, 1)},
                           dtype, {AxisRole::batch});
  }

  Tensor checked(Tensor x, const Dims& expected, const char* what) const {
    if (!x.defined() || dims_of(x) != expected) {
      refuse("{}: the {} must have the shape {}, not {}", recorder_.file(), what, to_string(expected),
             x.defined() ? to_string(dims_of(x)) : "none");
    }
    return x.to(DType::f32, trainer_site());
  }

  Tensor rank() const {
    Batch batch{columns_, rows_of("ids", columns_.slots, DType::i32), rows_of("dense", columns_.dense),
                rows_of("labels", std::ssize(labels())), rows_of("weights", 1)};
    if (sizes_.is_served && columns_.takes_log_of_dense) batch.dense = log1p(batch.dense);
    const Scores scores = model_.rank(Scope(), batch);
    recorder_.output("probabilities", checked(scores.probabilities, dims_of(batch.labels), "probabilities"));
    return scores.losses;
  }

  Interests find_interests() const {
    Histories batch{columns_, rows_of("ids", columns_.slots, DType::i32)};
    if (training()) {
      batch.targets = rows_of("targets", 1, DType::i32).squeeze(1);
      batch.log_q_of_targets = rows_of("log_q_of_targets", 1).squeeze(1);
      batch.negatives = recorder_.input("negatives", {columns_.negatives}, DType::i32);
      batch.log_q_of_negatives = recorder_.input("log_q_of_negatives", {columns_.negatives}, DType::f32);
    }
    return model_.retrieve(Scope(), batch);
  }

  void train() {
    adam_.emplace(options_);
    const Tensor losses = checked(is_retrieval() ? find_interests().losses : rank(), {sizes_.train_batch}, "losses");
    const At at(trainer_site());
    const Tensor weights = rows_of("weights", 1).squeeze(1), loss = (losses * weights).sum() / weights.sum();
    recorder_.output("loss", loss);
    adam_->step(loss);
  }

  void evaluate() const {
    if (!is_retrieval()) return static_cast<void>(rank());
    const Interests interests = find_interests();
    const At at(trainer_site());
    const Tensor items = interests.items.weights(), vectors = interests.vectors;
    checked(vectors, {sizes_.infer_batch, vectors.size(1), items.size(1)}, "interests");
    const Retrieved best = retrieve(vectors, items, std::min(sizes_.top_n, items.size(0) - 1));
    recorder_.output("items", best.ids);
    recorder_.output("scores", best.scores);
  }

  void settle() const {
    const At at(trainer_site());
    for (const int table : tables_) SparseAdam::settle(Param(table, {}));
  }

  ModelRecorder& recorder_;
  const Model& model_;
  const ModelSizes& sizes_;
  Columns columns_;
  SparseAdamOptions options_;
  std::optional<SparseAdam> adam_;
  std::set<int> tables_;
};

}  // namespace

std::string record_here(ModelRecorder& recorder, const void* definition, std::string_view sizes) {
  const auto chosen = from_bytes<ModelSizes>(sizes);
  return to_bytes(ModelRecording(recorder, *static_cast<const Model*>(definition), chosen).run());
}

}  // namespace scoria::rows

namespace scoria::rec {

using rows::active_recording;

Embedding::Embedding(Scope name, int64_t count, int64_t width, const EmbeddingOptions& options, Site site)
    : pads_(options.pads) {
  const At at(site);
  // In a recipe or a workload, it is a parameter like any other.
  weights_ = active_recording != nullptr ? active_recording->declare_table(name, {count, width}, options.init)
                                         : param(name, {count, width}, options.init);
}

Tensor Embedding::operator()(Tensor ids, Site site) const {
  const At at(site);
  if (is_float(ids.dtype())) reject("a table's ids must be integers, not {}", name_of(ids.dtype()));
  const int64_t count = weights_.size(0);
  const Tensor flat = ids.flatten(), is_row = (flat >= (pads_ ? 1 : 0)) & (flat < count);
  Shape shape = ids.shape();
  shape.push_back(weights_.size(1));
  const Tensor wanted = where(is_row, flat, -1).to(DType::i32);
  return (active_recording != nullptr ? active_recording->look_up(weights_, wanted) : embedding(wanted, weights_))
      .reshape(shape);
}

Tensor Embedding::weights(Site site) const {
  require(!training(), "in training, a table is read only by its rows", site);
  return weights_;
}

}  // namespace scoria::rec
