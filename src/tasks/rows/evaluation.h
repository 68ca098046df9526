#pragma once

#include "tasks/rows/group_metrics.h"
#include "tasks/rows/metrics.h"
#include "tasks/rows/setup.h"
#include "train/events.h"

namespace scoria::rows {

// "auc" for a model with one label, else "auc_income" and so on.
std::string metric_name(const std::string& metric, const RowShape& shape, size_t task);
// The labels in the order of the log, which is the alphabet's.
std::vector<size_t> logged_tasks(const RowShape& shape);
// Sets the metric of each label, and their mean under the plain name. What is undefined is null.
void set_metric(Json& result, const std::string& metric, const RowShape& shape,
                const std::function<std::optional<double>(size_t task)>& value_of);

// Whether it is a probability where the label is 0 or 1, and else finite.
bool is_sound(float prediction, const RowShape& shape, size_t output);

// The speed since the last event.
class Pace {
 public:
  void count_batch(int64_t samples, double reading_seconds) {
    ++batches_;
    samples_ += static_cast<double>(samples);
    reading_seconds_ += reading_seconds;
  }
  // Begins the next interval.
  Json take();

 private:
  Stopwatch clock_;
  double batches_ = 0, samples_ = 0, reading_seconds_ = 0;
};

// One pass of a model over rows that it does not train on.
class Evaluation {
 public:
  struct Options {
    EventStream* events = nullptr;  // Gets "scoring" now and then, and "scored".
    int64_t epoch = 0;
    AtomicFile* predictions = nullptr;
  };

  // All ranks call this together.
  Evaluation(const Setup& setup, Part part, Session& session, const Options& options);

  const Json& result() const { return result_; }
  std::vector<RankingMetrics>& tasks() { return tasks_; }

 private:
  void score_ranking(const RowBatch& batch);
  void score_baseline(const RowBatch& batch);
  void score_retrieval(const RowBatch& batch);
  template <class T>
  std::vector<T> output(const char* name) const;
  template <class T>
  void write_predictions(const std::vector<T>& values, int64_t rows) const;
  [[noreturn]] void fail_at(int64_t row) const;
  Json running_metrics(bool is_last);
  void sum_up_labels();
  void sum_up(double seconds);

  const Setup& setup_;
  Session& session_;
  Options options_;
  bool has_labels_;
  std::string function_;  // That ran last.
  std::unique_ptr<BatchSource> source_;
  std::vector<RankingMetrics> tasks_;
  std::vector<RegressionMetrics> errors_;  // By label, as are those.
  GroupMetrics groups_;
  // Of the first label.
  std::optional<RankingMetrics> baseline_;
  RegressionMetrics baseline_errors_;
  RetrievalMetrics retrieval_;
  int64_t analogies_solved_ = 0;
  int64_t samples_ = 0;
  double best_scores_ = 0;
  Json result_;
};

}  // namespace scoria::rows
