#pragma once

// How well each group's own rows are ranked, as each user's candidates. A group's rows may lie anywhere.

#include "base/json.h"
#include "data/external_sort.h"

namespace scoria::rows {

class GroupMetrics {
 public:
  void add(uint64_t group, float score, bool label);
  // Once. Empty if no row had a group.
  Json finish();

 private:
  ExternalSort rows_;
};

}  // namespace scoria::rows
