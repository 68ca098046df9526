#include "engine/runtime/exchange_plan.h"

namespace scoria::inline runtime {

using Kind = CollectiveKind;

Plan exchange_plan(const std::optional<CollectiveOp>& op, int64_t elements) {
  const Slot input{{"input", DType::f32, {elements}}};
  const bool is_in_place = op && (op->kind == Kind::send || op->kind == Kind::receive);
  const Slot result{{"result", DType::f32, {elements}}, is_in_place ? 0 : round_up(input.bytes(), 256)};
  Plan plan{.state = {{"input", input}, {"result", result}}, .functions = {{"exchange", {}}}};
  plan.state_bytes = plan.workspace_offset = plan.arena_bytes = round_up(result.offset + result.bytes(), 256);
  const std::vector<int64_t> operands{input.offset, result.offset};
  if (op)
    plan.functions["exchange"].launches = {{.op = *op, .operands = operands}, {.op = WaitOp{}, .operands = operands}};
  return plan;
}

double bus_gigabytes(Kind kind, int ranks, int64_t elements) {
  const double others = (ranks - 1.0) / ranks;
  const double share = kind == Kind::all_reduce || kind == Kind::all_reduce_max   ? 2 * others
                       : kind == Kind::all_gather || kind == Kind::reduce_scatter ? others
                                                                                  : 1;
  return share * 4e-9 * static_cast<double>(elements);
}

}  // namespace scoria::inline runtime
