#pragma once

#include <functional>

#include "base/error.h"

namespace scoria::inline device {

// Runs a program's work, prints the error that ends it, and gives the exit status. A rank leaves its job in order, or
// on an error ends the whole job. An error that all ranks share is printed once; any other, with its rank.
int run_to_the_end(const std::function<ExitStatus()>& work);

}  // namespace scoria::inline device
