#pragma once

#include <string>

namespace scoria::bench {

// Refuses any other name, after `place`.
void check_stock_workload(const std::string& name, const std::string& place = "");

}  // namespace scoria::bench
