#include "data/row_text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/unicode.h"
#include "data/written_number.h"

namespace scoria::inline data {
namespace {

constexpr std::string_view kDensePrefix = "dense_feature:";

// PaddleRec's scaling of raw Criteo's counts.
constexpr int kCriteoSlots = 26;
constexpr std::array<double, 13> kCriteoRanges{20, 603, 100, 50, 64000, 500, 100, 50, 500, 10, 10, 10, 50};
constexpr std::array<double, 13> kCriteoLeast{0, -3};

constexpr bool is_space(char letter) { return letter == ' ' || letter == '\t'; }
constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
// Of a word: every line ends in a newline.
constexpr bool is_end(char letter) { return is_space(letter) || letter == '\n'; }

std::string_view word_at(const char* start) {
  const char* end = start;
  while (!is_end(*end)) ++end;
  return {start, end};
}

// The hash of a string in 64-bit Python 2, which made PaddleRec's sample.
int64_t python2_hash(std::string_view text) {
  uint64_t hash = uint64_t{static_cast<unsigned char>(text[0])} << 7;
  for (const unsigned char byte : text) hash = (1000003 * hash) ^ byte;
  return static_cast<int64_t>(hash ^ text.size());
}

class RowParser {
 public:
  RowParser(const TextBlock& block, const RowOptions& options)
      : block_(block), options_(options), shape_(options.shape), line_(block.first_line), was_missing_(shape_.slots) {}

  ParsedRows run() {
    const size_t most = std::ranges::count(block_.text, '\n');
    rows_.lines.reserve(most);
    for (std::string_view rest = block_.text; !rest.empty(); ++line_) {
      const size_t end = rest.find('\n');
      const std::string_view line = line_content(rest.substr(0, end));
      rest.remove_prefix(end + 1);
      if (line.empty()) continue;
      try {
        add_row(line);
      } catch (const Error& error) {
        refuse("{}:{}: {}", block_.file.string(), line_, error.what());
      }
    }
    return std::move(rows_);
  }

 private:
  template <class T>
  static T* grown(std::vector<T>& values, size_t count, T first) {
    values.resize(values.size() + count, first);
    return values.data() + values.size() - count;
  }

  // Ids and labels are -1 until they are read.
  void add_row(std::string_view line) {
    ids_ = grown(rows_.ids, shape_.slots, -1);
    dense_ = grown(rows_.dense, shape_.dense, 0.0F);
    labels_ = grown(rows_.labels, shape_.labels.size(), -1.0F);
    if (block_.format == RowFormat::slots) read_slots(line);
    if (block_.format == RowFormat::criteo) read_criteo(line);
    if (block_.format == RowFormat::numbers) read_numbers(line);
    for (size_t task = 0; task < shape_.labels.size(); ++task) {
      if (labels_[task] < 0 && options_.needs_labels) refuse("slot {}: the label is missing", shape_.labels[task]);
    }
    rows_.lines.push_back(line_);
    ++rows_.count;
  }

  void note_fault(const std::string& kind, const std::string& message) {
    rows_.warnings.try_emplace(kind, fmt::format("{}:{}: {}", block_.file.string(), line_, message));
  }

  static std::optional<double> number_in(std::string_view text) {
    if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
    return plain_number(text);
  }

  void set_dense(int index, std::string_view text, std::optional<double> value) const {
    const auto stored = static_cast<float>(value && shape_.takes_log_of_dense ? std::log1p(*value) : value.value_or(0));
    if (value && std::isfinite(stored)) {
      dense_[index] = stored;
      return;
    }
    refuse("slot dense_feature, value {}: {} {}", index + 1, quoted_excerpt(text),
           !value ? "is not a number"
           : std::isfinite(*value) && shape_.takes_log_of_dense
               ? "has no finite ln(1 + x), which this model takes; it needs values above -1"
               : "is not finite, as a 32-bit float");
  }

  void set_label(size_t task, std::string_view text) const {
    const std::optional<double> value = number_in(text);
    if (labels_[task] >= 0) refuse("slot {}: it has 2 values, but takes one", shape_.labels[task]);
    if (text.empty()) return;
    if (value != 0 && value != 1)
      refuse("slot {}: the label {} is neither 0 nor 1", shape_.labels[task], quoted_excerpt(text));
    labels_[task] = static_cast<float>(*value);
  }

