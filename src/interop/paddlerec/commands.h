#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/outcome.h"
#include "train/run_spec.h"

namespace scoria::paddlerec {

// What train, infer and plan share.
struct ModelOptions {
  std::string config;
  std::vector<std::string> overrides;
  std::string device = "auto", precision = "auto";
  int threads = 0;
  int64_t top_n = 20;
};

struct InferOptions {
  std::string predictions, report;
};

struct PlanOptions {
  std::string target, emit, bundle;
  int ranks = 1;
};

struct ConvertOptions {
  std::vector<std::string> files;
  std::string test, out, like, delimiter, decimal, columns;
  std::vector<std::string> labels, positives;
  std::vector<std::string> dense, sparse, lists, ignored, missing;
  std::string time, user, group, weight;
  std::vector<std::string> histories;  // COLUMN, or LIST=COLUMN.
  int history_length = 50;
  bool reads_labels = true;
};

struct PredictOptions {
  ConvertOptions reading;  // Its `like` may also be a config in that folder.
  std::vector<std::string> ids;
  std::string out = "predictions.csv";
};

// The value of --device that the flag and runner.use_gpu come to. Refuses use_gpu=True if no GPU is usable.
std::string chosen_device(const ModelOptions& options);

// All ranks call these two together.
Outcome train(const ModelOptions& model, const RunSpec& flags, bool resumes);
Outcome infer(const ModelOptions& model, const InferOptions& options);

Outcome plan(const ModelOptions& model, const PlanOptions& options);
Outcome convert(const ConvertOptions& options);
Outcome predict(ModelOptions model, const PredictOptions& options);

// `place` is a config, a runner.model_save_path or one of its epochs. An empty `out` is onnx, beside the epochs.
bool is_trained_model(const Path& place);
Outcome export_onnx(const Path& place, const Path& out);

}  // namespace scoria::paddlerec
