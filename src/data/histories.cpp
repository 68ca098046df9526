// The data of retrieval: what users have chosen, in order.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <span>
#include <unordered_set>

#include "base/environment.h"
#include "base/error.h"
#include "base/text.h"
#include "data/external_sort.h"
#include "data/row_lines.h"
#include "data/written_number.h"

namespace scoria::inline data {
namespace {

// As in PaddleRec, a sample has at least this many earlier items.
constexpr size_t kShortestHistory = 4;

// Its last items, if it is too long.
void add_history(std::span<const int32_t> items, size_t length, RowBatch& batch) {
  items = items.last(std::min(items.size(), length));
  batch.ids.insert(batch.ids.end(), items.begin(), items.end());
  batch.ids.insert(batch.ids.end(), length - items.size(), -1);
  ++batch.count;
}

class HistoryStream final : public LineBatches {
 public:
  using LineBatches::LineBatches;

 private:
  void add_row(std::string_view line, RowBatch& batch) override {
    std::vector<int32_t> history, wanted;
    for (const std::string& word : fields_of(line, ' ')) {
      const size_t colon = word.find(':');
      if (colon == std::string::npos && !word.empty())
        refuse("{} is not of the form slot:value, as in hist_item:7", quoted_excerpt(word));
      const std::string slot = word.substr(0, colon);
      if (slot.empty() || slot == "user_id" || slot == "target_item") continue;
      if (slot != "hist_item" && slot != "eval_item") {
        if (ignored_.insert(slot).second)
          warn_once(fmt::format("{}: slot {}: the model has no such slot, so it is ignored, here and further on",
                                lines_.place(), quoted_excerpt(slot)));
        continue;
      }
      const int32_t item = checked_id(word.substr(colon + 1), slot, options_);
      if (item != 0) (slot == "hist_item" ? history : wanted).push_back(item);
    }
    if (history.empty()) refuse("slot hist_item: the row has none");
    if (wanted.empty() && options_.needs_labels) refuse("slot eval_item: the label is missing");
    add_history(history, options_.shape.slots, batch);
    batch.wanted.push_back(std::move(wanted));
  }

  std::unordered_set<std::string> ignored_;
};

class HistorySampler final : public BatchSource {
 public:
  HistorySampler(const RowOptions& options, const Interactions& histories, uint64_t seed, int64_t batches)
      : options_(options), histories_(histories), random_(seed), batches_(batches) {}

  bool next(RowBatch& batch) override {
    batch = {};
    if (done_ == batches_) return false;
    ++done_;
    while (batch.count < options_.batch) {
      const auto [first, end] = histories_.places_of(random_() % histories_.users());
      const uint64_t cut = kShortestHistory + random_() % (end - first - kShortestHistory);
      const std::vector<int32_t> items =
          histories_.items(first + cut - std::min<uint64_t>(cut, options_.shape.slots), first + cut + 1);
      add_history(std::span(items).first(items.size() - 1), options_.shape.slots, batch);
      batch.targets.push_back(items.back());
      batch.log_q_of_targets.push_back(log_q(items.back()));
    }
    for (std::unordered_set<int32_t> drawn; std::ssize(drawn) < options_.shape.negatives;) {
      const int32_t item = log_uniform_item();
      if (item < 1 || item >= options_.shape.ids || !drawn.insert(item).second) continue;
      batch.negatives.push_back(item);
      batch.log_q_of_negatives.push_back(log_q(item));
    }
    return true;
  }

  double fraction_read() const override { return static_cast<double>(done_) / static_cast<double>(batches_); }
  std::string place() const override { return "samples of " + options_.files[0].string(); }

 private:
  double log_of_items() const { return std::log(static_cast<double>(options_.shape.ids) + 1); }

  // Item i has the chance ln((i + 2) / (i + 1)) / ln(items + 1), which suits ids in order of popularity.
  int32_t log_uniform_item() {
    return static_cast<int32_t>(std::exp(static_cast<double>(random_() >> 11) * 0x1p-53 * log_of_items()) - 1);
  }

  // PaddleRec's estimate, which takes two tries for each negative.
  float log_q(int32_t item) const {
    const double chance = std::log1p(1 / (item + 1.0)) / log_of_items();
    return static_cast<float>(std::log(-std::expm1(-2.0 * options_.shape.negatives * std::log1p(chance))));
  }

