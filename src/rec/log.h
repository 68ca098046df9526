#pragma once

// PaddleRec's log lines, which users' scripts read.

#include <string>

#include "base/host.h"

namespace scoria::rec {

// After the date, the time and the level.
void log_line(const std::string& text);

// The speed since the last line.
class Pace {
 public:
  void count_batch(int64_t samples, double reading_seconds);
  // These two begin the next interval. The first is the end of a line, with so many decimals in the speed.
  std::string take_text(int decimals);
  double take_samples_per_second();

 private:
  Stopwatch clock_;
  double batches_ = 0, samples_ = 0, reading_seconds_ = 0;
};

}  // namespace scoria::rec