  // These two take the usual words quickly, and give null for any other.
  const char* read_usual_id(const char* at) const {
    int64_t slot = 0, id = 0;
    for (int digits = 0; digits < 6 && is_digit(*at); ++digits) slot = 10 * slot + (*at++ - '0');
    if (*at != ':' || slot < 1 || slot > shape_.slots || ids_[slot - 1] >= 0 || !is_digit(at[1])) return nullptr;
    ++at;
    for (int digits = 0; digits < 12 && is_digit(*at); ++digits) id = 10 * id + (*at++ - '0');
    if (!is_end(*at) || id >= shape_.ids) return nullptr;
    ids_[slot - 1] = static_cast<int32_t>(id);
    return at;
  }

  const char* read_usual_dense(const char* at, const char* end, int& count) const {
    if (count >= shape_.dense || !std::string_view(at, end).starts_with(kDensePrefix)) return nullptr;
    at += kDensePrefix.size();
    double value = 0;
    const auto [after, error] = std::from_chars(at, end, value);
    if (error != std::errc() || !is_end(*after)) return nullptr;
    set_dense(count++, {at, after}, value);
    return after;
  }

  void read_word(std::string_view word, int& dense_count) {
    const size_t colon = word.find(':');
    if (colon == std::string_view::npos) refuse("{} is not of the form slot:value", quoted_excerpt(word));
    const std::string_view name = word.substr(0, colon), value = word.substr(colon + 1);
    if (const auto label = std::ranges::find(shape_.labels, name); label != shape_.labels.end())
      return set_label(label - shape_.labels.begin(), value);
    if (word.starts_with(kDensePrefix)) {
      if (dense_count < shape_.dense) set_dense(dense_count, value, number_in(value));
      ++dense_count;
      return;
    }
    const int slot = whole_number<int>(name).value_or(0);
    if (slot < 1 || slot > shape_.slots) {
      return note_fault("unknown",
                        fmt::format("slot {}: the model has no such slot, so it is ignored, here and further on",
                                    quoted_excerpt(name)));
    }
    if (ids_[slot - 1] >= 0) refuse("slot {}: it has 2 values, but takes one", slot);
    ids_[slot - 1] = checked_id(value, name, options_);
  }

  void read_slots(std::string_view line) {
    int dense_count = 0;
    for (const char *at = line.data(), *end = at + line.size(); at < end; ++at) {
      if (is_space(*at)) continue;
      const char* after = is_digit(*at) ? read_usual_id(at) : read_usual_dense(at, end, dense_count);
      if (after == nullptr) read_word(word_at(at), dense_count);
      at = after != nullptr ? after : at + word_at(at).size();
    }
    if (dense_count != shape_.dense)
      refuse("slot dense_feature: it has {}, but the model takes {}", count_of(dense_count, "value"), shape_.dense);
    for (int slot = 0; slot < shape_.slots; ++slot) {
      if (ids_[slot] >= 0) continue;
      ids_[slot] = 0;
      if (was_missing_[slot]) continue;
      was_missing_[slot] = true;
      note_fault(std::to_string(slot),
                 fmt::format("slot {}: it is missing, so it gets the padding id 0, here and further on", slot + 1));
    }
  }

  void split_cells(std::string_view line, char separator, size_t expected, const char* layout) {
    cells_.clear();
    for (size_t start = 0, end = 0; end < line.size(); start = end + 1) {
      end = std::min(line.find(separator, start), line.size());
      cells_.push_back(trimmed(line.substr(start, end - start)));
    }
    if (cells_.size() != expected)
      refuse("the row has {}, not {}: {}", count_of(cells_.size(), "value"), expected, layout);
  }

  void read_criteo(std::string_view line) {
    // Criteo's own test file has no labels.
    const size_t features = kCriteoRanges.size() + kCriteoSlots;
    const size_t first =
        options_.needs_labels || static_cast<size_t>(std::ranges::count(line, '\t')) >= features ? 1 : 0;
    split_cells(line, '\t', first + features, "the label, 13 counts and 26 categories");
    if (first > 0) set_label(0, cells_[0]);
    for (int i = 0; i < shape_.dense; ++i) {
      const std::string_view text = cells_[first + i];
      const std::optional<double> count = text.empty() ? kCriteoLeast.at(i) : number_in(text);
      set_dense(i, text, count ? std::optional((*count - kCriteoLeast.at(i)) / kCriteoRanges.at(i)) : std::nullopt);
    }
    for (int slot = 0; slot < kCriteoSlots; ++slot) {
      const int column = 1 + shape_.dense + slot;
      key_ = {static_cast<char>('0' + column / 10), static_cast<char>('0' + column % 10)};
      key_ += cells_[first + column - 1];
      const int64_t id = (options_.criteo_hash == CriteoHash::xxh32 ? hash32(key_) : python2_hash(key_)) % shape_.ids;
      ids_[slot] = static_cast<int32_t>(id < 0 ? id + shape_.ids : id);
    }
  }

