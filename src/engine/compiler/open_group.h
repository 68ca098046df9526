#pragma once

// A kernel that may still take more statements, and how two of them depend on each other.

#include "engine/compiler/grouping.h"

namespace scoria::inline compiler {

struct OpenGroup {
  Group group;
  Localities reads, writes;  // By buffer.
};

struct Relation {
  bool is_ordered = false;  // One writes what the other reads.
  bool shares_rows = false;
  int64_t rows = 0;  // That a kernel of both could have.
};

OpenGroup group_of(const Statement& statement, const Storage& storage);
Relation relate(const OpenGroup& earlier, const OpenGroup& later);
void absorb(OpenGroup& into, const OpenGroup& from);

}  // namespace scoria::inline compiler
