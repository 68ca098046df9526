#include "tasks/rows/history_lengths.h"

#include <set>

#include "base/error.h"
#include "train/agreement.h"

namespace scoria::rows {
namespace {

// Each is about a quarter more than the one before, and the lengths that data is usually cut to are among them.
constexpr std::array kLadder{4, 8, 12, 16, 20, 24, 32, 40, 50, 64, 80, 100, 128, 160, 200, 256, 320, 400};
constexpr int kSurveyedBatches = 1000;

// A history is filled up at its start.
int longest_history(const RowBatch& batch, const RowShape& shape) {
  int longest = 0;
  auto ids = batch.ids.begin();
  for (int64_t row = 0; row < batch.count; ++row) {
    for (const RowField& field : shape.fields) {
      ids += field.length;
      while (field.is_history() && longest < field.length && *(ids - 1 - longest) >= 0) ++longest;
    }
  }
  return longest;
}

}  // namespace

std::vector<int> shorter_lengths(const RowShape& shape) {
  std::set<int> own;
  for (const RowField& field : shape.fields) {
    if (field.is_history()) own.insert(field.length);
  }
  if (own.size() != 1) return {};
  return {kLadder.begin(), std::ranges::lower_bound(kLadder, *own.begin())};
}

std::string suffix_for(int length) { return fmt::format(".{}", length); }

std::vector<std::string> functions_for(const std::string& function, const RowShape& shape, BatchSource& source) {
  const std::vector<int> lengths = shorter_lengths(shape);
  std::map<size_t, int> batches_at;  // By rung. The one past the last is the whole length.
  int batches = 0;
  // A bad row is reported when its turn comes, so that the work before it can be saved.
  const std::string failure = failure_of([&] {
    for (RowBatch batch; batches < kSurveyedBatches && source.next(batch); ++batches)
      ++batches_at[std::ranges::lower_bound(lengths, longest_history(batch, shape)) - lengths.begin()];
  });
  if (batches == kSurveyedBatches || batches == 0 || !failure.empty()) batches_at.try_emplace(lengths.size());
  // A rung that few batches need is not worth its compilation, and they take the next.
  std::vector<std::string> names;
  for (int held = 0; const auto& [rung, count] : batches_at) {
    held += count;
    if (held < batches && count < std::max(batches / 20, 8)) continue;
    names.push_back(function + (rung < lengths.size() ? suffix_for(lengths[rung]) : ""));
  }
  return names;
}

std::string fit_histories(RowBatch& batch, const RowShape& shape, const Plan& plan, const std::string& function) {
  const std::vector<int> lengths = shorter_lengths(shape);
  const int longest = lengths.empty() ? 0 : longest_history(batch, shape);
  const auto length = std::ranges::find_if(
      lengths, [&](int rung) { return rung >= longest && plan.functions.contains(function + suffix_for(rung)); });
  if (length == lengths.end()) {
    if (!plan.functions.contains(function)) refuse("the rows have changed since the run began: a history has grown");
    return "";
  }
  auto from = batch.ids.begin(), to = from;
  for (int64_t row = 0; row < batch.count; ++row) {
    for (const RowField& field : shape.fields) {
      from += field.length;
      for (int left = field.is_history() ? *length : field.length; left > 0; --left) *to++ = *(from - left);
    }
  }
  batch.ids.erase(to, batch.ids.end());
  return suffix_for(*length);
}

}  // namespace scoria::rows
