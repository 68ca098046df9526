#include "engine/device/cpu/rounded_weights.h"

#include <algorithm>

namespace scoria::cpu {
namespace {

struct RightOperand {
  int64_t begin, end;  // In the arena.
  int64_t n, k, row, column;

  auto operator<=>(const RightOperand&) const = default;
};

// The products that read one value of an operand, in their order. No such run crosses the edge of a loop.
std::vector<std::vector<const Launch*>> find_sharers(const FunctionPlan& function) {
  std::vector<std::vector<const Launch*>> runs;
  std::map<RightOperand, size_t> open;
  for (int64_t at = 0; at < std::ssize(function.launches); ++at) {
    const Launch& launch = function.launches[at];
    if (std::ranges::any_of(function.loops,
                            [&](const PlannedLoop& loop) { return at == loop.first || at == loop.end; }))
      open.clear();
    if (const auto* op = std::get_if<MatmulOp>(&launch.op); op != nullptr && op->is_int16 && op->batch == 1) {
      const RightOperand b{launch.operands[1], launch.operands[1] + launch.extents[1].bytes, op->n, op->k, op->b.row,
                           op->b.column};
      const auto [entry, is_new] = open.try_emplace(b, runs.size());
      if (is_new) runs.emplace_back();
      runs[entry->second].push_back(&launch);
    }
    for (size_t i = 0; i < launch.extents.size(); ++i) {
      if (launch.extents[i].use == Extent::Use::read && !is_communication(launch.op)) continue;
      std::erase_if(open, [&](const auto& entry) {
        return entry.first.begin < launch.operands[i] + launch.extents[i].bytes && launch.operands[i] < entry.first.end;
      });
    }
  }
  return runs;
}

}  // namespace

RoundedWeights::RoundedWeights(const Plan& plan, const Isa& isa) {
  int64_t words = 0;
  for (const auto& [name, function] : plan.functions) words = std::max(words, add(function, isa));
  if (words > 0) memory_.reserve(words * sizeof(Word));
}

// Gives the words that it takes. Functions run one at a time, and so share them.
int64_t RoundedWeights::add(const FunctionPlan& function, const Isa& isa) {
  int64_t used = 0;
  for (const std::vector<const Launch*>& run : find_sharers(function)) {
    if (run.size() < 2) continue;
    const int64_t words = rounded_b_words(std::get<MatmulOp>(run[0]->op), isa);
    if ((used + words) * int64_t{sizeof(Word)} > kMostBytes) continue;
    for (const Launch* launch : run) shares_[launch] = {used, launch == run[0]};
    used += words;
  }
  return used;
}

Kernel RoundedWeights::kernel_for(const Launch& launch, Workshop& workshop) {
  const auto share = shares_.find(&launch);
  if (share == shares_.end()) return {};
  const auto& op = std::get<MatmulOp>(launch.op);
  Word* rounded = reinterpret_cast<Word*>(memory_.data()) + share->second.offset;
  const Kernel product = prepare_matmul_of_rounded(op, workshop, rounded);
  return share->second.rounds ? in_turn({prepare_rounding_b(op, workshop, rounded), product}) : product;
}

}  // namespace scoria::cpu
