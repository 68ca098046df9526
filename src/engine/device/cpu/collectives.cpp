#include "engine/device/cpu/collectives.h"

#include <algorithm>
#include <cstring>

#include "engine/device/agreement.h"
#include "engine/device/cpu/combine.h"
#include "engine/device/expert_runs.h"
#include "engine/device/mpi/transport.h"
#include "engine/device/world.h"

namespace scoria::cpu {
namespace {

using Kind = CollectiveKind;

// While a member sends no more than this in all, it sums the whole of an all-reduce itself, which saves a round trip.
constexpr int64_t kOneRoundBytes = 32768;

static_assert(MessageTag::kKinds * MessageTag::kTypes * MessageTag::kGroups <= Transport::kTags);

}  // namespace

// One collective of the plan, as this member takes part in it.
class Collectives::Exchange {
 public:
  Exchange(const Launch& launch, char* arena, World& world)
      : op_(std::get<CollectiveOp>(launch.op)),
        world_(world),
        input_(arena + launch.operands.front()),
        result_(arena + launch.operands.back()),
        ends_(reinterpret_cast<const int32_t*>(arena + launch.operands[1])),
        members_(op_.group.size),
        self_(members_ == 1 ? 0 : op_.group.member(world.rank())),
        bytes_(op_.elements() * size_of(op_.dtype)) {
    requests_.reserve(2 * (members_ + op_.experts + (bytes_ >> 30) * members_));
    const bool is_all_reduce = op_.kind == Kind::all_reduce || op_.kind == Kind::all_reduce_max;
    if (!is_all_reduce && op_.kind != Kind::reduce_scatter) return;
    combine_ = combiner_for(op_);
    terms_.resize(members_);
    sums_whole_ = is_all_reduce && (bytes_ * (members_ - 1) <= kOneRoundBytes || op_.elements() < members_);
    has_second_round_ = is_all_reduce && !sums_whole_;
    if (is_all_reduce) std::tie(op_.units, op_.unit_elements) = std::pair(op_.elements(), 1);
    sum_ = is_all_reduce ? result_ + start_of(self_) : result_;
    // One term can arrive where the sum will be, unless the input is there.
    receives_into_sum_ = members_ > 1 && (sum_ + bytes_of(self_) <= input_ || input_ + bytes_ <= sum_);
  }

  int64_t scratch_bytes() const {
    return combine_ != nullptr ? (members_ - 1 - receives_into_sum_) * bytes_of(self_) : 0;
  }
  void use_scratch(std::vector<char>& scratch) { scratch_ = &scratch; }

  void start() {
    round_ = Round::first;
    if (combine_ != nullptr) return start_terms();
    if (is_all_to_all(op_.kind)) {
      const int kind = static_cast<int>(op_.kind);
      return for_each_expert_run(
          op_, ends_, self_, [&](const ExpertRun& run) { send(input_ + run.offset, run.bytes, run.peer, kind); },
          [&](const ExpertRun& run) { receive(result_ + run.offset, run.bytes, run.peer, kind); });
    }
    if (op_.kind == Kind::all_gather) {
      pass_parts(input_, static_cast<int>(op_.kind));
      if (input_ != result_ + start_of(self_)) std::memmove(result_ + start_of(self_), input_, bytes_of(self_));
      return;
    }
    if (members_ == 1) return void(std::memmove(result_, input_, bytes_));
    const int kind = static_cast<int>(op_.kind == Kind::shift ? Kind::shift : Kind::send);
    if (op_.kind != Kind::send) receive(result_, bytes_, (self_ + members_ - 1) % members_, kind);
    if (op_.kind != Kind::receive) send(input_, bytes_, (self_ + 1) % members_, kind);
  }

  // Second rounds with one tag must begin in the order of their starts, as on every other member.
  bool holds_back(const Exchange& later) const {
    return has_second_round_ && later.has_second_round_ && round_ == Round::first &&
           tag(MessageTag::kSummedPart) == later.tag(MessageTag::kSummedPart);
  }

  void advance(ThreadPool& pool) {
    if (!requests_.empty() && !world_.transport().are_done(requests_)) return;
    if (round_ == Round::first && combine_ != nullptr)
      combine_(terms_, sum_, bytes_of(self_) / size_of(op_.dtype), pool);
    round_ = round_ == Round::first && has_second_round_ ? Round::second : Round::done;
    if (round_ == Round::second) pass_parts(sum_, MessageTag::kSummedPart);
  }

  bool is_done() const { return round_ == Round::done; }

 private:
  enum class Round : uint8_t { first, second, done };

  int64_t start_of(int member) const { return sums_whole_ ? 0 : op_.start_of(member) * size_of(op_.dtype); }
  int64_t bytes_of(int member) const { return sums_whole_ ? bytes_ : start_of(member + 1) - start_of(member); }

