#include "tasks/rows/evaluation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/text_reader.h"
#include "tasks/rows/batch_inputs.h"
#include "tasks/rows/history_lengths.h"

namespace scoria::rows {

std::string metric_name(const std::string& metric, const RowShape& shape, size_t task) {
  return shape.labels.size() == 1 ? metric : metric + "_" + shape.labels[task];
}

std::vector<size_t> logged_tasks(const RowShape& shape) {
  std::vector<size_t> tasks(shape.labels.size());
  std::iota(tasks.begin(), tasks.end(), 0);
  std::ranges::sort(tasks, {}, [&](size_t task) { return shape.labels[task]; });
  return tasks;
}

void set_metric(Json& result, const std::string& metric, const RowShape& shape,
                const std::function<std::optional<double>(size_t task)>& value_of) {
  result[metric] = nullptr;
  double sum = 0, defined = 0;
  for (const size_t task : logged_tasks(shape)) {
    const std::optional<double> value = value_of(task);
    result[metric_name(metric, shape, task)] = value ? Json(*value) : Json();
    sum += value.value_or(0);
    defined += value ? 1 : 0;
  }
  if (defined > 0) result[metric] = sum / defined;
}

bool is_sound(float prediction, const RowShape& shape, size_t output) {
  return shape.is_binary(output) ? is_probability(prediction) : std::isfinite(prediction);
}

Json Pace::take() {
  const Pace past = std::exchange(*this, {});
  const double seconds = past.clock_.seconds();
  return {{"reading_seconds", past.reading_seconds_ / past.batches_},
          {"batch_seconds", seconds / past.batches_},
          {"batch_samples", past.samples_ / past.batches_},
          {"samples_per_second", past.samples_ / seconds}};
}

Evaluation::Evaluation(const Setup& setup, Part part, Session& session, const Options& options)
    : setup_(setup),
      session_(session),
      options_(options),
      has_labels_(setup.rows(part).needs_labels),
      source_(setup.open(part)),
      tasks_(has_labels_ ? setup.shape().labels.size() : 0),
      errors_(tasks_.size()) {
  const Stopwatch clock;
  Pace pace;
  RowBatch batch;
  for (int64_t number = 0;; ++number) {
    const Stopwatch reading;
    if (!source_->next(batch)) break;
    pace.count_batch(batch.count, reading.seconds());
    function_ = "evaluate" + fit_histories(batch, setup.shape(), session.plan(), "evaluate");
    feed_batch(batch, setup.settings.sizes.infer_batch, session, function_);
    session.run(function_);
    setup.shape().is_retrieval() ? score_retrieval(batch) : score_ranking(batch);
    samples_ += batch.count;
    if (options.events != nullptr && number % setup.settings.told_every == 0)
      options.events->emit(
          "scoring",
          {{"epoch", options.epoch}, {"batch", number}, {"metrics", running_metrics(false)}, {"pace", pace.take()}});
  }
  if (samples_ == 0) refuse("{}: there are no rows to score", setup.rows(part).files[0].string());
  source_.reset();
  sum_up(clock.seconds());
  if (options.events != nullptr)
    options.events->emit("scored",
                         {{"epoch", options.epoch}, {"metrics", running_metrics(true)}, {"seconds", clock.seconds()}});
}

template <class T>
std::vector<T> Evaluation::output(const char* name) const {
  const Slot& slot = session_.plan().functions.at(function_).outputs.at(name);
  std::vector<T> values(product(slot.shape));
  session_.read(slot, values.data(), slot.bytes());
  return values;
}

template <class T>
void Evaluation::write_predictions(const std::vector<T>& values, int64_t rows) const {
  if (options_.predictions == nullptr) return;
  const int64_t width = std::ssize(values) / setup_.settings.sizes.infer_batch;
  std::string text;
  for (int64_t row = 0; row < rows; ++row)
    fmt::format_to(std::back_inserter(text), "{}\n", fmt::join(std::span(values).subspan(row * width, width), "\t"));
  options_.predictions->write(text);
}

void Evaluation::fail_at(int64_t row) const {
  fail(
      "the model's result for sample {} is not a finite score or a probability ({}); its weights or the row's values "
      "are too large",
      samples_ + row + 1, source_->place());
}

void Evaluation::score_ranking(const RowBatch& batch) {
  const std::vector<float> probabilities = output<float>("probabilities");
  const RowShape& shape = setup_.shape();
  const size_t width = shape.outputs();
  for (size_t i = 0; i < batch.count * width; ++i) {
    const size_t task = i % width;
    if (!is_sound(probabilities[i], shape, task)) fail_at(static_cast<int64_t>(i / width));
    best_scores_ += probabilities[i];
    if (tasks_.empty()) continue;
    shape.is_binary(task) ? tasks_[task].add(probabilities[i], batch.labels[i] > 0)
                          : errors_[task].add(double{probabilities[i]} - batch.labels[i]);
    if (task == 0 && shape.is_binary(0)) groups_.add(batch.groups[i / width], probabilities[i], batch.labels[i] > 0);
  }
  write_predictions(probabilities, batch.count);
  if (!tasks_.empty() && session_.plan().functions.at(function_).outputs.contains("baseline")) score_baseline(batch);
}

void Evaluation::score_baseline(const RowBatch& batch) {
  const std::vector<float> predictions = output<float>("baseline");
  if (!baseline_) baseline_.emplace();
  for (size_t i = 0; i < batch.labels.size(); i += tasks_.size()) {
    if (!is_sound(predictions[i], setup_.shape(), 0)) fail_at(static_cast<int64_t>(i / tasks_.size()));
    setup_.shape().is_binary(0) ? baseline_->add(predictions[i], batch.labels[i] > 0)
                                : baseline_errors_.add(double{predictions[i]} - batch.labels[i]);
  }
}

void Evaluation::score_retrieval(const RowBatch& batch) {
  const std::vector<int32_t> items = output<int32_t>("items");
  const std::vector<float> scores = output<float>("scores");
  const int64_t width = std::ssize(items) / setup_.settings.sizes.infer_batch;
  for (int64_t row = 0; row < batch.count; ++row) {
    if (!std::isfinite(scores[row * width])) fail_at(row);
    best_scores_ += scores[row * width];
    if (!has_labels_) continue;
    const std::span<const int32_t> best = std::span(items).subspan(row * width, width);
    retrieval_.add(best, batch.wanted[row]);
    // An analogy's answer is the best word that it does not name itself.
    const auto given = std::span(batch.ids).subspan(row * setup_.shape().slots, setup_.shape().slots);
    const auto answer = std::ranges::find_if(best, [&](int32_t id) { return std::ranges::count(given, id) == 0; });
    analogies_solved_ += answer != best.end() && *answer == batch.wanted[row][0] ? 1 : 0;
  }
  write_predictions(items, batch.count);
}

Json Evaluation::running_metrics(bool is_last) {
  Json metrics = Json::object();
  if (!has_labels_) return metrics;
  const RowShape& shape = setup_.shape();
  if (shape.is_retrieval()) {
    for (const auto& [name, sum] :
         {std::pair{"recall", retrieval_.recall}, {"ndcg", retrieval_.ndcg}, {"hitrate", retrieval_.hits}})
      metrics[fmt::format("{}@{}", name, setup_.settings.sizes.top_n)] = retrieval_.mean(sum);
    return metrics;
  }
  for (const size_t task : logged_tasks(shape)) {
    if (shape.is_binary(task)) {
      metrics[metric_name("auc", shape, task)] =
          (is_last ? tasks_[task].roc.area() : tasks_[task].running.value()).value_or(0);
    } else {
      metrics[metric_name("rmse", shape, task)] = std::sqrt(errors_[task].squares / errors_[task].rows);
    }
  }
  if (!shape.is_binary(0)) return metrics;
  if (setup_.model.logs_accuracy) metrics["accuracy"] = tasks_[0].accuracy();
  if (setup_.model.loss_name == "log_loss") metrics["log_loss"] = tasks_[0].log_loss();
  return metrics;
}

void Evaluation::sum_up_labels() {
  const RowShape& shape = setup_.shape();
  using Value = std::optional<double>;
  const auto set = [&](const char* metric, bool of_binary, const std::function<Value(size_t)>& value_of) {
    set_metric(result_, metric, shape,
               [&](size_t task) { return shape.is_binary(task) == of_binary ? value_of(task) : std::nullopt; });
  };
  const auto squared_error = [&](size_t task) { return errors_[task].squares / errors_[task].rows; };
  set("auc", true, [&](size_t task) { return tasks_[task].roc.area(); });
  set_metric(result_, "loss", shape, [&](size_t task) {
    return shape.is_binary(task) ? tasks_[task].log_loss()
                                 : squared_error(task) / std::pow(shape.scales[task].deviation, 2);
  });
  set("accuracy", true, [&](size_t task) { return tasks_[task].accuracy(); });
  set("calibration", true, [&](size_t task) { return tasks_[task].calibration(); });
  set("calibration_error", true, [&](size_t task) { return tasks_[task].calibration_error(); });
  result_.update(groups_.finish());
  if (baseline_ && shape.is_binary(0)) {
    const Value area = baseline_->roc.area();
    result_["linear_model"] = {{"auc", area ? Json(*area) : Json()}, {"loss", baseline_->log_loss()}};
  } else if (baseline_) {
    result_["linear_model"] = {{"rmse", std::sqrt(baseline_errors_.squares / baseline_errors_.rows)}};
  }
  if (shape.scales.empty()) return;
  set("rmse", false, [&](size_t task) { return std::sqrt(squared_error(task)); });
  set("mae", false, [&](size_t task) { return errors_[task].distances / errors_[task].rows; });
}

void Evaluation::sum_up(double seconds) {
  const RowShape& shape = setup_.shape();
  result_ = {{"auc", nullptr}, {"loss", nullptr}};
  if (shape.labels.empty()) result_["mean_best_score"] = best_scores_ / static_cast<double>(samples_);
  if (has_labels_ && shape.is_retrieval()) {
    result_.update({{"top_n", setup_.settings.sizes.top_n},
                    {"recall", retrieval_.mean(retrieval_.recall)},
                    {"ndcg", retrieval_.mean(retrieval_.ndcg)},
                    {"ndcg_of_hits", retrieval_.mean(retrieval_.ndcg_of_hits)},
                    {"hit_rate", retrieval_.mean(retrieval_.hits)}});
    if (shape.window > 0) result_["accuracy"] = retrieval_.mean(static_cast<double>(analogies_solved_));
  } else if (!tasks_.empty()) {
    sum_up_labels();
  }
  for (size_t task = 0; task < tasks_.size(); ++task) {
    if (shape.is_binary(task) && !tasks_[task].roc.area())
      warn_once(fmt::format("slot {}: all scored rows have one label, so there is no AUC", shape.labels[task]));
  }
  result_.update({{"samples", samples_}, {"samples_per_second", static_cast<double>(samples_) / seconds}});
}

}  // namespace scoria::rows
