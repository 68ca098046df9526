#pragma once

// PaddleRec's log lines, which users' scripts read.

#include "tasks/rows/recording.h"
#include "train/events.h"

namespace scoria::paddlerec {

// After the date, the time and the level.
void log_line(const std::string& text);

// The events of training and of scoring, as such lines.
View log_view(const rows::ModelFacts& model);

}  // namespace scoria::paddlerec
