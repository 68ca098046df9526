#include "tasks/rows/recording.h"

#include <fmt/ranges.h>
#include <scoria/ranking.h>

#include "base/text.h"
#include "engine/graph/build.h"
#include "engine/nn/sparse_adam.h"
#include "tasks/rows/history_lengths.h"
#include "tasks/rows/retrieval.h"

namespace scoria::rows {
namespace {

using namespace rec;

constexpr int kMostSlots = 1 << 20;

class ModelRecording;
thread_local ModelRecording* active_recording = nullptr;

class ModelRecording {
 public:
  ModelRecording(ModelRecorder& recorder, const Model& model, const ModelSizes& sizes)
      : recorder_(recorder),
        model_(model),
        sizes_(sizes),
        labels_of_table_(fmt::format("{}", fmt::join(sizes.table.labels, ","))) {
    active_recording = this;
    columns_ = model.own_columns != nullptr && sizes.training_rows == 0 ? model.own_columns() : model.columns();
    choose_optimizer();
    if (recorder.options().keeps_gradients)
      options_.keep_gradient = [&](Param p, Tensor gradient) { recorder.keep_gradient(p, gradient); };
  }
  ~ModelRecording() { active_recording = nullptr; }
  ModelRecording(const ModelRecording&) = delete;
  ModelRecording& operator=(const ModelRecording&) = delete;

  ModelFacts run() {
    ModelFacts result{shape_of_rows(), {}, model_.loss_name, model_.logs_accuracy, algorithm_, model_.inert_keys};
    check_columns();
    if (model_.masks_histories && !sizes_.is_served) result.shorter_histories = shorter_lengths(result.shape);
    for_each_length(result, [&](const std::string& suffix) {
      const SparseAdamOptions before = options_;
      recorder_.record_clocked("micro_step" + suffix, [&] { train(); });
      options_ = before;
    });
    for_each_length(result, [&](const std::string& suffix) {
      recorder_.record("evaluate" + suffix, [&] { evaluate(); }, /*training=*/false);
    });
    if (!options_.is_lazy && !tables_.empty()) recorder_.record("settle", [&] { settle(); });
    for (const int table : tables_) result.tables.insert(recorder_.program().state[table].name);
    return result;
  }

  void describe_table(Columns& columns) const {
    if (sizes_.training_rows == 0) return;
    for (const auto& [name, count, length, target, first_id] : sizes_.table.fields)
      columns.fields.push_back({name, count, length, target, first_id});
    for (const auto& [mean, deviation] : sizes_.table.scales) columns.scales.push_back({mean, deviation});
    columns.labels = labels_of_table_.c_str();
    columns.training_rows = sizes_.training_rows;
  }

  Tensor declare_table(Scope name, const Shape& shape, const EmbeddingOptions& options) {
    const Tensor table =
        param(name, shape, sizes_.table_deviation > 0 ? truncated_normal(sizes_.table_deviation) : options.init);
    if (!options.is_dense) tables_.insert(node_of(table).state());
    return table;
  }

  void add_baseline(Tensor probabilities) const {
    if (!training())
      recorder_.output("baseline", checked(probabilities, {sizes_.infer_batch, std::ssize(labels())}, "baseline"));
  }

  void add_penalty(const Model::Penalty& penalty) {
    if (training()) options_.penalties.push_back(penalty);
  }

  // What scoring reads.
  static Tensor averaged(Param p) { return active_recording->tables_.contains(p.index()) ? p.value() : average_of(p); }

  Tensor look_up(Tensor table, Tensor ids) { return training() ? adam_->look_up(table, ids) : embedding(ids, table); }

 private:
  bool is_retrieval() const { return model_.retrieve != nullptr; }
  std::vector<std::string> labels() const { return split(is_retrieval() ? "" : columns_.labels, ','); }

  void for_each_length(const ModelFacts& facts, const std::function<void(const std::string&)>& record) {
    record("");
    const Columns whole = columns_;
    for (const int length : facts.shorter_histories) {
      for (Columns::Field& field : columns_.fields) {
        if (field.target >= 0) columns_.slots -= std::exchange(field.length, length) - length;
      }
      record(suffix_for(length));
      columns_ = whole;
    }
  }

  static Tensor average_of(Param p) { return state(Scope() / p.name() / "average", p.shape()); }

  // At first it is the plain mean of all steps.
  void update_averages() const {
    constexpr double kUsualRows = 1e5;
    const double rows = sizes_.training_rows > 0 ? static_cast<double>(sizes_.training_rows) : kUsualRows;
    const Tensor steps = state(Scope() / "averaged_steps", {});
    const Tensor share =
        1 /
        assign(steps, minimum(steps + 1,
                              std::max(model_.averaged_epochs * rows / static_cast<double>(sizes_.train_batch), 1.0)));
    for (int i = 0; i < std::ssize(recorder_.program().state); ++i) {
      if (recorder_.program().state[i].kind != StateKind::parameter || tables_.contains(i)) continue;
      const Param p(i, {});
      assign(average_of(p), lerp(average_of(p), p.value(), share));
    }
  }

  void choose_optimizer() {
    constexpr std::array kNames{"adam", "lazy_adam", "sgd", "adagrad"};
    using Rule = SparseAdamOptions::Rule;
    algorithm_ = sizes_.algorithm.empty() ? kNames.at(static_cast<size_t>(model_.algorithm)) : sizes_.algorithm;
    if (algorithm_ == "adam" && sizes_.is_lazy) algorithm_ = "lazy_adam";
    options_ = {algorithm_ != "adam", sizes_.clip_norm < 0 ? model_.clip_norm : sizes_.clip_norm, model_.penalties,
                algorithm_ == "sgd"       ? Rule::sgd
                : algorithm_ == "adagrad" ? Rule::adagrad
                                          : Rule::adam,
                model_.first_squares};
    options_.penalties.push_back({model_.decayed, model_.decay});
  }

