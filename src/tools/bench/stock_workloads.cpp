#include "tools/bench/stock_workloads.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/environment.h"
#include "base/error.h"
#include "base/text.h"
#include "data/row_text.h"

namespace scoria::bench {

void check_stock_workload(const std::string& name, const std::string& place) {
  std::vector<std::string> stock{"collectives"};
  for (const auto& entry : std::filesystem::directory_iterator(module_directory() / "bench"))
    stock.push_back(entry.path().stem());
  if (std::ranges::count(stock, name) > 0) return;
  std::ranges::sort(stock);
  const std::string near = closest_match(name, stock);
  refuse("{}there is no workload {}{}\nGive a .cpp file, or one of: {}", place, quoted_excerpt(name),
         near.empty() ? "" : "; did you mean '" + near + "'?", fmt::join(stock, ", "));
}

}  // namespace scoria::bench
