#pragma once

// What the text, the JSON and the page of a report all show.

#include "interop/milabench/results.h"
#include "report/table.h"

namespace scoria::bench {

using namespace milabench;

// milabench's columns, with its digits.
Table breakdown_of(const Results& results);
// What is known beyond those: units, precision, batch, share of the peak and energy. Unknown columns are left out.
Table details_of(const Results& results);
// For each host.
std::vector<Table> headers_of(const Results& results);
// milabench's System section, for a run that stored no header.
Table table_of(const System& system);
// The benches that the breakdown marks with a star.
Table other_work_of(const Results& results);
std::string score_text(const Results& results);
// PASS or FAIL, by the failure rate; but INCOMPLETE in place of PASS if a process was cut short.
std::string overall_verdict(const Results& results);
std::string failure_rate_text(const Results& results);
// Whether the total has every weighted bench, whole.
bool is_complete(const Results& results);

// Each GPU's median rate over the best one's, for the benches that have a process on each of several.
std::map<std::string, std::map<std::string, double>> shares_of_best(const Results& results);

// What milabench's figures would hide, a sentence each.
std::vector<std::string> findings_of(const Results& results);

// `page` is where the errors' details are, if anywhere.
std::string report_text(const Results& results, const std::string& page);
Json report_json(const Results& results);
std::string report_page(const Results& results);

constexpr const char* kPageRole = "bench report";
void write_page(const Results& results, const Path& file);

}  // namespace scoria::bench
