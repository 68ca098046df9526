#include "rec/recording.h"

#include "base/module.h"
#include "base/text.h"
#include "engine/graph/build.h"
#include "engine/graph/verify.h"
#include "rec/adam.h"
#include "rec/retrieval.h"

namespace scoria {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RowShape, slots, dense, ids, labels, takes_log_of_dense, negatives)

namespace rec {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RecordingRequest, model, hypers, train_batch, infer_batch, top_n, is_bf16, is_lazy,
                                   keeps_gradients, table_deviation, clip_norm)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RecordedModel, shape, tables, loss_name, logs_accuracy)

namespace {

Site trainer_site() { return {"(trainer)", 0}; }

class ModelRecording;
thread_local ModelRecording* active_recording = nullptr;

class ModelRecording {
 public:
  ModelRecording(Recorder& recorder, const Model& model, const RecordingRequest& request)
      : recorder_(recorder),
        model_(model),
        request_(request),
        columns_(model.columns()),
        options_{request.is_lazy, request.clip_norm < 0 ? model.clip_norm : request.clip_norm, model.decayed,
                 model.decay, request.keeps_gradients} {
    active_recording = this;
  }
  ~ModelRecording() { active_recording = nullptr; }
  ModelRecording(const ModelRecording&) = delete;
  ModelRecording& operator=(const ModelRecording&) = delete;

  RecordedModel run() {
    check_columns();
    recorder_.record("micro_step", [&] { train(); });
    recorder_.record("evaluate", [&] { evaluate(); }, /*training=*/false);
    if (!request_.is_lazy && !tables_.empty()) recorder_.record("settle", [&] { settle(); });
    recorder_.record_initializer("init", StateKind::parameter);
    recorder_.record_initializer("init_state", StateKind::saved);
    RecordedModel result{recorder_.program(),
                         {columns_.slots, columns_.dense, std::max<int64_t>(columns_.ids, 1), labels(),
                          columns_.takes_log_of_dense, is_retrieval() ? columns_.negatives : 0},
                         {},
                         model_.loss_name,
                         model_.logs_accuracy};
    for (const int table : tables_) result.tables.insert(result.program.state[table].name);
    return result;
  }

  Tensor declare_table(Scope name, const Shape& shape, Init init) {
    const Tensor table =
        param(name, shape, request_.table_deviation > 0 ? truncated_normal(request_.table_deviation) : init);
    tables_.insert(node_of(table).state());
    return table;
  }

  Tensor look_up(Tensor table, Tensor ids) { return training() ? adam_->look_up(table, ids) : embedding(ids, table); }

 private:
  bool is_retrieval() const { return model_.retrieve != nullptr; }
  std::vector<std::string> labels() const { return split(is_retrieval() ? "" : columns_.labels, ','); }

  void check_columns() const {
    const auto require_that = [&](bool condition, const char* what) {
      if (!condition) refuse("{}: {}", request_.model, what);
    };
    require_that(model_.api_version <= kApiVersion, "it was built for a newer Scoria");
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
    return recorder_.input(name,
                           {training() ? request_.train_batch : request_.infer_batch, std::max<int64_t>(width, 1)},
                           dtype, {AxisRole::batch});
  }

  Tensor checked(Tensor x, const Dims& expected, const char* what) const {
    if (!x.defined() || dims_of(x) != expected) {
      refuse("{}: the {} must have the shape {}, not {}", request_.model, what, to_string(expected),
             x.defined() ? to_string(dims_of(x)) : "none");
    }
    return x.to(DType::f32, trainer_site());
  }

  Tensor rank() const {
    const Batch batch{columns_, rows_of("ids", columns_.slots, DType::i32), rows_of("dense", columns_.dense),
                      rows_of("labels", std::ssize(labels())), rows_of("weights", 1)};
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
    for (const char* counter : {"seed", "step", "micro_batch"}) recorder_.input(counter, {}, DType::i32);
    recorder_.input("progress", {}, DType::f32);
    adam_.emplace(options_);
    const Tensor losses = checked(is_retrieval() ? find_interests().losses : rank(), {request_.train_batch}, "losses");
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
    checked(vectors, {request_.infer_batch, vectors.size(1), items.size(1)}, "interests");
    const Retrieved best = retrieve(vectors, items, std::min(request_.top_n, items.size(0) - 1));
    recorder_.output("items", best.ids);
    recorder_.output("scores", best.scores);
  }

  void settle() const {
    const At at(trainer_site());
    for (const int table : tables_) Adam::settle(Param(table, {}));
  }

  Recorder& recorder_;
  const Model& model_;
  const RecordingRequest& request_;
  Columns columns_;
  AdamOptions options_;
  std::optional<Adam> adam_;
  std::set<int> tables_;
};

}  // namespace

Embedding::Embedding(Scope name, int64_t rows, int64_t width, const EmbeddingOptions& options, Site site)
    : pads_(options.pads) {
  const At at(site);
  // In a recipe or a workload, it is a parameter like any other.
  weights_ = active_recording != nullptr ? active_recording->declare_table(name, {rows, width}, options.init)
                                         : param(name, {rows, width}, options.init);
}

Tensor Embedding::operator()(Tensor ids, Site site) const {
  const At at(site);
  if (is_float(ids.dtype())) reject("a table's ids must be integers, not {}", name_of(ids.dtype()));
  const int64_t rows = weights_.size(0);
  const Tensor flat = ids.flatten(), is_row = (flat >= (pads_ ? 1 : 0)) & (flat < rows);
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

RecordedModel record_model(const BuiltRecipe& recipe, const RecordingRequest& request) {
  const std::string answer = recipe.ask({"rec", "record"}, request);
  const size_t end = answer.find('\n');
  RecordedModel model = parse_json(answer.substr(0, end));
  model.program = deserialize_program(std::string_view(answer).substr(end + 1));
  require_functions(model.program, {"micro_step", "evaluate", "init", "init_state"});
  return model;
}

void record_model_here(const Path& module, const Path& folder) {
  answer_parent(folder, [&](const RecordingRequest& request) {
    Recorder recorder({.precision = request.is_bf16 ? DType::bf16 : DType::f32, .settings = request.hypers});
    const auto entry = reinterpret_cast<const Model* (*)()>(Module(module).find("scoria_rec_model"));
    if (entry == nullptr)
      refuse("{}: the model lacks its last line, SCORIA_REC_MODEL(.rank = forward);", request.model);
    const RecordedModel model = ModelRecording(recorder, *entry(), request).run();
    return to_text(model) + "\n" + serialize(model.program);
  });
}

}  // namespace rec
}  // namespace scoria
