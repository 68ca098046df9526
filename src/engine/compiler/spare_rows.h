#pragma once

// Under an expert degree, a rank has room for several times the rows that its experts usually get. Generated kernels
// stop where those end, so that their time follows the rows and not the room.

#include "engine/compiler/grouping.h"

namespace scoria::inline compiler {

struct UsedRows {
  NodeId ends;  // A stored node, whose last element counts them.
  int64_t room, usual;
};

// None unless all that the generated group makes has spare rows.
std::optional<UsedRows> used_rows_of(const Function& function, const Group& group);

}  // namespace scoria::inline compiler
