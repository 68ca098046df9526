#pragma once

#include "engine/compiler/plan.h"

namespace scoria::inline compiler {

// Makes one node of those of each loop, with a body that has just the wanted outputs, at the shapes that it now has.
// That node is the turn's index. Its further results are the carries, and then the stacked outputs.
Function merge_loops(const Function& function);
// Of such a node, from number 1 on.
std::vector<TensorInfo> results_of_loop(const Node& loop);

// Such a node as a program of two functions: one that runs before the loop, and one turn. Its state is the node's
// inputs, then its results, and then what is computed once for all turns, such as narrow copies of the weights.
Program program_of_loop(const Program& program, const Function& function, const Node& loop, const Target& target);

}  // namespace scoria::inline compiler
