#pragma once

#include <vector>

namespace scoria::research {

// A Gaussian process over the unit cube, with a Matérn 5/2 kernel and a length scale for each axis.
class GaussianProcess {
 public:
  using Point = std::vector<double>;
  struct Observation {
    Point point;
    double value, variance;  // That of its noise.
  };
  struct Belief {
    double mean, deviation;
    // The expected amount by which the value is below `level`.
    double improvement_on(double level) const;
  };

  // Takes the most probable length scales. There must be an observation.
  explicit GaussianProcess(std::vector<Observation> observations);
  // With those scales as they are.
  void add(const Observation& observation);
  Belief at(const Point& point) const;

 private:
  double covariance(const Point& a, const Point& b) const;
  // Gives the log of the posterior density of the scales.
  double factorize();
  std::vector<double> solve_lower(std::vector<double> column) const;

  std::vector<Observation> observations_;
  std::vector<double> scales_;
  double mean_ = 0, variance_ = 0;
  std::vector<std::vector<double>> lower_;  // The Cholesky factor of the observations' covariance.
  std::vector<double> whitened_;            // Its inverse times their values, less the mean.
};

}  // namespace scoria::research
