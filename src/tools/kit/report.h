#pragma once

#include "tools/kit/manifest.h"

namespace scoria::kit {

// With every key that scripts may count on.
Json blank_report(const Manifest& manifest);

// Adds the verdicts that follow from the stages, takes out this machine's paths, and writes report.json and report.md.
// Gives what it wrote.
Json write_report(Json report, const Path& folder);

// Its chief figures, for a terminal.
std::string headline_of(const Json& report);

}  // namespace scoria::kit
