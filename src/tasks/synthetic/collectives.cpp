// The bus bandwidth of an all-reduce, as rccl-tests counts it.
#include <algorithm>

#include "engine/runtime/exchange_plan.h"
#include "tasks/synthetic/observer.h"
#include "tasks/synthetic/setup.h"
#include "train/agreement.h"

namespace scoria::synthetic {
namespace {

constexpr int64_t kTinyElements = 1 << 20, kFullElements = 1 << 28;
constexpr int kRunsInStep = 5;

float term_of(int rank, int64_t index) { return static_cast<float>((rank + 1) * (index % 251)); }

void check_sums(Session& session, int ranks) {
  const Slot& slot = session.plan().state.at("result");
  std::vector<float> sums(product(slot.shape));
  session.read(slot, sums.data(), slot.bytes());
  bool is_wrong = false;
  const int64_t of_ranks = int64_t{ranks} * (ranks + 1) / 2;
  for (int64_t i = 0; i < std::ssize(sums); ++i) is_wrong |= sums[i] != static_cast<float>(of_ranks * (i % 251));
  if (on_any_rank(is_wrong)) fail("the all-reduce gave wrong sums; scoria doctor --level 2 names the ranks");
}

}  // namespace

void measure_collectives(const WorkloadOptions& options, const Duration& duration, Device& device, const View& view) {
  World& world = World::current();
  EventStream events(view);
  if (!options.sets.empty() || options.batch) refuse("collectives takes neither --set nor --batch-size");
  if (world.size() == 1) return events.emit("skipped", {{"reason", "it needs at least two devices"}});
  const int64_t elements = least_of_ranks(std::min(is_tiny(options, device.target()) ? kTinyElements : kFullElements,
                                                   static_cast<int64_t>(device.available_bytes()) / 16));
  const CollectiveOp op{CollectiveKind::all_reduce, DType::f32, {0, 1, world.size()}, elements};
  Session session(exchange_plan(op, elements), device);
  std::vector<float> terms(elements);
  for (int64_t i = 0; i < elements; ++i) terms[i] = term_of(world.rank(), i);
  session.write(session.plan().state.at("input"), terms.data(), 4 * elements);
  events.emit("start", {{"workload", {{"planned_bytes", session.plan().arena_bytes}, {"precision", "fp32"}}}});

  for (Observer observer(duration, "GB"); !observer.is_done();) {
    world.barrier();
    const double seconds = device.seconds_of([&] {
      for (int run = 0; run < kRunsInStep; ++run) session.run("exchange");
    });
    const auto slowest = static_cast<double>(most_of_ranks(static_cast<int64_t>(1e9 * seconds) + 1));
    events.emit("step",
                observer.add_step(kRunsInStep * bus_gigabytes(op.kind, world.size(), elements), 1e-9 * slowest));
  }
  check_sums(session, world.size());
}

}  // namespace scoria::synthetic
