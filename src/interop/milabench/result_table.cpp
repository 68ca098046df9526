// Published results come as the report's table, without the rates behind it.
#include <algorithm>

#include "base/error.h"
#include "data/row_text.h"
#include "data/table_file.h"
#include "data/written_number.h"
#include "interop/milabench/results.h"

namespace scoria::milabench {
namespace {

class Row {
 public:
  Row(const TableFile& table, std::span<const std::string_view> cells, int64_t line)
      : table_(table), cells_(cells), line_(line) {}

  // Under either of two names. Nothing if the table has neither.
  std::optional<std::string_view> cell(const std::string& name, const std::string& other = "") const {
    const std::vector<std::string>& columns = table_.columns();
    const auto found = std::ranges::find_if(columns, [&](std::string column) {
      std::ranges::replace(column, ' ', '_');
      return column == name || column == other;
    });
    return found == columns.end() ? std::nullopt : std::optional(cells_[found - columns.begin()]);
  }

  double number(const std::string& name, const std::string& other = "") const {
    std::string_view text = cell(name, other).value_or("");
    if (text.ends_with('%')) text.remove_suffix(1);
    if (text.empty()) return NAN;
    // No column has three decimals, so 1,234 and 1.234 are whole numbers only where the other mark is the file's.
    const char likely = table_.delimiter() == ';' ? ',' : '.';
    std::optional<double> value = written_number(text, likely);
    if (!value) value = written_number(text, likely == '.' ? ',' : '.');
    if (!value || *value < 0 || std::isinf(*value)) reject(name, quoted_excerpt(text) + " is not a number from 0");
    return *value;
  }

  int64_t count(const std::string& name) const {
    const double value = number(name);
    if (value != std::floor(value) || value > INT32_MAX) reject(name, "expected a whole number");
    return static_cast<int64_t>(value);
  }

  [[noreturn]] void reject(const std::string& column, const std::string& cause) const {
    refuse("{}: column '{}': {}", table_.place(line_), column, cause);
  }

 private:
  const TableFile& table_;
  std::span<const std::string_view> cells_;
  int64_t line_;
};

}  // namespace

std::vector<BenchResult> read_result_table(const Path& file) {
  const std::unique_ptr<TableFile> table = open_table(file, "bench");
  for (const char* needed : {"fail", "n", "ngpu", "score", "weight"}) {
    if (std::ranges::count(table->columns(), needed) == 0) refuse_missing_column(file, needed, table->columns());
  }
  std::vector<BenchResult> benches;
  table->for_each_row([&](std::span<const std::string_view> cells, int64_t line) {
    const Row row(*table, cells, line);
    BenchResult bench{.name = std::string(row.cell("bench").value()),
                      .failures = row.count("fail"),
                      .processes = row.count("n"),
                      .gpus = row.count("ngpu"),
                      .perf = row.number("perf"),
                      .sem = row.number("sem%", "sem_pct") / 100,
                      .deviation = row.number("std%", "std_pct") / 100,
                      .peak_memory_mb = row.number("peak_memory"),
                      .score = row.number("score"),
                      .weight = row.number("weight")};
    if (bench.name.empty() || std::ranges::count(benches, bench.name, &BenchResult::name) > 0)
      row.reject("bench", "each needs a name of its own");
    if (bench.failures > bench.processes) row.reject("fail", "it is more than n");
    if (std::isnan(bench.weight)) row.reject("weight", "it is missing");
    if (std::isnan(bench.score) && bench.failures < bench.processes)
      row.reject("score", "it is missing, though a process passed");
    benches.push_back(std::move(bench));
  });
  if (benches.empty()) refuse("{}: there are no rows under its header", file.string());
  return benches;
}

}  // namespace scoria::milabench
