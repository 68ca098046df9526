#pragma once

// Follows the batch and the positions from the inputs that declare them, so that no pass has to tell them by extents.

#include <set>

#include "engine/compiler/split.h"

namespace scoria::inline compiler {

// Null if no input has such an axis.
const InputInfo* first_input_with(const Function& function, AxisRole role);

// Where that axis of the first such input, and of those as long, lies in each node. `state` has it as its first axis.
std::vector<std::optional<Split>> follow_role(const Function& function, AxisRole role, int64_t extent,
                                              const std::set<int>& state = {});

// Sets Node::position_axis where an axis is just the positions. Later passes cut and join the sequence, after which it
// could no longer be followed.
Function with_positions_marked(Function function);

// The caches that are given a row for each of the batch's.
std::set<int> find_batch_state(const Program& program);

}  // namespace scoria::inline compiler
