#include "train/agreement.h"

#include <algorithm>

namespace scoria {

int64_t least_of_ranks(int64_t own) { return std::ranges::min(World::current().all_gather(own)); }

std::string of_first_rank(const std::string& own) {
  return World::current().all_gather<std::string>(is_first_rank() ? own : "")[0];
}

}  // namespace scoria