  // Also makes the fields, the slots and the ids agree.
  RowShape shape_of_rows() {
    Columns& c = columns_;
    RowShape shape{.dense = c.dense,
                   .labels = labels(),
                   .takes_log_of_dense = c.takes_log_of_dense,
                   .negatives = is_retrieval() ? c.negatives : 0,
                   .line = c.line,
                   .dense_name = c.dense_name,
                   .training_dense = c.training_dense,
                   .window = c.window,
                   .takes_null_as_zero = c.takes_null_as_zero};
    int64_t slots = c.fields.empty() ? c.slots : 0;
    for (const auto& [name, count, length, target, first_id] : c.fields) {
      slots += length;
      if (length < 1 || count < 1 || target >= std::ssize(c.fields) || slots > kMostSlots)
        refuse("{}: the field {} needs a length and a count from 1, and a row holds at most {} ids", recorder_.file(),
               name, kMostSlots);
      if (first_id == 0) c.ids = std::max(c.ids, count);
      shape.fields.push_back({name, count, length, target, first_id});
    }
    shape.slots = c.slots = static_cast<int>(slots);
    shape.ids = std::max<int64_t>(c.ids, 1);
    for (const auto& [mean, deviation] : c.scales) shape.scales.push_back({mean, deviation});
    if (!shape.scales.empty() && shape.scales.size() != shape.labels.size())
      refuse("{}: its labels are not the table's", recorder_.file());
    for (int slot = 1; shape.fields.empty() && slot <= std::min(c.slots, kMostSlots); ++slot)
      c.fields.push_back({std::to_string(slot), c.ids});
    return shape;
  }

  void check_columns() const {
    const auto require_that = [&](bool condition, const char* what) {
      if (!condition) refuse("{}: {}", recorder_.file(), what);
    };
    require_that((model_.rank == nullptr) == is_retrieval(), "SCORIA_REC_MODEL needs either .rank or .retrieve");
    require_that(columns_.slots >= 0 && columns_.dense >= 0 && columns_.slots + columns_.dense > 0,
                 "it needs a slot or a dense value, and no count of them may be negative");
    require_that(columns_.slots == 0 || (columns_.ids >= 2 && columns_.ids <= INT32_MAX),
                 "a table must have from 2 to 2,147,483,647 rows");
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
    recorder_.output("probabilities",
                     checked(scores.probabilities, dims_of(batch.labels), "probabilities, one for each label,"));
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
    const Tensor weights = rows_of("weights", 1).squeeze(1);
    const Tensor loss =
        (losses * (is_retrieval() ? weights : rows_of("sample_weights", 1).squeeze(1))).sum() / weights.sum();
    recorder_.output("loss", loss);
    adam_->step(loss);
    if (model_.averaged_epochs > 0) update_averages();
  }

  void evaluate() const {
    if (model_.averaged_epochs > 0) recorder_.substitute_parameters(averaged);
    if (!is_retrieval()) return static_cast<void>(rank());
    const Interests interests = find_interests();
    const At at(trainer_site());
    const Tensor items = interests.candidates.defined() ? interests.candidates : interests.items.weights(),
                 vectors = interests.vectors;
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
  std::string labels_of_table_, algorithm_;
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

Columns slot_columns() {
  // The label counts as a slot.
  Columns columns{.slots = declare_hyper("sparse_inputs_slots", 27, {}, {}) - 1,
                  .dense = declare_hyper("dense_input_dim", 13, {}, {}),
                  .ids = declare_hyper("sparse_feature_number", 1000001, {}, {})};
  if (active_recording != nullptr) active_recording->describe_table(columns);
  return columns;
}

void report_baseline(Tensor probabilities) {
  if (active_recording != nullptr) active_recording->add_baseline(probabilities);
}

void decay(Scope parameter, double l2) {
  if (active_recording != nullptr) active_recording->add_penalty({parameter.name(), l2});
}

Embedding::Embedding(Scope name, int64_t count, int64_t width, const EmbeddingOptions& options, Site site)
    : pads_(options.pads), is_dense_(options.is_dense) {
  const At at(site);
  weights_ = active_recording != nullptr ? active_recording->declare_table(name, {count, width}, options)
                                         : param(name, {count, width}, options.init);
  // In a recipe or a workload, the optimizer is the model's own.
  if (active_recording == nullptr) Recorder::current().parameter_named(name.name()).is_sparse = !is_dense_;
}

Tensor Embedding::operator()(Tensor ids, Site site) const {
  const At at(site);
  if (is_float(ids.dtype())) reject("a table's ids must be integers, not {}", name_of(ids.dtype()));
  const int64_t count = weights_.size(0);
  const Tensor flat = ids.flatten(), is_row = (flat >= (pads_ ? 1 : 0)) & (flat < count);
  Shape shape = ids.shape();
  shape.push_back(weights_.size(1));
  const Tensor wanted = where(is_row, flat, -1).to(DType::i32);
  return (active_recording != nullptr && !is_dense_ ? active_recording->look_up(weights_, wanted)
                                                    : embedding(wanted, weights_))
      .reshape(shape);
}

Tensor Embedding::weights(Site site) const {
  require(!training() || is_dense_, "in training, a table is read only by its rows", site);
  return weights_;
}

}  // namespace scoria::rec
