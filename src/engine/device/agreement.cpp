#include "engine/device/agreement.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "engine/device/world.h"

namespace scoria::inline device {
namespace {

using Kind = CollectiveKind;

// What one rank does in one group and function.
struct Sequence {
  int count = 0;
  uint64_t digest = 0;

  auto operator<=>(const Sequence&) const = default;
};

using Place = std::pair<std::string, RankGroup>;

std::map<Place, Sequence> sequences_of(const Plan& plan) {
  std::map<Place, Sequence> sequences;
  for (const auto& [name, function] : plan.functions) {
    for (const Launch& launch : function.launches) {
      const auto* op = std::get_if<CollectiveOp>(&launch.op);
      if (op == nullptr) continue;
      const bool is_between_two = op->kind == Kind::send || op->kind == Kind::receive;
      const bool has_parts = op->kind == Kind::all_gather || op->kind == Kind::reduce_scatter;
      Sequence& sequence = sequences[{name, op->group}];
      ++sequence.count;
      sequence.digest = hash64(fmt::format("{} {} {} {} {}", sequence.digest,
                                           static_cast<int>(is_between_two ? Kind::send : op->kind), name_of(op->dtype),
                                           op->elements(), has_parts ? op->units : 0));
    }
  }
  return sequences;
}

void require_agreement(const Place& place, std::map<int, Sequence>& by_rank, const World& world) {
  const auto& [function, group] = place;
  std::map<Sequence, std::vector<int>> ranks_by_sequence;
  for (int member = 0; member < group.size; ++member) {
    const int rank = group.rank(member);
    if (rank < 0 || rank >= world.size())
      fail("'{}' exchanges with rank {}, but the job has {}", function, rank, count_of(world.size(), "rank"));
    ranks_by_sequence[by_rank[rank]].push_back(rank);
  }
  if (ranks_by_sequence.size() == 1) return;
  const auto& [one, its_ranks] = *ranks_by_sequence.begin();
  const auto& [other, other_ranks] = *ranks_by_sequence.rbegin();
  fail(
      "the ranks disagree on the collectives of '{}': {} of {} against {}{} of {}\n"
      "Check that all run the same build of scoria, on the same files and flags.",
      function, one.count, world.names_of(its_ranks), other.count, one.count == other.count ? " others" : "",
      world.names_of(other_ranks));
}

bool takes_part(const CollectiveOp& op, int rank) {
  const int member = op.group.size == 1 ? 0 : op.group.member(rank);
  if (member < 0 || member >= op.group.size || op.group.rank(member) != rank) return false;
  if (op.kind != Kind::send && op.kind != Kind::receive) return true;
  return op.group.size == 2 && member == (op.kind == Kind::send ? 0 : 1);
}

void require_one_order(const std::string& name, const Plan& plan, World& world) {
  std::vector<RankGroup> order;
  if (const auto own = plan.functions.find(name); own != plan.functions.end()) {
    for (const Launch& launch : own->second.launches) {
      if (const auto* op = std::get_if<CollectiveOp>(&launch.op)) order.push_back(op->group);
    }
  }
  if (const std::vector<int> stuck = deadlocked_ranks(world.all_gather(order)); !stuck.empty())
    fail(
        "{} would wait for each other in the collectives of '{}'\nThis is a fault of Scoria's; please report the "
        "layout.",
        world.names_of(stuck), name);
}

}  // namespace

// Plays the orders out: a collective ends once it is the next on all of its members.
std::vector<int> deadlocked_ranks(const std::vector<std::vector<RankGroup>>& orders) {
  std::vector<size_t> next(orders.size());
  std::vector<int> moving(orders.size());
  std::iota(moving.begin(), moving.end(), 0);
  std::map<RankGroup, int> arrivals;
  while (!moving.empty()) {
    const int rank = moving.back();
    moving.pop_back();
    if (next[rank] == orders[rank].size()) continue;
    const RankGroup& group = orders[rank][next[rank]];
    if (++arrivals[group] % group.size != 0) continue;
    for (int member = 0; member < group.size; ++member) ++next[moving.emplace_back(group.rank(member))];
  }
  std::vector<int> stuck;
  for (int rank = 0; rank < std::ssize(orders); ++rank) {
    if (next[rank] < orders[rank].size()) stuck.push_back(rank);
  }
  return stuck;
}

bool has_communication(const Plan& plan) {
  return std::ranges::any_of(plan.functions, [](const auto& entry) {
    return std::ranges::any_of(entry.second.launches, is_communication, &Launch::op);
  });
}

std::vector<RankGroup> agree_on_collectives(const Plan& plan, World& world) {
  std::set<RankGroup> groups;
  std::set<std::string> functions;
  std::map<Place, std::map<int, Sequence>> sequences;
  for (int rank = 0; const auto& of_rank : world.all_gather(sequences_of(plan))) {
    for (const auto& [place, sequence] : of_rank) sequences[place][rank] = sequence;
    ++rank;
  }
  for (auto& [place, by_rank] : sequences) {
    require_agreement(place, by_rank, world);
    functions.insert(place.first);
    groups.insert(place.second);
  }
  for (const std::string& name : functions) require_one_order(name, plan, world);
  return {groups.begin(), groups.end()};
}

std::vector<PlannedCollective> collectives_of(const FunctionPlan& function, int rank) {
  std::vector<PlannedCollective> collectives;
  std::map<int, size_t> in_flight;  // By ticket.
  for (const Launch& launch : function.launches) {
    if (const auto* op = std::get_if<CollectiveOp>(&launch.op)) {
      if (!takes_part(*op, rank)) fail("rank {} has no part in its collective {} {}", rank, op->ticket, launch.name);
      if (!in_flight.emplace(op->ticket, collectives.size()).second) fail("collective {} is started twice", op->ticket);
      collectives.push_back({&launch});
    } else if (const auto* wait = std::get_if<WaitOp>(&launch.op)) {
      const auto started = in_flight.extract(wait->ticket);
      if (started.empty()) fail("collective {} is waited for while it is not in flight", wait->ticket);
      collectives[started.mapped()].wait = &launch;
    }
  }
  if (!in_flight.empty()) fail("collective {} is never waited for", in_flight.begin()->first);
  return collectives;
}

}  // namespace scoria::inline device
