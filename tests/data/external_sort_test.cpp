#include "data/external_sort.h"

#include <random>

#include "support/support.h"

namespace scoria {
namespace {

TEST(ExternalSort, OrdersByNumbersWhetherOrNotItSpills) {
  // The least makes more runs than are merged at once.
  for (const size_t bytes : {200, 20000, 1 << 23}) {
    ExternalSort sort(bytes);
    std::vector<std::tuple<double, uint64_t, std::string>> expected, found;
    std::mt19937_64 random(bytes);
    for (int i = 0; i < 3000; ++i) {
      const auto& [real, integer, text] =
          expected.emplace_back(static_cast<double>(random() % 41) / 4 - 5, random(), std::string(i % 5, '\0'));
      sort.add(SortKey().real(real).integer(integer).text(text).bytes());
    }
    while (const std::optional<std::string> record = sort.next()) {
      SortedRecord parts(*record);
      found.push_back({parts.real(), parts.integer(), std::string(parts.text())});
    }
    std::ranges::sort(expected);
    EXPECT_EQ(found, expected) << bytes;
  }
}

}  // namespace
}  // namespace scoria
