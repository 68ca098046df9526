// The data of retrieval: what users have chosen, in order.
#include <algorithm>
#include <cmath>
#include <random>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "data/row_text.h"
#include "data/text_reader.h"
#include "data/written_number.h"

namespace scoria::inline data {
namespace {

// As in PaddleRec, a sample has at least this many earlier items.
constexpr size_t kShortestHistory = 4;

// The lines of several files that are not blank.
class Lines {
 public:
  explicit Lines(const std::vector<Path>& files) : files_(files) {}

  // False at the end. What `read` refuses gains the place.
  template <class Read>
  bool read_next(Read read) {
    while (file_ < files_.size()) {
      if (!reader_) reader_.emplace(files_[file_]);
      const std::optional<std::string_view> line = reader_->next_whole_line(kLongestRow);
      if (line && line_content(*line).empty()) continue;
      if (line) return read_line(line_content(*line), read);
      reader_.reset();
      ++file_;
    }
    return false;
  }

  double fraction_read() const { return static_cast<double>(file_) / static_cast<double>(files_.size()); }
  std::string place() const {
    return reader_ ? fmt::format("{}:{}", files_[file_].string(), reader_->line_number()) : files_.back().string();
  }

 private:
  template <class Read>
  bool read_line(std::string_view line, Read read) const try {
    read(line);
    return true;
  } catch (const Error& error) {
    refuse("{}: {}", place(), error.what());
  }

  const std::vector<Path>& files_;
  size_t file_ = 0;
  std::optional<TextReader> reader_;
};

std::vector<std::string> fields_of(std::string_view line, char separator) {
  std::string text(line);
  if (separator == ' ' || text.find(separator) == std::string::npos) std::ranges::replace(text, '\t', separator);
  std::vector<std::string> fields = split(text, separator);
  for (std::string& field : fields) field = trimmed(field);
  return fields;
}

// Its last items, if it is too long.
void add_history(std::span<const int32_t> items, size_t length, RowBatch& batch) {
  items = items.last(std::min(items.size(), length));
  batch.ids.insert(batch.ids.end(), items.begin(), items.end());
  batch.ids.insert(batch.ids.end(), length - items.size(), -1);
  ++batch.count;
}

class HistoryStream final : public BatchSource {
 public:
  explicit HistoryStream(RowOptions options) : options_(std::move(options)), lines_(options_.files) {}

  bool next(RowBatch& batch) override {
    batch = {};
    while (batch.count < options_.batch && lines_.read_next([&](std::string_view line) { add_row(line, batch); })) {
    }
    return batch.count > 0;
  }

  double fraction_read() const override { return lines_.fraction_read(); }
  std::string place() const override { return "rows up to " + lines_.place(); }

 private:
  void add_row(std::string_view line, RowBatch& batch) {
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

  RowOptions options_;
  Lines lines_;
  std::unordered_set<std::string> ignored_;
};

class HistorySampler final : public BatchSource {
 public:
  HistorySampler(const RowOptions& options, const std::vector<std::vector<int32_t>>& histories, uint64_t seed,
                 int64_t batches)
      : options_(options), histories_(histories), random_(seed), batches_(batches) {}

  bool next(RowBatch& batch) override {
    batch = {};
    if (done_ == batches_) return false;
    ++done_;
    while (batch.count < options_.batch) {
      const std::span<const int32_t> items = histories_[random_() % histories_.size()];
      const size_t cut = kShortestHistory + random_() % (items.size() - kShortestHistory);
      add_history(items.first(cut), options_.shape.slots, batch);
      batch.targets.push_back(items[cut]);
      batch.log_q_of_targets.push_back(log_q(items[cut]));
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
  const std::vector<std::vector<int32_t>>& histories_;
  std::mt19937_64 random_;
  int64_t batches_, done_ = 0;
};

}  // namespace

std::unique_ptr<BatchSource> stream_histories(RowOptions options) {
  return std::make_unique<HistoryStream>(std::move(options));
}

Interactions::Interactions(const RowOptions& options) : options_(options) {
  std::unordered_map<std::string, size_t> users;
  std::vector<std::vector<std::pair<double, int32_t>>> choices;
  const auto add = [&](std::string_view line) {
    const std::vector<std::string> fields = fields_of(trimmed(line), ',');
    if (fields.size() != 3) refuse("the row has {}, not 3: user, item and time", count_of(fields.size(), "value"));
    if (fields[0].empty()) refuse("slot user: the id is missing");
    const int32_t item = checked_id(fields[1], "item", options);
    if (item == 0) refuse("slot item: the id 0 is kept for padding; number the items from 1");
    const std::optional<double> time = written_number(fields[2], '.');
    if (!time || !std::isfinite(*time)) refuse("slot time: {} is not a finite number", quoted_excerpt(fields[2]));
    const size_t user = users.try_emplace(fields[0], users.size()).first->second;
    choices.resize(users.size());
    choices[user].emplace_back(*time, item);
  };
  for (Lines lines(options.files); lines.read_next(add);) {
  }
  for (auto& own : choices) {
    if (own.size() <= kShortestHistory) continue;
    std::ranges::stable_sort(own, {}, [](const auto& choice) { return choice.first; });
    std::ranges::transform(std::exchange(own, {}), std::back_inserter(histories_.emplace_back()),
                           [](const auto& choice) { return choice.second; });
  }
  if (histories_.empty())
    refuse("{}: no user has the {} items that a sample needs", options.files[0].string(), kShortestHistory + 1);
}

std::unique_ptr<BatchSource> Interactions::sample(uint64_t seed, int64_t batches) const {
  return std::make_unique<HistorySampler>(options_, histories_, seed, batches);
}

}  // namespace scoria::inline data
