#pragma once

#include "data/rows.h"

namespace scoria::rows {

constexpr const char *kDemoTraining = "train.txt", *kDemoTest = "test.txt";

// Writes those two files: made-up rows with a pattern to learn, the same on every machine. The test has a quarter as
// many.
void write_demo(const RowShape& shape, int64_t rows, const Path& folder);

}  // namespace scoria::rows
