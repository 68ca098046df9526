#include "ranks/member/cases.h"

#include <algorithm>

#include "base/error.h"

namespace scoria {
namespace {

using Kind = CollectiveKind;

int64_t part_of(const CollectiveOp& op, int member) { return op.start_of(member + 1) - op.start_of(member); }

// Small whole numbers, whose sums are exact in every type. Tickets differ between ranks, so they have no say.
double value_of(const CollectiveOp& op, int rank, int round, uint64_t index) {
  const uint64_t seed = (op.elements() * 16 + op.group.stride) * 4 + round;
  uint64_t mixed = (index * 64 + rank) * 0x9e3779b97f4a7c15 + seed * 0x632be59bd9b4e019;
  mixed = (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9;
  return static_cast<double>((mixed >> 40) % 29) - 14;
}

double expected(const CollectiveOp& op, int self, int round, int64_t index) {
  const auto of = [&](int member, int64_t at) { return value_of(op, op.group.rank(member), round, at); };
  if (op.kind == Kind::send || op.kind == Kind::receive) return of(0, index);
  if (op.kind == Kind::shift) return of((self + op.group.size - 1) % op.group.size, index);
  if (op.kind == Kind::all_gather) {
    int member = 0;
    while (op.start_of(member + 1) <= index) ++member;
    return of(member, index - op.start_of(member));
  }
  if (op.kind == Kind::reduce_scatter) index += op.start_of(self);
  double total = of(0, index);
  for (int member = 1; member < op.group.size; ++member)
    total = op.kind == Kind::all_reduce_max ? std::max(total, of(member, index)) : total + of(member, index);
  return total;
}

void add_cases(std::vector<Case>& cases, RankGroup group) {
  const auto add = [&](Kind kind, DType dtype, int64_t units, int64_t unit_elements, bool is_in_place = false) {
    cases.push_back({{kind, dtype, group, units, unit_elements}, is_in_place});
  };
  const int64_t even = group.size, uneven = 2 * even + 1;
  // The larger all-reduce comes first, so that the smaller could overtake it.
  for (const int64_t elements : {40003, 9001, 5, 1}) {
    add(Kind::all_reduce, DType::f32, 1, elements, /*is_in_place=*/true);
    add(Kind::all_reduce, DType::f32, elements + 1, 1);
  }
  for (const DType dtype : {DType::f32, DType::bf16, DType::i32, DType::i64}) {
    add(Kind::all_reduce, dtype, 3, 7001);
    add(Kind::reduce_scatter, dtype, even, 2049);
    add(Kind::reduce_scatter, dtype, uneven, 1031);
  }
  for (const DType dtype : {DType::f32, DType::bf16, DType::i32}) {
    add(Kind::all_gather, dtype, even, 2051);
    add(Kind::all_gather, dtype, uneven, 3);
    add(Kind::shift, dtype, 1, 3001);
    if (dtype != DType::bf16) add(Kind::all_reduce_max, dtype, 1, dtype == DType::f32 ? 9011 : 7, dtype == DType::i32);
  }
}

}  // namespace

Plan plan_of(const std::vector<Case>& cases, int rank) {
  Plan plan;
  const auto place = [&](const std::string& name, DType dtype, int64_t elements) {
    const Slot slot{{name, dtype, {elements}}, plan.arena_bytes};
    plan.arena_bytes += round_up(slot.bytes(), 256);
    return plan.state[name] = slot;
  };
  std::vector<Launch> starts, waits;
  for (auto [op, is_in_place] : cases) {
    op.ticket = static_cast<int>(starts.size());
    const int64_t part = part_of(op, op.group.member(rank));
    const std::string result_name = fmt::format("result {}", op.ticket);
    const Slot input =
        place(fmt::format("input {}", op.ticket), op.dtype, op.kind == Kind::all_gather ? part : op.elements());
    const Slot result = is_in_place
                            ? plan.state[result_name] = input
                            : place(result_name, op.dtype, op.kind == Kind::reduce_scatter ? part : op.elements());
    starts.push_back({.op = op, .operands = {input.offset, result.offset}});
    waits.push_back({.op = WaitOp{op.ticket}, .operands = {input.offset, result.offset}});
  }
  starts.insert(starts.end(), waits.rbegin(), waits.rend());
  plan.functions["main"].launches = starts;
  plan.state_bytes = plan.workspace_offset = plan.arena_bytes;
  return plan;
}

std::vector<Case> every_case(int rank, int ranks) {
  std::vector<Case> cases;
  add_cases(cases, {0, 1, ranks});
  if (ranks > 2 && ranks % 2 == 0) {
    add_cases(cases, {rank / 2 * 2, 1, 2});
    add_cases(cases, {rank % 2, 2, ranks / 2});
  }
  // Down a pipeline and up again.
  for (const int stride : {1, -1}) {
    for (int sender = std::max(-stride, 0); sender < std::min(ranks, ranks - stride); ++sender) {
      if (rank != sender && rank != sender + stride) continue;
      cases.push_back({{rank == sender ? Kind::send : Kind::receive, DType::bf16, {sender, stride, 2}, 1, 5003}, true});
    }
  }
  return cases;
}

void run_and_check(Session& session, const std::vector<Case>& cases, int rank, int round) {
  std::vector<char> bytes;
  for (size_t number = 0; number < cases.size(); ++number) {
    const Slot& input = session.plan().state.at(fmt::format("input {}", number));
    bytes.resize(input.bytes());
    for (int64_t i = 0; i < input.shape[0]; ++i)
      store_element(input.dtype, bytes.data(), i, value_of(cases[number].op, rank, round, i));
    session.write(input, bytes.data(), input.bytes());
  }
  session.run("main");
  for (size_t number = 0; number < cases.size(); ++number) {
    const CollectiveOp& op = cases[number].op;
    const Slot& result = session.plan().state.at(fmt::format("result {}", number));
    bytes.resize(result.bytes());
    session.read(result, bytes.data(), result.bytes());
    for (int64_t i = 0; i < result.shape[0]; ++i) {
      const double got = load_element(op.dtype, bytes.data(), i),
                   wanted = expected(op, op.group.member(rank), round, i);
      if (got != wanted)
        fail("case {} of kind {}, {}: element {} is {}, not {}", number, static_cast<int>(op.kind), name_of(op.dtype),
             i, got, wanted);
    }
  }
}

}  // namespace scoria
