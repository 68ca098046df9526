#pragma once

#include "engine/graph/graph.h"

namespace scoria {

[[noreturn]] void fail_as_damaged(std::string_view cause);

// Fails unless the recorder could have made `program`. Passes and kernels trust every index, shape and type in a graph,
// and a recipe can write any bytes in place of its answer.
void verify_recorded(const Program& program);

// Fails unless it has each of these.
void require_functions(const Program& program, std::initializer_list<const char*> names);

}  // namespace scoria
