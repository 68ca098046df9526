#pragma once

// Flags that mean the same in every command.

#include <functional>

#include "base/outcome.h"
#include "cli/commands.h"
#include "engine/device/device.h"
#include "tasks/text/settings.h"

namespace scoria::cli {

// A command that shows one outcome, as text or with --json as an object.
class ReportingCommand : public CliCommand {
 public:
  void declare(Flags& flags) final;
  ExitStatus run() override;

 protected:
  virtual void declare_own(Flags& flags) = 0;
  virtual Outcome produce() = 0;
  bool prints_json() const { return as_json_; }

 private:
  bool as_json_ = false;
};

// Refuses a value of --ngpu that is not the launcher's number of ranks, and a launcher that cannot be joined.
void check_launched_ranks(std::optional<int64_t> ranks);
// Checks that, and lets only the first rank speak. The others keep just their errors.
Outcome produce_as_rank(std::optional<int64_t> ranks, const std::function<Outcome()>& produce);

void declare_threads(Flags& flags, std::optional<int64_t>& threads);
// 0 for all that the process may use.
int checked_threads(std::optional<int64_t> threads);

struct DeviceFlags {
  std::string device = "auto", precision = "auto";
  std::optional<int64_t> threads;

  // Only a language model's training has further precisions: int16, and fp16 with its scaled loss.
  void declare(Flags& flags, const std::vector<std::string>& further_precisions = {});
  std::unique_ptr<Device> open() const { return open_device(device, checked_threads(threads)); }
  std::unique_ptr<Device> open_for_rank() const;
};

// What to plan for: cpu, a GPU by its name, which need not be present, or with no name the device of `flags`.
struct PlanningTarget {
  PlanningTarget(const std::string& name, DeviceFlags flags);

  std::unique_ptr<Device> device;  // None for a named GPU.
  Target target;
  int64_t bytes = INT64_MAX;  // Those that the device has free, or that a typical card has.
};

void declare_held_out(Flags& flags, std::string& part);
// The corpus, the budget, the sizes and --set.
void declare_run_sizes(Flags& flags, text::RunRequest& request);
// Those, and the rest of a run.
void declare_run_request(Flags& flags, text::RunRequest& request);

}  // namespace scoria::cli
