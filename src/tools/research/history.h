#pragma once

// All that a campaign has fixed and measured. It is the one record: the branch, results.tsv and the page follow it.

#include <optional>

#include "engine/graph/graph.h"
#include "tools/research/curve.h"
#include "tools/research/rule.h"

namespace scoria::research {

struct Protocol {
  std::string data, corpus;  // The folder and its digest.
  std::string device, precision, rule;
  int64_t vocab = 0, seq_len = 0, eval_tokens = 0;
  double time_budget = 0;                                     // 0 with a step count.
  int64_t steps = 0;                                          // 0 with a time budget.
  int64_t batch_size = 0, total_batch_size = 0, threads = 0;  // 0 leaves each to the recipe or the machine.
  double deadline = 0;                                        // For one run. 0 follows from the baseline's time.
  // "auc" or "loss" for a recommendation model. Then `data` is its config, `steps` its most epochs, a token is a row,
  // and what is stored as val_bpb is the score.
  std::string metric;

  bool is_ranking() const { return !metric.empty(); }
  // Lower is better.
  std::string score_name() const { return metric.empty() ? "val_bpb" : metric == "auc" ? "1-auc" : "val_loss"; }
  const char* unit() const { return is_ranking() ? "rows" : "tokens"; }
  bool is_on_cpu() const { return device == "cpu"; }
  // As protocol.json holds it.
  std::string text() const;
  static Protocol from_text(const std::string& text);
  // What differs in that file's text, or nothing.
  std::string changes_in(const std::string& file) const;
};

// What is known of a recipe before it runs.
struct RecipeFacts {
  std::string program;  // A digest of what it computes.
  std::string family;   // A digest of its code without the defaults of its hyperparameters.
  int64_t code_size = 0;
  std::vector<HyperInfo> hypers;
};

struct Run {
  std::string folder;  // Within the records.
  std::string program, device;
  int64_t round = 0, seed = 0, steps = 0, epochs = 0;
  double val_bpb = 0, tokens_per_second = 0, memory_mb = 0, parameters_m = 0;
  double training_seconds = 0, evaluation_seconds = 0, total_seconds = 0;
  bool was_stopped = false;  // As hopeless.
  Curve curve;
};

constexpr const char *kKeep = "keep", *kDiscard = "discard", *kCrash = "crash";

struct Round {
  int64_t number = 0;      // 0 is the baseline.
  int64_t base_round = 0;  // The best when its edit began.
  std::string description, base, commit, device;
  bool is_in_workspace = false;  // And not in a worktree.
  RecipeFacts recipe;
  std::string status;  // Empty while it has no verdict.
  std::string kind;    // Says more than the status: docs/research.md lists them.
  std::string reason, details;
  int64_t runs = 0, steps = 0;
  double val_bpb = 0, reference = 0, noise = 0;
  double tokens_per_second = 0, reference_speed = 0, memory_mb = 0;
  double started = 0, seconds = 0, overhead_seconds = 0;

  std::string short_commit() const { return commit.substr(0, 7); }
};

// Of the second half of the validation documents, one a run.
struct HiddenScores {
  std::vector<double> baseline, best;
};

struct History {
  Protocol protocol;
  std::string branch;
  std::string first, tip;     // The baseline's commit, and where the branch belongs.
  std::vector<Round> rounds;  // In the order of their verdicts.
  std::vector<Round> running;
  std::vector<Round> interrupted;  // Since the last round began.
  std::vector<Run> runs;
  int64_t next_round = 1, next_run = 0;
  // From a verdict until the workspace agrees with it: the commit whose files give way to the tip's.
  std::string unsettled;
  std::string sample;   // From the best model.
  HiddenScores hidden;  // Forgotten when another round begins.

  // Both need the baseline.
  const Round& best() const;
  const Round& baseline() const { return rounds.at(0); }

  // Those that went to their end, one a seed.
  std::vector<Run> runs_of(const std::string& program, const std::string& device) const;
  NoisePool noise_pool(const std::string& device) const;
  std::string results_tsv() const;

  std::string stored() const;
  // Refuses what is damaged or from a newer release.
  static History load(const Path& file);
};

std::vector<double> scores_of(const std::vector<Run>& runs);

}  // namespace scoria::research
