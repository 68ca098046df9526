#include "engine/device/world_ending.h"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "base/console.h"
#include "base/host.h"
#include "engine/device/roll_call.h"
#include "engine/device/watchdog.h"
#include "engine/device/world.h"
#include "fleet/launcher.h"
#include "fleet/scheduler.h"

#if __has_feature(thread_sanitizer)
// These are not instrumented, so their own synchronisation goes unseen.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" __attribute__((visibility("default"))) const char* __tsan_default_suppressions() {
  return "race:libpmix\nrace:libmpi\nrace:libopen-pal\nrace:libevent\nmutex:libpmix\nmutex:libopen-pal\n"
         "deadlock:libpmix\ndeadlock:libmpi\ndeadlock:libopen-pal\n";
}
#endif

namespace scoria::inline device {
namespace {

// How long a failed rank waits for another to speak for it, and end the job.
constexpr std::chrono::seconds kSpeakerPatience(3);
constexpr double kFinishSeconds = 30;

// A launcher that sees a rank fail kills the others, and prints a banner. The supervisor is told instead.
int exit_code(ExitStatus status) { return tell_supervisor({status}) ? 0 : static_cast<int>(status); }

// Rank 0 speaks for all, since what fails this early mostly fails everywhere.
int fail_before_joining(const LaunchedRank& launch, const RankFailure& failure) {
  if (launch.rank != 0) std::this_thread::sleep_for(kSpeakerPatience);
  const bool is_shared = launch.rank == 0 && failure.status == ExitStatus::bad_input;
  note("error: {}{}", is_shared ? "" : fmt::format("rank {} on {}: ", launch.rank, host_name()), failure.message);
  tell_supervisor({failure.status, /*ends_job=*/true});
  return static_cast<int>(failure.status);
}

}  // namespace

class RankEnding {
 public:
  static int after_work(ExitStatus status) {
    World* world = World::joined();
    if (world == nullptr) return exit_code(status);
    (void)std::fflush(stdout);
    const std::vector<int> sizes = world->exchange_sizes(-1);
    // Those that stay have seen this rank leave, and are about to end the job.
    if (std::ranges::count(sizes, -1) < world->size()) world->await([] { return false; });
    return finish(*world, status);
  }

  static int after_failure(const RankFailure& failure) {
    World* world = World::joined();
    if (world == nullptr && launched_rank()) return fail_before_joining(*launched_rank(), failure);
    if (world == nullptr) {
      note("error: {}", failure.message);
      return exit_code(failure.status);
    }
    (void)std::fflush(stdout);
    world->roll_call_->announce(failure);
    const std::map<int, RankFailure>& failures = world->roll_call_->failures();
    const bool have_all_failed = std::ssize(failures) == world->size();
    const auto speaker = std::ranges::find_if(failures, [](const auto& entry) { return entry.second.came_first; });
    if (speaker != failures.end() && speaker->first == world->rank()) {
      print(*world, failures);
    } else if (!have_all_failed) {
      for (const Stopwatch clock; clock.seconds() < kSpeakerPatience.count();) {
        world->roll_call_->listen();
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
      }
      print(*world, {{world->rank(), failure}});
    }
    // After a stall, messages are still on their way, and MPI might wait for them.
    const bool has_stalled = std::ranges::any_of(failures, [](const auto& entry) { return entry.second.is_stall; });
    if (have_all_failed && !has_stalled) return finish(*world, failure.status);
    if (have_all_failed && speaker->first != world->rank()) std::this_thread::sleep_for(kSpeakerPatience);
    if (!tell_supervisor({failure.status, /*ends_job=*/true}))
      world->transport().abort(static_cast<int>(failure.status));
    std::_Exit(static_cast<int>(failure.status));
  }

 private:
  static int finish(World& world, ExitStatus status) {
    const Watchdog watchdog(kFinishSeconds, "", status);
    world.transport().finish();
    return exit_code(status);
  }

  static void print(const World& world, const std::map<int, RankFailure>& failures) {
    std::map<std::string, std::vector<int>> ranks_by_message;
    for (const auto& [rank, failure] : failures) ranks_by_message[failure.message].push_back(rank);
    for (const auto& [rank, failure] : failures) {
      const std::vector<int>& ranks = ranks_by_message[failure.message];
      const bool needs_ranks = !failure.is_stall && std::ssize(ranks) < world.size();
      if (rank == ranks[0]) note("error: {}{}", needs_ranks ? world.names_of(ranks) + ": " : "", failure.message);
    }
  }
};

int run_to_the_end(const std::function<ExitStatus()>& work) {
  RankFailure failure;
  Cause cause = Cause::other;
  try {
    // mpirun kills its ranks a second after a SIGTERM, too soon for a checkpoint, but passes this one on.
    if (launched_rank()) (void)std::signal(SIGUSR1, [](int) { (void)std::raise(SIGTERM); });
    connect_to_supervisor();
    return RankEnding::after_work(work());
  } catch (const Stall& stall) {
    failure = {.is_stall = true, .message = stall.what()};
  } catch (const Error& error) {
    failure = {.status = error.status(), .message = error.what()};
    cause = error.cause();
  } catch (const std::bad_alloc&) {
    failure.message = "out of memory";
  } catch (const std::exception& error) {
    failure.message = error.what();
  }
  return with_cause(RankEnding::after_failure(failure), cause);
}

}  // namespace scoria::inline device
