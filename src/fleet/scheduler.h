#pragma once

#include <cmath>
#include <list>
#include <memory>

#include "fleet/leases.h"

namespace scoria::inline fleet {

struct Ending : ProcessResult {
  double seconds = 0;
  std::vector<std::string> slots;  // By name.
  bool has_started = true;         // If not, the command is unfit, and `errors` says how.
  bool was_ended = false;          // By its watch.
  Cause cause = Cause::other;      // Of a failure of scoria's.
  std::string gpu_fault;           // Why its GPU is now quarantined.
};

struct Child {
  Command command;
  double timeout = INFINITY;
  bool is_scoria = false;           // It then tells the cause of a failure.
  std::optional<SlotNumbers> part;  // Of its lease, if it is not to see all.
  bool spans_hosts =
      false;  // It then holds its lease, but is not confined: this host's masks would mislead the others.
  // If set, `scoria doctor` examines its GPUs after a failure, and the sick ones are quarantined "after the job" of
  // this name.
  std::string examined_as;
  double reset_seconds = 0;  // Above 0, a GPU that fails that gets a second chance so much later.
  // Called now and then while it runs. Gives true if it has told the process to end.
  std::function<bool(Process&)> watch;
  // May give another command, to run on the same lease.
  std::function<std::optional<Command>(const Ending&)> ended;
};

// Runs children on leased slots. For one thread.
class Scheduler {
 public:
  enum class Start : uint8_t {
    started,
    no_lane,  // Its own children fill them.
    queued,   // Others hold the slots. It keeps its place for as long as it keeps asking.
    never,    // Too many are quarantined.
  };

  explicit Scheduler(const Slots& slots) : slots_(slots), leases_(slots) {}

  // Never waits.
  Start try_start(const LeaseRequest& request, int lanes, const std::function<Child()>& make);
  // Waits for a lease that several children may have, together or in turn. See Leases::take.
  std::shared_ptr<const Lease> take(const LeaseRequest& request, const std::function<void()>& meanwhile);
  void start(Child child, std::shared_ptr<const Lease> lease, int lanes = 0);

  // Returns when something has happened, or after `most_seconds`. After an interrupt it calls no child's functions,
  // since how one ends then says nothing of it.
  void wait(double most_seconds);
  bool is_idle() const { return running_.empty(); }
  // Ends all children, and tells of none.
  void stop();

 private:
  struct Running {
    Child child;
    std::shared_ptr<const Lease> lease;
    int lanes;
    std::unique_ptr<Process> process;  // The child, or once `ending` is known the examination.
    std::optional<Ending> ending;
    bool was_ended = false;
    std::optional<Stopwatch> since_first_check;
  };

  void launch(Running& running);
  bool has_ended(Running& running);
  bool has_been_examined(Running& running, const std::optional<ProcessResult>& check);

  const Slots& slots_;
  Leases leases_;
  std::list<Running> running_;
  bool is_queued_ = false;
};

// The exit code for scoria's own process. Only under a scheduler does it differ from `code`.
int with_cause(int code, Cause cause);

}  // namespace scoria::inline fleet
