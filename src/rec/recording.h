#pragma once

// Records a model as these functions. Inputs with a row for each sample are matrices, so that ranks share them out.
//
//   init, init_state   seed                         the first values of parameters, and of all else that is saved
//   micro_step         a batch, adam, and the       trains on it. "loss", and for ranking "probabilities"
//                      counters of train/loop.h
//   settle             adam                         only with tables that are not lazy; see adam.h
//   evaluate           a batch                      "probabilities", or for retrieval "items" and "scores"
//
// A batch is ids, dense, labels and weights. For retrieval it is ids and weights, and in training also targets,
// negatives, log_q_of_targets and log_q_of_negatives.

#include <set>

#include "data/rows.h"
#include "train/recipe.h"

namespace scoria::rec {

struct RecordingRequest {
  std::string model;  // For messages.
  std::map<std::string, std::string> hypers;
  int64_t train_batch = 1, infer_batch = 1, top_n = 20;
  bool is_bf16 = false, is_lazy = false, keeps_gradients = false;
  double table_deviation = 0;  // 0: each table's own start.
  double clip_norm = -1;       // Negative: the model's own.
};

struct RecordedModel {
  Program program;
  RowShape shape;
  std::set<std::string> tables;
  std::string loss_name;
  bool logs_accuracy = false;
};

RecordedModel record_model(const BuiltRecipe& recipe, const RecordingRequest& request);
// What its child process does: `scoria rec record MODULE FOLDER`.
void record_model_here(const Path& module, const Path& folder);

}  // namespace scoria::rec
