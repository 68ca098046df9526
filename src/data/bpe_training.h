#pragma once

#include "data/vocabulary.h"

namespace scoria::inline data {

// The 256 bytes, then one token a merge until there are `count` or no pair is left. Each merge takes the most
// frequent pair of neighbours, and of equally frequent ones that with the smallest ids.
std::vector<std::string> learn_tokens(const TextMap<int64_t>& piece_counts, int count);

}  // namespace scoria::inline data
