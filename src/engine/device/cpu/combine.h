#pragma once

#include <span>

#include "engine/compiler/library_ops.h"
#include "engine/device/cpu/thread_pool.h"

namespace scoria::cpu {

// Writes the sum of the terms, taken in their order, or for all_reduce_max their maximum. The result may be one of
// them.
using Combine = void (*)(std::span<const char* const> terms, char* result, int64_t elements, ThreadPool& pool);

// Fails for a type that the collective cannot have.
Combine combiner_for(const CollectiveOp& op);

}  // namespace scoria::cpu
