#pragma once

// A round or a campaign, as text and as JSON.

#include "base/outcome.h"
#include "report/table.h"
#include "tools/research/workspace.h"

namespace scoria::research {

// "300 s" or "20 steps".
std::string budget_of(const Protocol& protocol);

// A few lines.
std::string verdict_text(const Round& round, const Protocol& protocol);
// A crash is a failure.
Outcome verdict_of(const Round& round, const Protocol& protocol);

// The baseline, the best, the noise and any hidden scores, as pairs of a name and a value.
std::vector<Table::Row> standing_of(const History& history);
std::string standing_text(const History& history);
// Every kept round, and the `latest`.
Table rounds_table(const History& history, size_t latest);
Outcome status_of(const Workspace& workspace, bool is_busy);

}  // namespace scoria::research