  const RowOptions& options_;
  const Interactions& histories_;
  std::mt19937_64 random_;
  int64_t batches_, done_ = 0;
};

void add_choices(const RowOptions& options, ExternalSort& choices) {
  uint64_t row = 0;
  RowLines(options.files).read_all([&](std::string_view line) {
    const std::vector<std::string> fields = fields_of(trimmed(line), ',');
    if (fields.size() != 3) refuse("the row has {}, not 3: user, item and time", count_of(fields.size(), "value"));
    if (fields[0].empty()) refuse("slot user: the id is missing");
    const int32_t item = checked_id(fields[1], "item", options);
    if (item == 0) refuse("slot item: the id 0 is kept for padding; number the items from 1");
    const std::optional<double> time = written_number(fields[2], '.');
    if (!time || !std::isfinite(*time)) refuse("slot time: {} is not a finite number", quoted_excerpt(fields[2]));
    choices.add(SortKey().text(fields[0]).real(*time).integer(row++).integer(item).bytes());
  });
}

// Each becomes its first row's number, and its items' bytes.
void gather_histories(ExternalSort& choices, ExternalSort& histories) {
  for (std::optional<std::string> choice = choices.next(); choice;) {
    const std::string user(SortedRecord(*choice).text());
    std::string items;
    uint64_t first_row = UINT64_MAX;
    for (; choice; choice = choices.next()) {
      SortedRecord parts(*choice);
      if (parts.text() != user) break;
      parts.real();
      first_row = std::min(first_row, parts.integer());
      const auto item = static_cast<int32_t>(parts.integer());
      items.append(reinterpret_cast<const char*>(&item), sizeof(item));
    }
    if (items.size() > kShortestHistory * sizeof(int32_t))
      histories.add(SortKey().integer(first_row).text(items).bytes());
  }
}

template <class T>
std::vector<T> entries_of(const Descriptor& file, uint64_t first, uint64_t count) {
  std::vector<T> values(count);
  if (std::cmp_not_equal(::pread(file.get(), values.data(), count * sizeof(T), static_cast<off_t>(first * sizeof(T))),
                         count * sizeof(T)))
    fail("the sorted histories cannot be read back: {}", system_error_text());
  return values;
}

}  // namespace

std::unique_ptr<BatchSource> stream_histories(RowOptions options) {
  return std::make_unique<HistoryStream>(std::move(options));
}

Interactions::Interactions(const RowOptions& options) : options_(options), folder_(scoria_home() / "work") {
  ExternalSort choices, histories;
  add_choices(options, choices);
  gather_histories(choices, histories);
  std::ofstream items(folder_ / "items", std::ios::binary), starts(folder_ / "starts", std::ios::binary);
  for (uint64_t start = 0;; ++users_) {
    starts.write(reinterpret_cast<const char*>(&start), sizeof(start));
    const std::optional<std::string> history = histories.next();
    if (!history) break;
    SortedRecord parts(*history);
    parts.integer();
    const std::string_view own = parts.text();
    items << own;
    start += own.size() / sizeof(int32_t);
  }
  if (!items.flush() || !starts.flush())
    fail_to_store("{}: cannot write the histories: {}", folder_.path().string(), system_error_text());
  if (users_ == 0)
    refuse("{}: no user has the {} items that a sample needs", options.files[0].string(), kShortestHistory + 1);
  items_ = Descriptor(::open((folder_ / "items").c_str(), O_RDONLY | O_CLOEXEC));
  starts_ = Descriptor(::open((folder_ / "starts").c_str(), O_RDONLY | O_CLOEXEC));
}

std::pair<uint64_t, uint64_t> Interactions::places_of(uint64_t user) const {
  const std::vector<uint64_t> starts = entries_of<uint64_t>(starts_, user, 2);
  return {starts[0], starts[1]};
}

std::vector<int32_t> Interactions::items(uint64_t first, uint64_t end) const {
  return entries_of<int32_t>(items_, first, end - first);
}

std::unique_ptr<BatchSource> Interactions::sample(uint64_t seed, int64_t batches) const {
  return std::make_unique<HistorySampler>(options_, *this, seed, batches);
}

}  // namespace scoria::inline data
