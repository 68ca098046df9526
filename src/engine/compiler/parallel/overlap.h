#pragma once

// Hides exchanges behind work that does not need them. A collective only starts where it stands, and is waited for at
// its first reader. So two independent lines of work overlap if each gives way to the other whenever it has started
// one.

#include <functional>
#include <span>

#include "engine/graph/graph.h"

namespace scoria::inline compiler {

// Calls visit(line, node) for the nodes of both lines, each in its own order. If the second ends first, it goes on with
// as much of `filler` as the first needs.
void take_turns(const Function& function, std::span<const NodeId> first, std::span<const NodeId> second,
                const std::function<void(int line, NodeId)>& visit, std::span<const NodeId> filler = {});

// The same for the two halves of the batch that `halve_batch` has made.
Function overlap_halves(const Function& function);

}  // namespace scoria::inline compiler
