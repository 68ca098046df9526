#pragma once

// Trains, scores and samples under the protocol, each as a supervised `scoria` command.

#include "base/json.h"
#include "data/packer.h"
#include "tools/research/devices.h"
#include "tools/research/inspection.h"

namespace scoria::research {

struct Experiment {
  int64_t round = 0;  // Whose folder gets the run.
  Path source;
  RecipeFacts recipe;
  bool audits = false;
  bool has_first_seed = false;  // And not a new one.
  std::vector<Run> rivals;      // If it falls hopelessly behind these, it is stopped.
};

// The run failed again and again, with no sign of whose fault that is.
constexpr const char* kUnexplained = "died";

// Any thread may use it.
class Laboratory {
 public:
  // `data` is where the protocol's corpus has moved to, or empty. Refuses a corpus that is not the protocol's.
  Laboratory(Workspace& workspace, std::optional<int64_t> slots, const std::string& data);

  Workspace& workspace() const { return workspace_; }
  const Devices& devices() const { return devices_; }

  // One run, which it adds to the history. It repeats one that a reset or a signal has ended. Throws Crash.
  // Adds to `busy_seconds` the time of training, evaluation, lost attempts and waiting for a device.
  Run train(const Experiment& experiment, double& busy_seconds) const;
  // `round` is the one whose recipe the run trained.
  double score_hidden(const Run& run, const Round& round) const;
  // Empty, with a warning, if it fails.
  std::string sample(const Run& run) const;

 private:
  double score(const Run& run, Part held_out) const;
  // The JSON of a command that scores, which is repeated if it fails.
  Json scored(const Run& run, const std::vector<std::string>& arguments) const;
  std::vector<std::string> train_arguments(const Experiment& experiment, const Run& run) const;
  Run new_run(const Experiment& experiment) const;
  // Gives why it should be repeated, or nothing.
  std::string attempt(const Experiment& experiment, Run& run, Devices::Ending& ending) const;
  std::vector<Curve> curves_to_beat(const std::vector<Run>& rivals) const;
  // Of the first recipe on this device. Limits follow from these, so that they cannot creep up.
  std::vector<Run> first_runs() const;
  double deadline() const;
  void check_clock(const Run& run) const;

  Workspace& workspace_;
  Protocol protocol_;
  Devices devices_;
  double bytes_per_token_ = 0;
};

}  // namespace scoria::research
