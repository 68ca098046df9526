#include "engine/compiler/parallel/waits.h"

#include <algorithm>

namespace scoria::inline compiler {
namespace {

// Nothing reads what a send gives, so without a limit all that was sent would be kept to the function's end.
constexpr int64_t kMostOpenSends = 4;

bool is_send(const UnplacedLaunch& launch) {
  const auto* op = std::get_if<CollectiveOp>(&launch.launch.op);
  return op != nullptr && op->kind == CollectiveKind::send;
}

bool must_follow(const UnplacedLaunch& next, const UnplacedLaunch& open) {
  return std::ranges::any_of(open.operands,
                             [&](const BufferOffset& own) { return next.written.contains(own.buffer); }) ||
         std::ranges::any_of(next.operands, [&](const BufferOffset& its) { return open.written.contains(its.buffer); });
}

UnplacedLaunch wait_for(UnplacedLaunch collective) {
  collective.launch.op = WaitOp{std::get<CollectiveOp>(collective.launch.op).ticket};
  collective.launch.name = "wait for " + collective.launch.name;
  collective.launch.bytes_moved = 0;
  return collective;
}

}  // namespace

void insert_waits(std::vector<UnplacedLaunch>& launches) {
  std::vector<UnplacedLaunch> ordered, open;
  int tickets = 0;
  for (UnplacedLaunch& next : launches) {
    int64_t excess_sends = is_send(next) ? std::ranges::count_if(open, is_send) + 1 - kMostOpenSends : 0;
    for (auto earlier = open.begin(); earlier != open.end();) {
      const bool is_due = (is_send(*earlier) && excess_sends-- > 0) || must_follow(next, *earlier);
      if (is_due) ordered.push_back(wait_for(*earlier));
      earlier = is_due ? open.erase(earlier) : std::next(earlier);
    }
    if (auto* op = std::get_if<CollectiveOp>(&next.launch.op)) {
      op->ticket = tickets++;
      open.push_back(next);
    }
    ordered.push_back(std::move(next));
  }
  std::ranges::transform(open, std::back_inserter(ordered), wait_for);
  launches = std::move(ordered);
}

}  // namespace scoria::inline compiler
