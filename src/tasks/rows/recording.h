#pragma once

// Beside the initializers of train/recording.h, a model is recorded as these functions.
//
//   micro_step  a batch, adam  trains on it, with no update apart. "loss", and for ranking "probabilities"
//   settle      adam           only with tables that are not lazy; see engine/nn/sparse_adam.h
//   evaluate    a batch        "probabilities" and perhaps "baseline", or for retrieval "items" and "scores"
//
// A model that masks its histories has the first and the last for shorter ones too: see history_lengths.h.
//
// A batch is ids, dense, labels, weights and sample_weights. For retrieval it is ids and weights, and in training also
// targets, negatives, log_q_of_targets and log_q_of_negatives.

#include <set>

#include "data/rows.h"
#include "train/recipe.h"

namespace scoria::rows {

struct ModelSizes {
  int64_t train_batch = 1, infer_batch = 1, top_n = 20;
  bool is_lazy = false;
  double table_deviation = 0;  // 0: each table's own start.
  double clip_norm = -1;       // Negative: the model's own.
  bool is_served = false;      // Then `evaluate` also does what the reader does to dense values.
  std::string algorithm;       // Empty: the model's own.
  // Of a converted table, if `training_rows` is above 0. Of the shape, only the fields, labels and scales are given.
  RowShape table;
  int64_t training_rows = 0;
};

struct ModelFacts {
  RowShape shape;
  std::set<std::string> tables;
  std::string loss_name;
  bool logs_accuracy = false;
  std::string algorithm;  // "adam", "lazy_adam", "sgd" or "adagrad".
  std::string inert_keys;
  std::vector<int> shorter_histories;  // That it was recorded for.
};

// In the child process.
std::string record_here(ModelRecorder& recorder, const void* definition, std::string_view sizes);

}  // namespace scoria::rows
