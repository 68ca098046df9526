#include "data/word_rows.h"

#include <cmath>
#include <numeric>
#include <random>
#include <unordered_map>

#include "base/text.h"
#include "data/row_lines.h"
#include "data/unicode.h"

namespace scoria::inline data {
namespace {

std::vector<std::string> words_of(std::string_view line) {
  std::vector<std::string> words = fields_of(line, ' ');
  std::erase(words, "");
  return words;
}

void read_dictionary(const Path& file, const std::function<void(const std::string& word, int64_t number)>& take) {
  const std::vector<Path> files{file};
  RowLines(files).read_all([&](std::string_view line) {
    const std::vector<std::string> words = words_of(line);
    const int64_t number = words.size() == 2 ? whole_number<int64_t>(words[1]).value_or(-1) : -1;
    if (number < 0) refuse("expected a word and a whole number, not {}", quoted_excerpt(line));
    take(words[0], number);
  });
}

class WordPairs final : public BatchSource {
 public:
  explicit WordPairs(RowOptions options)
      : options_(std::move(options)), lines_(options_.files), random_(options_.seed) {
    if (options_.word_counts.empty()) {
      shares_.resize(options_.shape.ids);
      RowLines(options_.files).read_all([&](std::string_view line) {
        for (const int32_t id : ids_in(line)) ++shares_[id];
      });
    } else {
      read_dictionary(options_.word_counts, [&](const std::string& /*word*/, int64_t count) {
        if (std::ssize(shares_) == options_.shape.ids)
          refuse("there are more words than the table's {}", options_.shape.ids);
        shares_.push_back(static_cast<double>(count));
      });
    }
    for (double sum = 0; double& share : shares_) share = sum += std::pow(share, 0.75);
    if (shares_.empty() || shares_.back() == 0) refuse("{}: no word is counted", options_.files[0].string());
  }

  bool next(RowBatch& batch) override {
    batch = {};
    for (; batch.count < options_.batch && has_pair(); ++batch.count) {
      batch.ids.push_back(words_[centre_]);
      batch.ids.resize(batch.ids.size() + options_.shape.slots - 1, -1);
      batch.targets.push_back(words_[other_++]);
    }
    while (std::ssize(batch.negatives) < options_.shape.negatives) {
      const double drawn = static_cast<double>(random_() >> 11) * 0x1p-53 * shares_.back();
      batch.negatives.push_back(static_cast<int32_t>(std::ranges::upper_bound(shares_, drawn) - shares_.begin()));
    }
    return batch.count > 0;
  }

  double fraction_read() const override { return lines_.fraction_read(); }
  std::string place() const override { return "rows up to " + lines_.place(); }

 private:
  std::vector<int32_t> ids_in(std::string_view line) const {
    std::vector<int32_t> ids;
    for (const std::string& word : words_of(line)) ids.push_back(checked_id(word, "word", options_));
    return ids;
  }

  bool has_pair() {
    while (true) {
      if (other_ == centre_) ++other_;
      if (other_ < end_) return true;
      if (++centre_ >= std::ssize(words_)) {
        if (!lines_.read_next([&](std::string_view line) { words_ = ids_in(line); })) return false;
        centre_ = 0;
      }
      const auto reach = static_cast<int64_t>(1 + random_() % options_.shape.window);
      other_ = std::max<int64_t>(centre_ - reach, 0);
      end_ = std::min(centre_ + reach + 1, std::ssize(words_));
    }
  }

  RowOptions options_;
  RowLines lines_;
  std::mt19937_64 random_;
  std::vector<double> shares_;  // Summed up to each id.
  std::vector<int32_t> words_;
  int64_t centre_ = 0, other_ = 0, end_ = 0;
};

class Analogies final : public LineBatches {
 public:
  explicit Analogies(RowOptions options) : LineBatches(std::move(options)) {
    if (options_.word_ids.empty()) return;
    read_dictionary(options_.word_ids, [&](const std::string& word, int64_t id) {
      ids_[word] = checked_id(std::to_string(id), "word", options_);
    });
  }

 private:
  int32_t id_of(const std::string& word) const {
    if (options_.word_ids.empty()) return checked_id(word, "word", options_);
    for (const std::string& form : {lower_case(word), std::string("<UNK>")}) {
      if (ids_.contains(form)) return ids_.at(form);
    }
    refuse("{} has neither {} nor <UNK>", options_.word_ids.string(), quoted_excerpt(word));
  }

  void add_row(std::string_view line, RowBatch& batch) override {
    if (trimmed(line).starts_with(':')) return;  // A heading.
    const std::vector<std::string> words = words_of(line);
    const size_t given = options_.shape.slots;
    if (words.size() != given + 1 && (options_.needs_labels || words.size() != given))
      refuse("the row has {}, not {}", count_of(words.size(), "word"), given + 1);
    for (size_t i = 0; i < given; ++i) batch.ids.push_back(id_of(words[i]));
    batch.wanted.push_back({id_of(words.back())});
    ++batch.count;
  }

  std::unordered_map<std::string, int32_t> ids_;
};

}  // namespace

std::unique_ptr<BatchSource> stream_word_pairs(RowOptions options) {
  return std::make_unique<WordPairs>(std::move(options));
}
std::unique_ptr<BatchSource> stream_analogies(RowOptions options) {
  return std::make_unique<Analogies>(std::move(options));
}

}  // namespace scoria::inline data
