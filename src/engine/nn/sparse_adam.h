#pragma once

// Adam with sparse gradients, for dense parameters and for tables. So too SGD and Adagrad, which move only the rows
// that a batch reads.
//
// Unless it is lazy, Adam also moves the rows that a batch does not read, as their moments decay. That drift depends
// only on a row's moments and the step, so it is put off. A table holds its rows as of the last time it was settled,
// and a lookup subtracts the drift since. A gradient changes what is stored so that the same drift gives the right row
// from then on. Up to rounding, the result is that of visiting every row in every step.

#include <scoria/rec.h>

#include <vector>

#include "engine/graph/recorder.h"

namespace scoria {

// The most steps between two settlings. With more, stored moments would outgrow the true ones, and lose digits.
constexpr int kMostPendingSteps = 16;

// The input "adam", for the step after `steps_done`, of which the last `pending` are not settled.
std::vector<float> adam_coefficients(double learning_rate, double epsilon, int64_t steps_done, int pending);

// Whether that must be done before the next step.
bool must_settle(int64_t steps_done, int pending);

struct SparseAdamOptions {
  bool is_lazy = false;
  double clip_norm = 0;
  std::vector<rec::Model::Penalty> penalties;
  enum class Rule : uint8_t { adam, sgd, adagrad } rule = Rule::adam;
  double first_squares = 0;
  std::function<void(Param, Tensor)> keep_gradient;  // If set, it gets each, dense, and their norm is reported.
};

// Records into the function that was open when it was made.
class SparseAdam {
 public:
  explicit SparseAdam(const SparseAdamOptions& options) : options_(options) {}

  // Rows [count, width] of a table as they are by now, for ids [count].
  Tensor look_up(Tensor table, Tensor ids);
  void step(Tensor loss);
  static void settle(const Param& table);

 private:
  struct Lookups {
    std::vector<Tensor> ids, rows;
  };
  struct Gradient {
    Param parameter;
    Tensor values;
    Tensor ids;  // Of a table's rows, each once; the others are -1.
  };

  std::vector<Gradient> gradients_of(Tensor loss) const;
  void update_rows(const Gradient& gradient) const;
  void descend(const Gradient& gradient) const;

  const SparseAdamOptions& options_;
  std::map<int, Lookups> lookups_;  // By the table's state.
};

}  // namespace scoria
