#pragma once

// Metrics of predictions, each in memory that does not grow with the rows.

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace scoria::rows {

using Curve = std::vector<std::pair<double, double>>;

// What the metrics below take.
constexpr bool is_probability(float value) { return value >= 0 && value <= 1; }

// PaddleRec's, from 4,096 buckets of equal width. It is quick to ask for again and again.
struct BucketedAuc {
  static constexpr int kBuckets = 4096;

  std::vector<int64_t> positives = std::vector<int64_t>(kBuckets), negatives = positives;

  void add(float probability, bool label);
  // Nothing unless both classes have come.
  std::optional<double> value() const;
};

// Exact up to kMostScores different predictions. Beyond, it drops their lowest bits until they are that few.
class Roc {
 public:
  static constexpr size_t kMostScores = 1 << 18;

  void add(float probability, bool label);
  std::optional<double> area();
  // False and true positive rates, at a few hundred thresholds.
  Curve curve();

 private:
  struct Score {
    uint32_t bits;
    int64_t positives, negatives;
  };

  void merge();

  std::vector<Score> scores_;
  uint32_t kept_bits_ = ~0U;
  int64_t positives_ = 0, negatives_ = 0;
};

// Of one label.
class RankingMetrics {
 public:
  void add(float probability, bool label);

  double log_loss() const { return losses_ / rows(); }
  double accuracy() const { return static_cast<double>(correct_) / rows(); }
  // The mean prediction over the share of positives.
  std::optional<double> calibration() const;
  // How far the mean prediction is from the share of positives, averaged over the bins of `reliability`.
  double calibration_error() const;
  // That share against the mean prediction, in twenty bins of equal width.
  Curve reliability() const;

  BucketedAuc running;
  Roc roc;

 private:
  struct Bin {
    double rows = 0, positives = 0, predicted = 0;
  };

  double rows() const { return all_.rows; }

  Bin all_;
  std::array<Bin, 20> bins_;
  double losses_ = 0;
  int64_t correct_ = 0;
};

// Of a label that is a number.
struct RegressionMetrics {
  double rows = 0, squares = 0, distances = 0;

  void add(double error) { *this = {rows + 1, squares + error * error, distances + std::abs(error)}; }
};

// Sums over users.
struct RetrievalMetrics {
  int64_t users = 0;
  double recall = 0, ndcg = 0, hits = 0;
  double ndcg_of_hits = 0;  // PaddleRec's, whose ideal ranking has only the items that were found.

  void add(std::span<const int32_t> retrieved, std::vector<int32_t> wanted);
  double mean(double sum) const { return sum / static_cast<double>(users); }
};

// Means of runs of steps, which double in length whenever there are too many.
struct LossCurve {
  std::vector<double> sums;
  int64_t run_length = 1, steps = 0;

  void add(double loss);
  Curve points() const;
};

}  // namespace scoria::rows
