#pragma once

#include <deque>

#include "base/outcome.h"
#include "train/checkpoint_writer.h"
#include "train/events.h"
#include "train/non_finite.h"
#include "train/planning.h"
#include "train/trace.h"

namespace scoria::inline train {

struct Step {
  double loss = 0;  // The mean over the micro-batches.
  double last_loss = 0;
  double seconds = 0;  // By the first rank's clock.
  Json reported = Json::object();
};

// What feeds a model and scores it. Each method must give the same on all ranks.
class Task {
 public:
  virtual ~Task() = default;

  // False if the data has run out.
  virtual bool begin_step() { return true; }
  // Sets the inputs of a micro_step. False gives the step up, and stops the run.
  virtual bool feed(int32_t micro_step) = 0;
  // The place to ask for outputs that are not scalars.
  virtual void before_update() {}
  // Takes the step's results, and adds to its event; a null one is not told. Gives the fault if the step has diverged.
  virtual std::string count(const Step& step, Json& event) = 0;
  // Once the step is counted, and before any checkpoint of it.
  virtual void end_step() {}
  // Puts the data and the state back to a checkpoint. Its path is empty if this process began from there.
  virtual void rewind(const Path& /*checkpoint*/, int64_t /*step*/) {
    fail("internal error: this task cannot go back");
  }
  virtual Snapshot snapshot(bool /*is_last*/) { fail("internal error: this task has no checkpoints"); }
};

// Trains any model, on one rank or many. It owns the budget, the clock, the checkpoints, the events and the traces. All
// ranks call each method together.
class Trainer {
 public:
  enum class Ending : uint8_t { done, stopped, diverged };

  // Takes the plan's memory, and touches no file.
  Trainer(RunSpec spec, PlannedRun planned, Device& device, View view);

  const RunSpec& spec() const { return spec_; }
  const Program& program() const { return program_; }
  const Shards& shards() const { return shards_; }
  const Layout& layout() const { return layout_; }
  Device& device() const { return device_; }
  Session& session() { return *session_; }
  EventStream& events() { return events_; }
  const Trace& trace() const { return trace_; }
  // Whether the first rank has all of the state.
  bool is_replicated() const { return layout_.mesh.size() == layout_.mesh.replicate && layout_.tables.empty(); }
  int64_t steps_done() const { return steps_; }
  double timed_seconds() const { return seconds_; }
  double fraction_done() const;
  // Of the step under way, and the name of a function there.
  size_t phase() const { return phase_; }
  std::string in_phase(const std::string& function) const;
  // For a model that has micro_step in several shapes: what follows that name in the next steps.
  void choose_form(std::string suffix) { form_ = std::move(suffix); }
  // On any rank, by the end of the last step.
  bool was_interrupted() const { return was_interrupted_; }
  // Why it diverged.
  const std::string& fault() const { return fault_; }

  // Takes the folder of the checkpoints, and opens the sinks. `is_ours` takes a checkpoint's name.
  void open_outputs(const std::function<bool(const std::string&)>& is_ours = {});
  // First values for all state, with the parameters from `weights` if there are any. Those may lack adapters.
  void initialize(const StoredTensors* weights = nullptr);
  void load(const StoredTensors& tensors, const StateFilter& is_wanted) {
    load_state(tensors, program_, shards_, *session_, is_wanted);
  }
  // From a checkpoint.
  void continue_from(int64_t steps, double seconds = 0);
  // Tells that the run starts. From here on, SIGINT and SIGTERM stop it after a step.
  void begin(Json fields);

  // Until the budget or the data runs out. Each step runs `micro_step` so many times, and then `update`.
  Ending run_steps(Task& task);
  void run(const std::string& function) { session_->run(function, timings_); }
  void run_seeded(const std::string& function);
  // Within a step. Also asks for the function's loss and reports, each of which will count `weight` times.
  void run_clocked(const std::string& function, double weight);

  // After a step whose loss was not finite: trains again from the last checkpoint, with every value checked in the last
  // two steps, and names the operations that began it. It needs a session of its own, so only conclude may follow.
  std::string find_non_finite(Task& task);
  // What the last step gave to inspect(), if it asked to keep that.
  void save_inspected(const Path& file);

  // A failure draws a warning, and at the end an error.
  void save(Snapshot snapshot, bool may_overlap = false);
  void save_if_new(Task& task, bool is_last);
  // Waits for any that is being written.
  void commit(bool waits = true);

  // What every run's first event and result say, beside `fields`.
  Json described(const Json& fields) const;
  // Tells that it has ended, and gives the result.
  Json conclude(const char* status, Json fields);
  // `error`, and after it what could not be written.
  Outcome outcome(std::string text, const Json& result, std::string error) const;

 private:
  // A scalar output, on its way from the device.
  struct Reading {
    std::string name;
    double weight;
    float value = 0;
  };

  std::optional<Step> run_step(Task& task);
  void end_step(Task& task);
  void save_gradients();
  void write_page(Json result) const;
  void run_in_step(const std::string& function, double weight);
  std::string replay_with_checks(Task& task);

  RunSpec spec_;
  Device& device_;
  Program program_;
  std::optional<Program> of_rank_;
  Shards shards_;
  Layout layout_;
  std::optional<Session> session_;
  int64_t planned_bytes_;
  EventStream events_;
  std::optional<CheckpointWriter> writer_;
  Trace trace_;
  std::vector<LaunchTiming>* timings_ = nullptr;  // While set, every launch is timed.
  std::deque<Reading> readings_;
  int64_t steps_ = 0, saved_step_ = 0, own_steps_ = 0;
  double seconds_ = 0, unsaved_seconds_ = 0;
  bool was_interrupted_ = false, has_saved_gradients_ = false;
  std::string fault_;
  Json reported_;  // In the last step that ran.
  Path saved_path_;
  size_t phase_ = 0;
  std::string form_;
  double progress_ = 0;  // Of the step under way.
  std::map<int64_t, double>
      progresses_;  // By step, since the last checkpoint. With a time budget, nothing else gives them.
  std::map<std::string, CheckedFunction>
      checked_;  // While steps are repeated, these run in place of those of their names.
  std::string finding_;
};

}  // namespace scoria::inline train
