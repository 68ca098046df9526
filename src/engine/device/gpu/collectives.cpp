#include "engine/device/gpu/collectives.h"

#include "engine/device/agreement.h"
#include "engine/device/expert_runs.h"

namespace scoria::gpu {
namespace {

using Kind = CollectiveKind;

int ccl_type(DType dtype) {
  if (size_of(dtype) == 1) return kCclByte;
  if (is_float(dtype)) return dtype == DType::f32 ? kCclF32 : dtype == DType::bf16 ? kCclBf16 : kCclF16;
  return dtype == DType::i32 ? kCclI32 : kCclI64;
}

// The library's calls for one collective.
struct Calls {
  const Ccl& ccl;
  const Handle& group;
  Handle stream;
  CollectiveOp op;
  int self;
  const char* input;
  char* result;
  const int32_t* ends;  // Of an all-to-all, on the host.

  // As one group, whose calls run together.
  void queue() const {
    check(ccl.GroupStart());
    const int status = queue_each();
    check(ccl.GroupEnd());
    check(status);
  }

  void check(int status) const { ccl.check(status, "start a collective"); }

  int queue_each() const {
    const int type = ccl_type(op.dtype), members = op.group.size;
    const size_t all = op.elements();
    if (is_all_to_all(op.kind)) return queue_runs();
    if (op.kind == Kind::all_reduce || op.kind == Kind::all_reduce_max)
      return ccl.AllReduce(input, result, all, type, op.kind == Kind::all_reduce ? kCclSum : kCclMax, group, stream);
    if (op.kind == Kind::all_gather || op.kind == Kind::reduce_scatter) {
      if (op.units % members != 0) return queue_uneven_parts();
      return op.kind == Kind::all_gather
                 ? ccl.AllGather(input, result, all / members, type, group, stream)
                 : ccl.ReduceScatter(input, result, all / members, type, kCclSum, group, stream);
    }
    const int status = op.kind == Kind::receive ? 0 : ccl.Send(input, all, type, (self + 1) % members, group, stream);
    if (status != 0 || op.kind == Kind::send) return status;
    return ccl.Recv(result, all, type, (self + members - 1) % members, group, stream);
  }

  int queue_runs() const {
    int status = 0;
    const auto send = [&](const ExpertRun& run) {
      if (status == 0) status = ccl.Send(input + run.offset, run.bytes, kCclByte, run.peer, group, stream);
    };
    const auto receive = [&](const ExpertRun& run) {
      if (status == 0) status = ccl.Recv(result + run.offset, run.bytes, kCclByte, run.peer, group, stream);
    };
    for_each_expert_run(op, ends, self, send, receive);
    return status;
  }

  // A broadcast from each member, or a sum to each.
  int queue_uneven_parts() const {
    const int type = ccl_type(op.dtype);
    int status = 0;
    for (int root = 0; root < op.group.size && status == 0; ++root) {
      const int64_t start = op.start_of(root) * size_of(op.dtype), count = op.start_of(root + 1) - op.start_of(root);
      status = op.kind == Kind::all_gather
                   ? ccl.Broadcast(input, result + start, count, type, root, group, stream)
                   : ccl.Reduce(input + start, result, count, type, kCclSum, root, group, stream);
    }
    return status;
  }
};

}  // namespace

Collectives::Collectives(const Plan& plan, Communicators& communicators) : communicators_(communicators) {
  communicators.open(agree_on_collectives(plan, communicators.world()));
  for (const auto& [name, function] : plan.functions) {
    for (const PlannedCollective& planned : collectives_of(function, communicators.world().rank()))
      events_[planned.start] = events_[planned.wait] = &communicators.new_events();
    share_ends(function);
  }
}

// The libraries take their counts from the host, which has to wait for the GPU to get them. A layer's exchanges,
// forward and backward, all read the same ends, so only the first waits.
void Collectives::share_ends(const FunctionPlan& function) {
  std::map<int64_t, std::vector<int32_t>*> fetched;  // By offset.
  for (const Launch& launch : function.launches) {
    for (size_t i = 0; i < launch.operands.size() && !launch.extents.empty(); ++i) {
      if (launch.extents[i % launch.extents.size()].use == Extent::Use::written) fetched.erase(launch.operands[i]);
    }
    const auto* op = std::get_if<CollectiveOp>(&launch.op);
    if (op == nullptr || !is_all_to_all(op->kind)) continue;
    const auto [entry, is_new] = fetched.try_emplace(launch.operands[1]);
    if (is_new) entry->second = &host_ends_.emplace_back(op->group.size * op->experts);
    ends_[&launch] = {entry->second, is_new};
  }
}

std::function<void()> Collectives::prepare_wait(const Launch& launch) {
  return [&stream = communicators_.stream(), &events = *events_.at(&launch)] {
    stream.hold(stream.handle(), events.has_result);
  };
}

std::function<void()> Collectives::prepare_start(const Launch& launch, const char* input, const char* ends,
                                                 char* result) {
  Stream& stream = communicators_.stream();
  const Communicators::Events& events = *events_.at(&launch);
  const auto& op = std::get<CollectiveOp>(launch.op);
  const int self = op.group.size == 1 ? 0 : op.group.member(communicators_.world().rank());
  const Ends on_host = ends_.contains(&launch) ? ends_.at(&launch) : Ends();
  const Calls calls{communicators_.ccl(),
                    communicators_.communicator(op.group),
                    communicators_.queue(),
                    op,
                    self,
                    input,
                    result,
                    on_host.copy != nullptr ? on_host.copy->data() : nullptr};
  return [this, &stream, &events, calls, ends, on_host, is_first = true]() mutable {
    if (on_host.fetches) {
      stream.download(on_host.copy->data(), ends, std::ssize(*on_host.copy) * size_of(DType::i32));
      stream.wait();
    }
    // The events then always tell of one run, which is how a hung GPU is told from one that waits.
    stream.wait_for(events.has_result);
    stream.pace();
    ++started_;
    stream.mark(stream.handle(), events.has_input);
    stream.hold(calls.stream, events.has_input);
    // An all-to-all may meet a peer for the first time in any step.
    if (std::exchange(is_first, false) || on_host.copy != nullptr) {
      const Watchdog watchdog = communicators_.guard(calls.op.group);
      calls.queue();
    } else {
      calls.queue();
    }
    stream.mark(calls.stream, events.has_result);
  };
}

}  // namespace scoria::gpu
