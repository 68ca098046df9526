#pragma once

#include <regex>

#include "base/line_follower.h"
#include "fleet/scheduler.h"
#include "interop/milabench/event_file.h"
#include "interop/milabench/suite.h"
#include "report/secrets.h"

namespace scoria::bench {

using namespace milabench;

// One process of a bench. What it prints goes to a log, and from there into events.
class BenchProcess {
 public:
  // If it is stopped before it ends, its file has no end.
  BenchProcess(const Bench& bench, EventFile events);
  ~BenchProcess();
  BenchProcess(const BenchProcess&) = delete;
  BenchProcess& operator=(const BenchProcess&) = delete;

  // For a scheduler, which must be done with it before this is destroyed.
  Child child(Command command, const SlotNumbers& slots);
  void add_samples(const Json& by_gpu) const;

  int64_t rates() const { return rates_; }

 private:
  void read_log(bool is_whole);
  void take_line(const std::string& line);
  void take_values(Json values);
  void take_rate(const Json& values);
  void end(const ProcessResult& result);
  void end_in_error(const std::string& cause, int status);

  const Bench& bench_;
  EventFile events_;
  Secrets secrets_;
  std::optional<std::regex> pattern_;
  LineFollower log_;
  std::string said_error_, skipped_;
  int64_t rates_ = 0, warmup_rates_ = 0;
  Json last_warmup_;
  bool is_running_ = false, is_stopped_ = false, has_nan_loss_ = false;
};

}  // namespace scoria::bench
