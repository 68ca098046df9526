#include "train/agreement.h"

#include <algorithm>

namespace scoria {

int64_t least_of_ranks(int64_t own) {
  for (const std::string& text : World::current().exchange(std::to_string(own)))
    own = std::min<int64_t>(own, std::stoll(text));
  return own;
}

std::string of_first_rank(const std::string& own) { return World::current().exchange(is_first_rank() ? own : "")[0]; }

}  // namespace scoria
