#include "tasks/rows/metrics.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace scoria::rows {
namespace {

// Takes groups of tied rows, from the highest score down.
class Trapezoids {
 public:
  void add(int64_t positives, int64_t negatives) {
    area_ += static_cast<double>(negatives) * (positives_ + static_cast<double>(positives) / 2);
    positives_ += static_cast<double>(positives);
    negatives_ += static_cast<double>(negatives);
  }

  std::optional<double> auc() const {
    return positives_ * negatives_ > 0 ? std::optional(area_ / (positives_ * negatives_)) : std::nullopt;
  }

 private:
  double area_ = 0, positives_ = 0, negatives_ = 0;
};

}  // namespace

void BucketedAuc::add(float probability, bool label) {
  ++(label ? positives : negatives)[static_cast<int>(static_cast<double>(probability) * (kBuckets - 1))];
}

std::optional<double> BucketedAuc::value() const {
  Trapezoids sum;
  for (int bucket = kBuckets - 1; bucket >= 0; --bucket) sum.add(positives[bucket], negatives[bucket]);
  return sum.auc();
}

// The bits of floats that are not negative have the same order as they.
void Roc::add(float probability, bool label) {
  scores_.push_back({std::bit_cast<uint32_t>(std::abs(probability)) & kept_bits_, label ? 1 : 0, label ? 0 : 1});
  ++(label ? positives_ : negatives_);
  if (scores_.size() == 2 * kMostScores) merge();
}

void Roc::merge() {
  std::ranges::sort(scores_, std::greater(), &Score::bits);
  for (;; kept_bits_ <<= 1) {
    size_t count = 0;
    for (Score score : scores_) {
      score.bits &= kept_bits_;
      if (count > 0 && scores_[count - 1].bits == score.bits) {
        score.positives += scores_[--count].positives;
        score.negatives += scores_[count].negatives;
      }
      scores_[count++] = score;
    }
    scores_.resize(count);
    if (count <= kMostScores) return;
  }
}

std::optional<double> Roc::area() {
  merge();
  Trapezoids sum;
  for (const Score& score : scores_) sum.add(score.positives, score.negatives);
  return sum.auc();
}

Curve Roc::curve() {
  constexpr double kSpacing = 0.005;
  if (positives_ == 0 || negatives_ == 0) return {};
  merge();
  Curve points{{0, 0}};
  double x = 0, y = 0;
  for (const Score& score : scores_) {
    x += static_cast<double>(score.negatives) / static_cast<double>(negatives_);
    y += static_cast<double>(score.positives) / static_cast<double>(positives_);
    if (x + y >= points.back().first + points.back().second + kSpacing) points.emplace_back(x, y);
  }
  points.emplace_back(1, 1);
  return points;
}

void RankingMetrics::add(float probability, bool label) {
  running.add(probability, label);
  roc.add(probability, label);
  // As scikit-learn does for f32, a sure prediction counts as one epsilon short of that.
  constexpr double kEpsilon = 0x1p-23;
  const double p = probability;
  losses_ -= std::log(std::clamp(label ? p : 1 - p, kEpsilon, 1 - kEpsilon));
  correct_ += (p > 0.5) == label ? 1 : 0;
  for (Bin* bin :
       {&all_, &bins_.at(std::min(static_cast<size_t>(p * static_cast<double>(bins_.size())), bins_.size() - 1))})
    *bin = {bin->rows + 1, bin->positives + (label ? 1 : 0), bin->predicted + p};
}

std::optional<double> RankingMetrics::calibration() const {
  return all_.positives > 0 ? std::optional(all_.predicted / all_.positives) : std::nullopt;
}

double RankingMetrics::calibration_error() const {
  double sum = 0;
  for (const Bin& bin : bins_) sum += std::abs(bin.predicted - bin.positives);
  return sum / rows();
}

Curve RankingMetrics::reliability() const {
  Curve points;
  for (const Bin& bin : bins_) {
    if (bin.rows > 0) points.emplace_back(bin.predicted / bin.rows, bin.positives / bin.rows);
  }
  return points;
}

void RetrievalMetrics::add(std::span<const int32_t> retrieved, std::vector<int32_t> wanted) {
  std::ranges::sort(wanted);
  wanted.erase(std::ranges::unique(wanted).begin(), wanted.end());
  const auto gain_at = [](size_t place) { return 1 / std::log2(static_cast<double>(place) + 2); };
  double gain = 0, ideal = 0, ideal_of_hits = 0;
  size_t found = 0;
  for (size_t place = 0; place < retrieved.size(); ++place) {
    if (place < wanted.size()) ideal += gain_at(place);
    if (!std::ranges::binary_search(wanted, retrieved[place])) continue;
    gain += gain_at(place);
    ideal_of_hits += gain_at(found++);
  }
  ++users;
  if (found == 0) return;
  recall += static_cast<double>(found) / static_cast<double>(wanted.size());
  ndcg += gain / ideal;
  ndcg_of_hits += gain / ideal_of_hits;
  ++hits;
}

void LossCurve::add(double loss) {
  constexpr size_t kMostRuns = 256;
  if (steps % run_length == 0 && sums.size() == kMostRuns) {
    for (size_t i = 0; i < kMostRuns / 2; ++i) sums[i] = sums[2 * i] + sums[2 * i + 1];
    sums.resize(kMostRuns / 2);
    run_length *= 2;
  }
  if (steps++ % run_length == 0) sums.push_back(0);
  sums.back() += loss;
}

Curve LossCurve::points() const {
  Curve means;
  for (int64_t run = 0; run < std::ssize(sums); ++run) {
    const int64_t end = std::min((run + 1) * run_length, steps);
    means.emplace_back(end, sums[run] / static_cast<double>(end - run * run_length));
  }
  return means;
}

}  // namespace scoria::rows
