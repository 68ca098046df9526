#include "engine/device/gpu/communicators.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"

namespace scoria::gpu {
namespace {

// Time enough to unwind and report, unless a hung driver holds the process.
constexpr double kGiveUpSeconds = 15;

std::vector<int> ranks_of(const RankGroup& group) {
  std::vector<int> ranks(group.size);
  for (int member = 0; member < group.size; ++member) ranks[member] = group.rank(member);
  return ranks;
}

}  // namespace

Communicators::Communicators(Stream& stream, World& world)
    : stream_(stream), world_(world), ccl_(stream.driver()), queue_(stream.new_urgent_stream()) {
  stream_.wait_through([&world](const std::function<bool()>& is_done) { world.await(is_done); });
  world_.watch(this);
}

Communicators::~Communicators() {
  world_.watch(nullptr);
  stream_.forget_waiter();
  for (const auto& [group, communicator] : communicators_) {
    if (communicator == nullptr) continue;
    // An orderly end may wait for the other members, who know nothing of an error here.
    const Watchdog watchdog = guard(group);
    (std::uncaught_exceptions() > 0 ? ccl_.CommAbort : ccl_.CommDestroy)(communicator);
  }
}

Watchdog Communicators::guard(const RankGroup& group) const {
  return {world_.timeout(),
          fmt::format("{} waited {} in {} for a call that involves {}\n"
                      "Check the links between them with scoria doctor --level 2, or raise the timeout.",
                      world_.names_of({world_.rank()}), format_duration(world_.timeout()), ccl_.release(),
                      world_.names_of(ranks_of(group)))};
}

void Communicators::open(const std::vector<RankGroup>& groups) {
  std::vector<RankGroup> wanted;
  std::ranges::copy_if(groups, std::back_inserter(wanted),
                       [&](const RankGroup& group) { return known_.insert(group).second; });
  // The library takes the GPU that is selected.
  stream_.handle();
  std::string own_ids;
  for (const RankGroup& group : wanted) {
    if (group.first != world_.rank()) continue;
    CclId id{};
    ccl_.check(ccl_.GetUniqueId(&id), "name a group of GPUs");
    own_ids.append(id.bytes, sizeof id.bytes);
  }
  std::vector<std::string> ids = world_.all_gather(own_ids);
  // Each call waits for the whole group, so all ranks go through them in one order.
  for (const RankGroup& group : wanted) {
    CclId id{};
    ids[group.first].copy(id.bytes, sizeof id.bytes);
    ids[group.first].erase(0, sizeof id.bytes);
    const std::vector<int> ranks = ranks_of(group);
    const auto own = std::ranges::find(ranks, world_.rank());
    if (own == ranks.end()) continue;
    const Watchdog watchdog = guard(group);
    Handle communicator = nullptr;
    ccl_.check(ccl_.CommInitRank(&communicator, group.size, id, static_cast<int>(own - ranks.begin())),
               "connect the GPUs of " + world_.names_of(ranks));
    communicators_[group] = communicator;
  }
}

std::set<RankGroup> Communicators::groups() const {
  std::set<RankGroup> groups;
  for (const auto& [group, communicator] : communicators_) groups.insert(group);
  return groups;
}

const Communicators::Events& Communicators::new_events() {
  return events_.emplace_back(Events{stream_.new_marker(), stream_.new_marker()});
}

void Communicators::check() {
  for (const auto& [group, communicator] : communicators_) {
    int status = 0;
    if (communicator != nullptr) ccl_.CommGetAsyncError(communicator, &status);
    if (status != 0) ccl_.check(status, "finish an exchange among " + world_.names_of(ranks_of(group)));
  }
}

// A GPU that is busy, but in no collective, is waiting for nobody.
bool Communicators::holds_this_rank() {
  return !stream_.is_idle(stream_.handle()) && std::ranges::none_of(events_, [&](const Events& events) {
    return stream_.has_passed(events.has_input) && !stream_.has_passed(events.has_result);
  });
}

void Communicators::abandon(const std::string& reason) {
  // It stays armed for good, since aborting, and freeing anything, can wait for a hung GPU.
  static const Watchdog* const last_resort = new Watchdog(kGiveUpSeconds, reason);
  (void)last_resort;
  abort();
}

void Communicators::settle() noexcept {
  if (std::uncaught_exceptions() > 0) {
    if (stream_.driver().query_stream(queue()) != 0) abort();
    return;
  }
  try {
    world_.await([this] { return stream_.is_idle(stream_.handle()); });
  } catch (const std::exception& error) {
    abort();
    world_.fail_later(error.what());
  }
}

void Communicators::abort() {
  for (auto& [group, communicator] : communicators_) {
    if (communicator != nullptr) ccl_.CommAbort(std::exchange(communicator, nullptr));
  }
}

}  // namespace scoria::gpu
