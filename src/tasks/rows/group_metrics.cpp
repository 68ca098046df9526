#include "tasks/rows/group_metrics.h"

#include <cmath>

namespace scoria::rows {
namespace {

constexpr int64_t kCutOff = 10;

double gain_up_to(int64_t places) {
  double sum = 0;
  for (int64_t place = 0; place < std::min(places, kCutOff); ++place)
    sum += 1 / std::log2(static_cast<double>(place) + 2);
  return sum;
}

// Takes runs of tied rows, from the highest score down. Each counts as the mean over its orders.
struct Group {
  int64_t positives = 0, negatives = 0;
  double pairs_in_order = 0, gain = 0, miss = 1;

  void add(int64_t tied_positives, int64_t tied) {
    const int64_t before = positives + negatives, tied_negatives = tied - tied_positives;
    pairs_in_order += static_cast<double>(tied_negatives) * (static_cast<double>(2 * positives + tied_positives) / 2);
    gain += (gain_up_to(before + tied) - gain_up_to(before)) * static_cast<double>(tied_positives) /
            static_cast<double>(tied);
    for (int64_t drawn = 0; drawn < std::min(tied, kCutOff - before); ++drawn)
      miss *= static_cast<double>(std::max<int64_t>(tied_negatives - drawn, 0)) / static_cast<double>(tied - drawn);
    positives += tied_positives;
    negatives += tied_negatives;
  }
};

}  // namespace

void GroupMetrics::add(uint64_t group, float score, bool label) {
  if (group != 0) rows_.add(SortKey().integer(group).real(-score).bytes() + (label ? '1' : '0'));
}

Json GroupMetrics::finish() {
  std::optional<std::string> row = rows_.next();
  if (!row) return Json::object();
  double aucs = 0, auc_rows = 0, hits = 0, ndcgs = 0, with_positives = 0;
  int64_t groups = 0;
  for (; row; ++groups) {
    Group group;
    for (const std::string id = row->substr(0, sizeof(uint64_t)); row && row->starts_with(id);) {
      int64_t tied = 0, positives = 0;
      for (const std::string run = row->substr(0, row->size() - 1); row && row->starts_with(run);
           row = rows_.next(), ++tied)
        positives += row->back() == '1' ? 1 : 0;
      group.add(positives, tied);
    }
    if (group.positives == 0) continue;
    ++with_positives;
    hits += 1 - group.miss;
    ndcgs += group.gain / gain_up_to(group.positives);
    if (group.negatives == 0) continue;
    const auto size = static_cast<double>(group.positives + group.negatives);
    aucs += size * group.pairs_in_order / static_cast<double>(group.positives * group.negatives);
    auc_rows += size;
  }
  const auto mean = [](double sum, double count) { return count > 0 ? Json(sum / count) : Json(); };
  return {{"groups", groups},
          {"group_auc", mean(aucs, auc_rows)},
          {"hit_rate", mean(hits, with_positives)},
          {"ndcg", mean(ndcgs, with_positives)}};
}

}  // namespace scoria::rows
