#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "train/recipe.h"
#include "train/run_spec.h"

namespace scoria::text {

// The hyperparameter with which a recipe sets the tokens in a step.
constexpr const char* kBatchHyper = "total_batch_size";

// All that decides a run's results. A checkpoint holds it.
struct RunSettings {
  RecipeSource recipe;
  std::map<std::string, std::string> hypers;  // Chosen with --set.
  std::string profile = "default", precision = "fp32";
  bool small_run = false;
  int64_t vocab = 0, seq_len = 0, batch_size = 0, total_batch_size = 0, eval_tokens = 0, seed = 42;
  int64_t steps = 0;       // 0 with a time budget.
  double time_budget = 0;  // 0 with a step count.
  std::string data, corpus_digest, init;
  Float8Choice float8;
  Adapters adapters;
  bool packs_samples = false;  // A job's chat data does. It is not stored.

  bool is_upstream() const { return profile == "upstream"; }
  DType dtype() const { return precision_named(precision, {}); }
  RecordingOptions model(bool keeps_gradients = false) const {
    return {dtype(), seq_len, small_run, hypers, keeps_gradients, /*stores_wide_in_f16=*/true, adapters, packs_samples};
  }
  int64_t accumulation() const { return total_batch_size / (batch_size * seq_len); }
};

// What the user asked for; the rest is empty.
struct RunRequest {
  std::string recipe, data, init, profile, precision;
  std::vector<std::string> sets;  // NAME=VALUE.
  std::optional<int64_t> seq_len, batch_size, total_batch_size, eval_tokens, seed, steps;
  std::optional<double> time_budget;
  Float8Choice float8;
  Adapters adapters;

  std::string recipe_name() const { return recipe.empty() ? "gpt" : recipe; }
};

// What --precision stands for, with auto as the fastest type of operands.
std::string chosen_precision(const std::string& name, const Target& target);
// Fills in defaults that fit the device. Leaves recipe, vocabulary and corpus to the caller.
RunSettings choose_settings(const RunRequest& request, const Target& target);
void note_small_defaults(const RunSettings& settings, const RunRequest& request);
// Makes a step the nearest whole number of rows to `tokens`, or of micro-batches if the request sets their size.
void resize_step(RunSettings& settings, int64_t tokens, const RunRequest& request);
// A resumed run may change its budget, its evaluation and where its corpus lies. Any other change is refused.
RunSettings resumed_settings(RunSettings saved, const RunRequest& request);

}  // namespace scoria::text
