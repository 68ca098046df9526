#include "tasks/text/drawing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace scoria::text {

int32_t draw(std::span<const float> logits, std::span<const int32_t> so_far, const Tokenizer& tokenizer,
             const SampleOptions& options, std::mt19937_64& random) {
  if (std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); }))
    fail("the model gives NaN; its run has diverged");
  std::vector<float> scores(logits.begin(), logits.end());
  const auto penalty = static_cast<float>(options.repetition_penalty);
  for (const int32_t id : so_far) {
    if (id < std::ssize(logits)) scores[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
  }
  std::vector<int32_t> ids(std::min<size_t>(logits.size(), tokenizer.vocab_size()));
  std::iota(ids.begin(), ids.end(), 0);
  if (!options.end_tokens) std::erase_if(ids, [&](int32_t id) { return tokenizer.vocabulary().tokens[id].empty(); });
  const auto is_likelier = [&](int32_t a, int32_t b) {
    return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
  };
  const int32_t best = std::ranges::min(ids, is_likelier);
  const double temperature = options.temperature.value_or(1);
  if (temperature == 0) return best;
  if (options.top_k > 0 && *options.top_k < std::ssize(ids)) {
    std::ranges::partial_sort(ids, ids.begin() + *options.top_k, is_likelier);
    ids.resize(*options.top_k);
  }
  const auto weight = [&](int32_t id) { return std::exp((scores[id] - scores[best]) / temperature); };
  double wanted = 0;
  for (const int32_t id : ids) wanted += weight(id);
  if (const double share = options.top_p.value_or(1); share < 1) {
    // Those below this weight have less than 1 - top_p together, so none of them is wanted, and few are left to sort.
    const double least = (1 - share) * wanted / static_cast<double>(ids.size());
    std::erase_if(ids, [&](int32_t id) { return id != best && weight(id) < least; });
    std::ranges::sort(ids, is_likelier);
    wanted *= share;
  }
  std::vector<double> totals;
  for (size_t i = 0; i < ids.size() && (i == 0 || totals.back() < wanted); ++i)
    totals.push_back((i == 0 ? 0 : totals.back()) + weight(ids[i]));
  const double point = static_cast<double>(random() >> 11) * 0x1p-53 * totals.back();
  return ids[std::ranges::upper_bound(totals.begin(), totals.end() - 1, point) - totals.begin()];
}

}  // namespace scoria::text