  // Groups may share a number, since all ranks start their collectives in one order.
  int tag(int kind) const {
    const RankGroup& group = op_.group;
    const int64_t number = (int64_t{group.first} * 31 + std::abs(group.stride)) * 31 + group.size;
    return MessageTag::of(kind, op_.dtype, static_cast<int>(number % MessageTag::kGroups));
  }

  void send(const char* data, int64_t bytes, int member, int kind) {
    world_.transport().send(data, bytes, op_.group.rank(member), tag(kind), requests_);
  }
  void receive(char* data, int64_t bytes, int member, int kind) {
    world_.transport().receive(data, bytes, op_.group.rank(member), tag(kind), requests_);
  }

  // Each member gets every other's term of the part that it sums.
  void start_terms() {
    const int kind = static_cast<int>(op_.kind);
    terms_[self_] = input_ + start_of(self_);
    for (int step = 1; step < members_; ++step) {
      const int member = (self_ + step) % members_, place = step - 1 - receives_into_sum_;
      char* term = place < 0 ? sum_ : scratch_->data() + place * bytes_of(self_);
      terms_[member] = term;
      send(input_ + start_of(member), bytes_of(member), member, kind);
      receive(term, bytes_of(self_), member, kind);
    }
  }

  // Each member gets every other's part of the result.
  void pass_parts(const char* own, int kind) {
    for (int step = 1; step < members_; ++step) {
      const int member = (self_ + step) % members_;
      send(own, bytes_of(self_), member, kind);
      receive(result_ + start_of(member), bytes_of(member), member, kind);
    }
  }

  CollectiveOp op_;
  World& world_;
  const char* input_;
  char* result_;
  const int32_t* ends_;  // Of an all-to-all.
  int members_, self_;
  int64_t bytes_;  // Of the whole.
  Requests requests_;
  Round round_ = Round::done;

  // For the kinds that sum:
  Combine combine_ = nullptr;
  std::vector<const char*> terms_;  // By member.
  char* sum_ = nullptr;
  std::vector<char>* scratch_ = nullptr;
  bool sums_whole_ = false, has_second_round_ = false, receives_into_sum_ = false;
};

Collectives::Collectives(const Plan& plan, char* arena, World& world, ThreadPool& pool) : world_(world), pool_(pool) {
  agree_on_collectives(plan, world);
  for (const auto& [name, function] : plan.functions) add(function, arena);
  in_flight_.reserve(exchanges_.size());
}

Collectives::~Collectives() {
  // MPI may still write to them while the ranks tell each other of the error.
  static std::vector<decltype(scratches_)> abandoned;
  if (are_in_flight()) abandoned.push_back(std::move(scratches_));
}

void Collectives::add(const FunctionPlan& function, char* arena) {
  std::vector<const Launch*> busy_until(scratches_.size(), function.launches.data());
  for (const PlannedCollective& planned : collectives_of(function, world_.rank())) {
    Exchange& exchange = *exchanges_.emplace_back(std::make_unique<Exchange>(*planned.start, arena, world_));
    by_launch_[planned.start] = by_launch_[planned.wait] = &exchange;
    if (exchange.scratch_bytes() == 0) continue;
    const size_t free = std::ranges::find_if(busy_until, [&](const Launch* wait) { return wait <= planned.start; }) -
                        busy_until.begin();
    if (free == scratches_.size()) {
      scratches_.emplace_back();
      busy_until.emplace_back();
    }
    busy_until[free] = planned.wait;
    scratches_[free].resize(std::max<size_t>(scratches_[free].size(), exchange.scratch_bytes()));
    exchange.use_scratch(scratches_[free]);
  }
}

std::function<void()> Collectives::prepare(const Launch& launch) {
  Exchange* exchange = by_launch_.at(&launch);
  if (std::holds_alternative<CollectiveOp>(launch.op)) {
    return [this, exchange] {
      in_flight_.push_back(exchange);
      exchange->start();
    };
  }
  return [this, exchange, is_done = std::function<bool()>([this, exchange] {
                            make_progress();
                            return exchange->is_done();
                          })] {
    if (!exchange->is_done()) world_.await(is_done);
  };
}

void Collectives::make_progress() {
  for (auto next = in_flight_.begin(); next != in_flight_.end(); ++next) {
    const auto holds_it_back = [&](const Exchange* earlier) { return earlier->holds_back(**next); };
    if (std::none_of(in_flight_.begin(), next, holds_it_back)) (*next)->advance(pool_);
  }
  std::erase_if(in_flight_, [](const Exchange* exchange) { return exchange->is_done(); });
}

}  // namespace scoria::cpu
