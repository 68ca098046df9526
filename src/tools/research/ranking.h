#pragma once

// A campaign on a recommendation config. The protocol fixes the config and its rows, and train.cpp is its model, whose
// hyperparameters take the place of the config's. The validation rows judge, and the test rows are the hidden split.

#include "interop/paddlerec/setup.h"
#include "tools/research/commands.h"
#include "tools/research/history.h"

namespace scoria::research {

Protocol ranking_protocol(const InitOptions& options, const std::string& device);
// The config's model, with the config's values and its learning rate as the defaults.
std::string first_ranking_model(const Protocol& protocol);
// Of the config and its rows.
std::string digest_of_config(const Path& config);

// `hypers` gets those at the file's scope. Refuses a model that could see the labels of the rows that it scores.
Program record_ranking_model(const BuiltRecipe& model, const Protocol& protocol, std::vector<HyperInfo>& hypers);

// After "rec train" or "rec infer".
std::vector<std::string> ranking_flags(const Protocol& protocol, const Path& source, const RecipeFacts& recipe,
                                       const Path& folder);
// From what a finished run has saved, of which it keeps only the best epoch.
void read_ranking_run(const Protocol& protocol, const Path& folder, const Json& ending, Run& run);
// Of an epoch's results.
double ranking_score(const Protocol& protocol, const Json& results);

}  // namespace scoria::research
