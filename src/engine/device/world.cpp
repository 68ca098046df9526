#include "engine/device/world.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <numeric>
#include <thread>

#include "base/environment.h"
#include "base/host.h"
#include "base/module.h"
#include "base/text.h"
#include "engine/device/roll_call.h"
#include "engine/device/watchdog.h"
#include "fleet/launcher.h"
#include "fleet/ranks.h"
#include "fleet/system_files.h"

#if __has_feature(address_sanitizer)
#include <sanitizer/lsan_interface.h>
#endif

namespace scoria::inline device {
namespace {

constexpr double kDefaultTimeoutSeconds = 300;
// Shorter waits are ordinary, and are not slowed by looking for notes.
constexpr double kListenAfterSeconds = 0.02;

World* joined_world = nullptr;

Transport* join(const LaunchedRank& launch, double timeout) {
#if __has_feature(address_sanitizer)
  // Open MPI leaks, also from threads and libraries of its own, so the one search for leaks is made before it starts.
  __lsan_do_leak_check();
#endif
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
  // Open MPI and UCX would rewrite the code of the sanitizer's own mmap.
  ::setenv("OMPI_MCA_memory", "^patcher", 1);
  ::setenv("UCX_MEM_MMAP_HOOK_MODE", "none", 1);
  ::setenv("UCX_MEM_EVENTS", "no", 1);
#endif
  point_mpi_at_toolchain();
  decltype(&scoria_join_ranks) join_ranks = nullptr;
  Module(module_directory() / "mpi.so").bind(join_ranks, "scoria_join_ranks");
  const Watchdog watchdog(timeout, fmt::format("rank {} on {} waited {} for the other ranks to start\n"
                                               "Check that every host runs the same command, and reaches the others.",
                                               launch.rank, host_name(), format_duration(timeout)));
  Transport* transport = join_ranks();
  const int size = transport->place().size;
  if (size == launch.count) return transport;
  transport->finish();
  if (!launch.is_slurm_task)
    refuse("the launcher started {} ranks, but MPI connects {}\nUse the mpirun of Open MPI 5.", launch.count, size);
  refuse(
      "Slurm started {} tasks, but MPI connects {}, so they would not train together. Start them with:\n"
      "srun --mpi=pmix --ntasks={} {}",
      launch.count, size, launch.count, fmt::join(own_arguments(), " "));
}

}  // namespace

World& World::current() {
  // Never destroyed: MPI may still be writing into buffers of its waits when the process ends.
  static World* const world = new World();
  return *world;
}

World* World::joined() { return joined_world; }

World::World() : hosts_{host_name()}, timeout_(scaled_timeout(kDefaultTimeoutSeconds)) {
  if (!launched_rank()) {
    own_cpus_ = usable_cpus();
    return;
  }
  transport_ = join(*launched_rank(), timeout_);
  roll_call_ = std::make_unique<RollCall>(*transport_);
  const Transport::Place place = transport_->place();
  rank_ = place.rank;
  hosts_.assign(place.size, "an unknown host");
  hosts_ = exchange(host_name());
  find_neighbours();
  share_out_cpus();
  joined_world = this;
}

World::~World() = default;

// MPI could tell, but only in a call that has no timeout. The boot's id tells hosts of one name apart.
void World::find_neighbours() {
  const std::vector<std::string> identities = exchange(hosts_[rank_] + system_text("/proc/sys/kernel/random/boot_id"));
  std::map<std::string, int> numbers;
  host_numbers_.clear();
  for (const std::string& identity : identities)
    host_numbers_.push_back(numbers.try_emplace(identity, numbers.size()).first->second);
  local_rank_ = static_cast<int>(std::count(identities.begin(), identities.begin() + rank_, identities[rank_]));
  local_size_ = static_cast<int>(std::ranges::count(identities, identities[rank_]));
}

// A launcher may give each rank cores of its own, a socket to share, or the whole host.
void World::share_out_cpus() {
  const std::vector<int> own = allowed_cpus();
  const std::vector<std::vector<int>> masks = all_gather(own);
  int sharers = 0;
  for (int other = 0; other < size(); ++other) {
    if (host_numbers_[other] != host_numbers_[rank_]) continue;
    sharers += std::ranges::any_of(masks[other], [&](int cpu) { return std::ranges::binary_search(own, cpu); });
  }
  // A quota that is below the mask is taken to be the whole job's.
  const int usable = usable_cpus();
  own_cpus_ = usable / (usable < std::ssize(own) ? local_size_ : sharers);
}

std::string World::names_of(const std::vector<int>& ranks) const {
  constexpr size_t kMostNamed = 16;
  const size_t named = std::min(ranks.size(), kMostNamed);
  std::vector<std::string> parts;
  for (size_t first = 0, end = 0; first < named; first = end) {
    while (end < named && hosts_[ranks[end]] == hosts_[ranks[first]]) ++end;
    parts.push_back(fmt::format("rank{} {} on {}", end - first > 1 ? "s" : "",
                                fmt::join(std::span(ranks).subspan(first, end - first), ", "), hosts_[ranks[first]]));
  }
  if (named < ranks.size()) parts.push_back(fmt::format("{} more", ranks.size() - named));
  return fmt::format("{}", fmt::join(parts, " and "));
}

void World::set_timeout(double seconds) { timeout_ = scaled_timeout(seconds); }

std::vector<int> World::exchange_sizes(int own) {
  // The last is this rank's. They outlive a wait that fails.
  static std::vector<int> sizes, bytes, starts;
  sizes.assign(size() + 1, own);
  bytes.assign(size(), sizeof own);
  starts.resize(size());
  std::exclusive_scan(bytes.begin(), bytes.end(), starts.begin(), 0);
  Requests requests;
  transport_->gather(&sizes.back(), sizes.data(), bytes, starts, requests);
  await([&] { return transport_->are_done(requests); });
  return {sizes.begin(), sizes.end() - 1};
}

std::vector<std::string> World::exchange(std::string_view own) {
  if (transport_ == nullptr) return {std::string(own)};
  // They outlive a wait that fails.
  static std::vector<int> sizes, starts;
  static std::string sent, all;
  sizes = exchange_sizes(static_cast<int>(std::min<size_t>(own.size(), INT_MAX)));
  if (const auto gone = std::ranges::find(sizes, -1); gone != sizes.end())
    throw Stall(names_of({static_cast<int>(gone - sizes.begin())}) + " has finished, while others still count on it");
  const int64_t total = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  if (total >= INT_MAX) fail("the ranks cannot exchange {} at once; the limit is 2 GB", format_bytes(total));
  if (total == 0) return std::vector<std::string>(size());
  starts.resize(size());
  std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
  sent = own;
  all.resize(total);
  Requests requests;
  transport_->gather(sent.data(), all.data(), sizes, starts, requests);
  await([&] { return transport_->are_done(requests); });
  std::vector<std::string> parts(size());
  for (int rank = 0; rank < size(); ++rank) parts[rank] = all.substr(starts[rank], sizes[rank]);
  return parts;
}

void World::await(const std::function<bool()>& is_done) {
  if (!late_failure_.empty()) fail("{}", late_failure_);
  for (const Stopwatch clock; !is_done();) {
    const double waited = clock.seconds();
    if (device_ != nullptr) device_->check();
    if (waited > kListenAfterSeconds && roll_call_) roll_call_->listen([this] { return is_held_by_own_device(); });
    if (waited > timeout_ || has_lost_a_peer()) {
      const std::string cause = cause_of_timeout();
      if (device_ != nullptr) device_->abandon(cause);
      throw Stall(cause);
    }
    pause(waited);
  }
}

// A rank with a core to itself answers fastest by spinning. One without must leave the core to those that it waits for.
void World::pause(double waited_seconds) const {
  if (waited_seconds < (own_cpus_ > 0 ? 0.05 : 0.0002)) return std::this_thread::yield();
  std::this_thread::sleep_for(
      std::chrono::duration<double>(std::min(waited_seconds / 16, own_cpus_ > 0 ? 1e-4 : 1e-3)));
}

bool World::has_lost_a_peer() const { return transport_ != nullptr && transport_->has_lost_a_peer(); }

std::string World::cause_of_timeout() {
  const RollCall::Absent absent = roll_call_ ? roll_call_->call(is_held_by_own_device()) : RollCall::Absent{{}, {0}};
  const std::string limit = format_duration(timeout_);
  if (has_lost_a_peer()) {
    return fmt::format("the connection to {} has broken\nCheck that host and its network, and start the job again.",
                       absent.silent.empty() ? "another rank" : names_of(absent.silent));
  }
  if (!absent.silent.empty()) {
    return fmt::format(
        "no answer from {} after {}: dead, hung or too slow\n"
        "Check that host with scoria doctor, or raise the timeout.",
        names_of(absent.silent), limit);
  }
  if (!absent.held_by_device.empty()) {
    return fmt::format(
        "the GPU of {} has not finished its work after {}\n"
        "Check it with scoria doctor, or raise the timeout.",
        names_of(absent.held_by_device), limit);
  }
  return fmt::format(
      "an exchange has not finished after {}, though every rank is waiting\n"
      "Check the links between them with scoria doctor --level 2, or raise the timeout.",
      limit);
}

}  // namespace scoria::inline device
