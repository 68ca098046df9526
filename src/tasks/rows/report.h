#pragma once

#include "report/table.h"
#include "tasks/rows/checkpoints.h"

namespace scoria::rows {

// Of the results of training or of scoring.
Table table_of_epochs(const Json& epochs);
// "auc 0.8012, loss 0.5310", or for retrieval its three metrics.
std::string headline_of(const Json& scores);

struct LabelCurves {
  std::string label;
  Curve roc, reliability;
};

// `scored` has the results on the test rows, and `curves` belong to the last of them.
std::string report_page(const SavedRun& run, const Json& scored, const std::vector<LabelCurves>& curves);

}  // namespace scoria::rows
