#include "train/trace.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "report/table.h"

namespace scoria::inline train {

std::vector<LaunchTiming>* Trace::begin_step() {
  timings_.clear();
  return &timings_;
}

void Trace::end_step() {
  if (++steps_ == 2) totals_.clear();
  for (const LaunchTiming& timing : timings_) {
    Total& total = totals_[timing.launch->name];
    total.seconds += timing.seconds;
    total.flops += timing.launch->flops;
    total.bytes += static_cast<double>(timing.launch->bytes_moved);
    if (total.launches++ == 0) total.place = Path(timing.launch->place).filename();
  }
}

Table Trace::by_kernel() const {
  std::vector<std::pair<std::string, Total>> rows(totals_.begin(), totals_.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second.seconds; });
  const double steps = steps_counted();
  double all = 0;
  for (const auto& [name, total] : rows) all += total.seconds;
  Table table{{"ms/step", "share", "launches", "GFLOP/s", "GB/s", "first at", "what"}};
  for (const auto& [name, total] : rows) {
    if (total.seconds < all / 1000) break;
    table.rows.push_back({fmt::format("{:.2f}", 1e3 * total.seconds / steps),
                          fmt::format("{:.1f}%", 100 * total.seconds / all),
                          fmt::format("{:.0f}", static_cast<double>(total.launches) / steps),
                          total.flops > 0 ? fmt::format("{:.0f}", 1e-9 * total.flops / total.seconds) : "",
                          fmt::format("{:.1f}", 1e-9 * total.bytes / total.seconds), total.place, name});
  }
  return table;
}

std::string Trace::table() const {
  const double steps = steps_counted();
  std::map<std::string, double> by_kind;
  double all = 0;
  for (const auto& [name, total] : totals_) {
    by_kind[name.substr(0, name.find(' '))] += total.seconds;
    all += total.seconds;
  }
  std::string text = by_kernel().text({"  ", {8, 1, 1, 1, 1}}) + fmt::format("{:8.2f} in all:", 1e3 * all / steps);
  for (const auto& [kind, seconds] : by_kind)
    text += fmt::format(" {} {:.1f}", kind == "kernel" ? "generated" : kind, 1e3 * seconds / steps);
  return text;
}

void Trace::write(const Path& file) const {
  Json events = Json::array();
  for (const LaunchTiming& timing : timings_) {
    const Launch& launch = *timing.launch;
    events.push_back({{"name", launch.name},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", 1e6 * (timing.start - timings_[0].start)},
                      {"dur", 1e6 * timing.seconds},
                      {"args",
                       {{"line", launch.place},
                        {"block", launch.origin.block},
                        {"flops", launch.flops},
                        {"bytes", launch.bytes_moved}}}});
  }
  write_file(file, to_text({{"traceEvents", events}}));
}

}  // namespace scoria::inline train
