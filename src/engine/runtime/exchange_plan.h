#pragma once

// One collective by itself, for checking and timing it.

#include "engine/compiler/plan.h"

namespace scoria::inline runtime {

// Its function "exchange" goes from the f32 state "input" to "result". Without an op, it does nothing.
Plan exchange_plan(const std::optional<CollectiveOp>& op, int64_t elements);

// As rccl-tests has it: the whole, times the share of it that must cross each rank's links.
double bus_gigabytes(CollectiveKind kind, int ranks, int64_t elements);

}  // namespace scoria::inline runtime
