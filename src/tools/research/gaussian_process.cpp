#include "tools/research/gaussian_process.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace scoria::research {
namespace {

// The prior of a length scale is log-normal. Most axes matter little, so it is centred on the cube's side.
constexpr double kUsualScale = 1, kScaleSpread = 1.2;
// For roughness that the kernel lacks, as a share of the variance. It also keeps the factor well conditioned.
constexpr double kNugget = 1e-3;

double dot(const std::vector<double>& a, const std::vector<double>& b, size_t count) {
  return std::inner_product(a.begin(), a.begin() + static_cast<std::ptrdiff_t>(count), b.begin(), 0.0);
}

}  // namespace

double GaussianProcess::Belief::improvement_on(double level) const {
  const double z = (level - mean) / deviation;
  const double density = std::exp(-z * z / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return deviation * (z * std::erfc(-z / std::numbers::sqrt2) / 2 + density);
}

GaussianProcess::GaussianProcess(std::vector<Observation> observations)
    : observations_(std::move(observations)), scales_(observations_[0].point.size(), kUsualScale) {
  const auto count = static_cast<double>(observations_.size());
  for (const Observation& seen : observations_) mean_ += seen.value / count;
  for (const Observation& seen : observations_) variance_ += std::pow(seen.value - mean_, 2) / count;
  // The observations lie close together, so the whole cube varies more than they do.
  variance_ = 2 * std::max(variance_, 0.25);
  double best = factorize();
  for (const double factor : {3.0, 2.0, 1.5}) {
    for (double& scale : scales_) {
      for (const double change : {1 / factor, factor}) {
        scale *= change;
        if (const double density = factorize(); density > best) {
          best = density;
          break;
        }
        scale /= change;
      }
    }
  }
  factorize();
}

void GaussianProcess::add(const Observation& observation) {
  observations_.push_back(observation);
  factorize();
}

double GaussianProcess::covariance(const Point& a, const Point& b) const {
  double squares = 0;
  for (size_t axis = 0; axis < a.size(); ++axis) {
    const double apart = (a[axis] - b[axis]) / scales_[axis];
    squares += apart * apart;
  }
  const double distance = std::sqrt(5 * squares);
  return variance_ * (1 + distance + distance * distance / 3) * std::exp(-distance);
}

std::vector<double> GaussianProcess::solve_lower(std::vector<double> column) const {
  for (size_t i = 0; i < column.size(); ++i) column[i] = (column[i] - dot(lower_[i], column, i)) / lower_[i][i];
  return column;
}

double GaussianProcess::factorize() {
  lower_.clear();
  std::vector<double> values;
  double density = 0;
  for (const Observation& seen : observations_) {
    std::vector<double> row(lower_.size());
    for (size_t j = 0; j < row.size(); ++j) row[j] = covariance(seen.point, observations_[j].point);
    row = solve_lower(std::move(row));
    const double rest = std::max(variance_ - dot(row, row, row.size()), 0.0) + kNugget * variance_ + seen.variance;
    row.push_back(std::sqrt(rest));
    density -= std::log(row.back());
    lower_.push_back(std::move(row));
    values.push_back(seen.value - mean_);
  }
  whitened_ = solve_lower(std::move(values));
  for (const double scale : scales_) density -= std::pow(std::log(scale / kUsualScale) / kScaleSpread, 2) / 2;
  return density - dot(whitened_, whitened_, whitened_.size()) / 2;
}

GaussianProcess::Belief GaussianProcess::at(const Point& point) const {
  std::vector<double> column(observations_.size());
  for (size_t i = 0; i < column.size(); ++i) column[i] = covariance(point, observations_[i].point);
  column = solve_lower(std::move(column));
  const double variance = std::max(variance_ - dot(column, column, column.size()), 1e-12);
  return {mean_ + dot(column, whitened_, column.size()), std::sqrt(variance)};
}

}  // namespace scoria::research