  void read_numbers(std::string_view line) {
    const char separator = line.find(',') == std::string_view::npos ? '\t' : ',';
    const bool has_labels = options_.needs_labels || std::ranges::count(line, separator) >= shape_.dense;
    const size_t tasks = has_labels ? shape_.labels.size() : 0;
    split_cells(trimmed(line), separator, tasks + shape_.dense, "the labels, and then those of slot dense_feature");
    for (size_t task = 0; task < tasks; ++task) set_label(task, cells_[task]);
    for (int i = 0; i < shape_.dense; ++i) set_dense(i, cells_[tasks + i], number_in(cells_[tasks + i]));
  }

  const TextBlock& block_;
  const RowOptions& options_;
  const RowShape& shape_;
  int64_t line_;
  std::vector<bool> was_missing_;
  ParsedRows rows_;
  // Of the row being read.
  int32_t* ids_ = nullptr;
  float *dense_ = nullptr, *labels_ = nullptr;
  std::vector<std::string_view> cells_;
  std::string key_;
};

}  // namespace

std::string_view line_content(std::string_view line) {
  line = without_byte_order_mark(line);
  return std::ranges::all_of(line, is_space) ? std::string_view() : line;
}

std::string quoted_excerpt(std::string_view text) {
  size_t kept = 0;
  std::string shown(first_code_points(text, 40, kept));
  std::ranges::replace_if(shown, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, ' ');
  return fmt::format("'{}{}'", shown, shown.size() < text.size() ? "..." : "");
}

std::optional<RowFormat> format_of_rows(std::string_view text, const RowShape& shape, const Path& file) {
  std::string_view line;
  for (; line.empty() && !text.empty(); text.remove_prefix(text.find('\n') + 1))
    line = line_content(text.substr(0, text.find('\n')));
  if (line.empty()) return std::nullopt;
  const std::string_view first_word = word_at(&trimmed(line).front());
  if (first_word.find(':') < first_word.find_first_of(",;") || line.find(kDensePrefix) != std::string_view::npos)
    return RowFormat::slots;
  // One bad cell does not make a header.
  const auto is_word = [](std::string_view cell) {
    return !cell.empty() && (std::isalpha(static_cast<unsigned char>(cell[0])) != 0 || cell[0] == '"');
  };
  const bool has_header = is_word(first_word) && is_word(trimmed(line.substr(line.find_first_of(",;\t") + 1)));
  if (shape.slots == 0 && !has_header) return RowFormat::numbers;
  const bool takes_criteo =
      shape.slots == kCriteoSlots && shape.dense == kCriteoRanges.size() && shape.labels.size() == 1;
  if (has_header || std::ranges::count(line, '\t') < (takes_criteo ? 1 : kCriteoSlots)) {
    refuse(
        "{}: its first row is {}, which is neither slot text nor raw Criteo\nA table goes through scoria rec convert "
        "first.",
        file.string(), quoted_excerpt(line));
  }
  if (takes_criteo) return RowFormat::criteo;
  refuse("{}: raw Criteo has one label, 13 dense values and 26 slots, but the model takes {}, {} and {}", file.string(),
         shape.labels.size(), shape.dense, shape.slots);
}

ParsedRows parse_rows(const TextBlock& block, const RowOptions& options) { return RowParser(block, options).run(); }

int32_t checked_id(std::string_view text, std::string_view slot, const RowOptions& options) {
  const int64_t limit = options.shape.ids;
  const std::optional<int64_t> id = whole_number<int64_t>(text);
  if (id >= 0 && id < limit) return static_cast<int32_t>(*id);
  if (text.empty()) refuse("slot {}: the id is missing", slot);
  // Id 0 is padding, so nothing is hashed to it.
  if (options.hashes_ids) return static_cast<int32_t>(1 + hash64(text) % (limit - 1));
  refuse("slot {}: the id {} is not from 0 to {}, as a table of {} rows needs\nrunner.hash_ids=True hashes such ids.",
         slot, quoted_excerpt(text), limit - 1, limit);
}

}  // namespace scoria::inline data
