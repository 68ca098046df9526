#pragma once

// What an agent is told.

#include "tools/research/devices.h"

namespace scoria::research {

// program.md, the files that send agents to it, and compile_flags.txt.
void write_instructions(const Workspace& workspace, const Devices& devices);
// Puts the baseline's figures into program.md, if it still waits for them.
void add_measurements(const Workspace& workspace, const Round& baseline, const Run& run);

// For one call of `loop --agent`.
std::string prompt_for_round(const Workspace& workspace);
// Empty unless many rounds in a row have kept nothing.
std::string advice_on_plateau(const History& history);

// The agent's own. Each prompt has its end.
constexpr const char* kNotesFile = "notes.md";

}  // namespace scoria::research
