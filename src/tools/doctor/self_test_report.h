#pragma once

#include "tools/doctor/doctor.h"
#include "tools/doctor/examination.h"
#include "tools/doctor/self_test.h"

namespace scoria::inline doctor {

Json json_of(const CheckResult& check);
// A table of such objects, and their faults.
std::string markdown_of_checks(const Json& checks);

// Refuses an --only that names none.
std::vector<std::string> chosen_checks(const DoctorOptions& options);

// Runs them on the subject and writes the report. Adds their keys to `json`, and gives the text for a terminal.
std::string run_self_test(Examination& examination, const Subject& subject, const DoctorOptions& options, Json& json);

}  // namespace scoria::inline doctor
