#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <span>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/row_text.h"
#include "data/written_number.h"

namespace scoria::inline data {
namespace {

// PaddleRec's scaling of raw Criteo's counts.
constexpr std::array<double, kCriteoCounts> kCriteoRanges{20, 603, 100, 50, 64000, 500, 100, 50, 500, 10, 10, 10, 50};
constexpr std::array<double, kCriteoCounts> kCriteoLeast{0, -3};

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
      : block_(block),
        options_(options),
        shape_(options.shape),
        dense_prefix_(shape_.dense_name + ":"),
        line_(block.first_line) {
    for (int first = 0; const RowField& field : shape_.all_fields()) {
      const int64_t limit = field.first_id > 0 ? shape_.ids : field.count;
      slots_.push_back({field, std::exchange(first, first + field.length), limit});
      is_numbered_ &= field.name == std::to_string(slots_.size());
    }
    if (block.format == RowFormat::own) read_pattern();
  }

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
  struct Slot {
    RowField field;
    int first;  // Among a row's ids.
    int64_t limit;
    int given = 0;  // In this row.
    bool was_missing = false;
  };

  template <class T>
  static T* grown(std::vector<T>& values, size_t count, T first) {
    values.resize(values.size() + count, first);
    return values.data() + values.size() - count;
  }

  void add_row(std::string_view line) {
    if (is_header(line)) return;
    ids_ = grown(rows_.ids, shape_.slots, -1);
    dense_ = grown(rows_.dense, shape_.dense, 0.0F);
    labels_ = grown(rows_.labels, shape_.labels.size(), -1.0F);
    rows_.weights.push_back(1);
    rows_.groups.push_back(0);
    dense_count_ = 0;
    has_label_.assign(shape_.labels.size(), false);
    if (block_.format == RowFormat::slots) read_slots(line);
    if (block_.format == RowFormat::own) read_own(line);
    if (block_.format == RowFormat::slots || block_.format == RowFormat::own) finish_slots();
    if (block_.format == RowFormat::criteo) read_criteo(line);
    if (block_.format == RowFormat::numbers) read_numbers(line);
    for (size_t task = 0; task < shape_.labels.size(); ++task) {
      if (!has_label_[task] && options_.needs_labels) refuse("slot {}: the label is missing", shape_.labels[task]);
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
    refuse("slot {}, value {}: {} {}", shape_.dense_name, index + 1, quoted_excerpt(text),
           !value ? "is not a number"
           : std::isfinite(*value) && shape_.takes_log_of_dense
               ? "has no finite ln(1 + x), which this model takes; it needs values above -1"
               : "is not finite, as a 32-bit float");
  }

  void set_label(size_t task, std::string_view text) {
    const std::optional<double> value = number_in(text);
    if (has_label_[task]) refuse("slot {}: it has 2 values, but takes one", shape_.labels[task]);
    if (text.empty()) return;
    if (shape_.is_binary(task) && value != 0 && value != 1)
      refuse("slot {}: the label {} is neither 0 nor 1", shape_.labels[task], quoted_excerpt(text));
    labels_[task] = static_cast<float>(value.value_or(NAN));
    if (!std::isfinite(labels_[task]))
      refuse("slot {}: the label {} is not a finite number", shape_.labels[task], quoted_excerpt(text));
    has_label_[task] = true;
  }

  void add_id(Slot& slot, int32_t id) {
    int32_t* own = ids_ + slot.first;
    const int length = slot.field.length;
    if (slot.given < length) {
      own[slot.given++] = id;
      return;
    }
    if (length == 1 && !slot.field.is_history()) refuse("slot {}: it has 2 values, but takes one", slot.field.name);
    if (slot.field.is_history()) *std::shift_left(own, own + length, 1) = id;
    if (std::exchange(has_cut_, true)) return;
    note_fault("long", fmt::format("slot {}: the model takes its {} {} ids, here and in other long lists",
                                   slot.field.name, slot.field.is_history() ? "last" : "first", length));
  }

  // These two take the usual words quickly, and give null for any other.
  const char* read_usual_id(const char* at) {
    int64_t slot = 0, id = 0;
    for (int digits = 0; digits < 6 && is_digit(*at); ++digits) slot = 10 * slot + (*at++ - '0');
    if (!is_numbered_ || *at != ':' || slot < 1 || slot > std::ssize(slots_) || !is_digit(at[1])) return nullptr;
    ++at;
    for (int digits = 0; digits < 12 && is_digit(*at); ++digits) id = 10 * id + (*at++ - '0');
    if (!is_end(*at) || id >= slots_[slot - 1].limit) return nullptr;
    add_id(slots_[slot - 1], static_cast<int32_t>(id));
    return at;
  }

  const char* read_usual_dense(const char* at, const char* end) {
    if (dense_count_ >= shape_.dense || !std::string_view(at, end).starts_with(dense_prefix_)) return nullptr;
    at += dense_prefix_.size();
    double value = 0;
    const auto [after, error] = std::from_chars(at, end, value);
    if (error != std::errc() || !is_end(*after)) return nullptr;
    set_dense(dense_count_++, {at, after}, value);
    return after;
  }

  Slot* slot_named(std::string_view name) {
    if (const int number = is_numbered_ ? whole_number<int>(name).value_or(0) : 0;
        number >= 1 && number <= std::ssize(slots_))
      return &slots_[number - 1];
    const auto found = std::ranges::find_if(slots_, [&](const Slot& slot) { return slot.field.name == name; });
    return found == slots_.end() ? nullptr : &*found;
  }

  void take(std::string_view name, std::string_view value) {
    if (const auto label = std::ranges::find(shape_.labels, name); label != shape_.labels.end())
      return set_label(label - shape_.labels.begin(), value);
    if (name == shape_.dense_name) {
      if (dense_count_ < shape_.dense) set_dense(dense_count_, value, number_in(value));
      ++dense_count_;
    } else if (Slot* slot = slot_named(name)) {
      add_id(*slot, checked_id(value, name, options_, slot->limit));
    } else if (name == kWeightSlot) {
      const float weight = rows_.weights.back() = static_cast<float>(number_in(value).value_or(-1));
      if (weight < 0 || !std::isfinite(weight))
        refuse("slot {}: {} is no finite number from 0", name, quoted_excerpt(value));
    } else if (name == kGroupSlot) {
      rows_.groups.back() = hash64(value) | 1;
    } else if (!rows_.warnings.contains("unknown")) {
      note_fault("unknown", fmt::format("slot {}: the model has no such slot, so it is ignored, here and further on",
                                        quoted_excerpt(name)));
    }
  }

  void read_word(std::string_view word) {
    const size_t colon = word.find(':');
    if (colon == std::string_view::npos) refuse("{} is not of the form slot:value", quoted_excerpt(word));
    take(word.substr(0, colon), word.substr(colon + 1));
  }

  void read_slots(std::string_view line) {
    for (const char *at = line.data(), *end = at + line.size(); at < end; ++at) {
      if (is_space(*at)) continue;
      const char* after = is_digit(*at) ? read_usual_id(at) : read_usual_dense(at, end);
      if (after == nullptr) read_word(word_at(at));
      at = after != nullptr ? after : at + word_at(at).size();
    }
  }

  void finish_slots() {
    if (dense_count_ != shape_.dense && (!options_.is_scored || dense_count_ != shape_.dense - shape_.training_dense))
      refuse("slot {}: it has {}, but the model takes {}", shape_.dense_name, count_of(dense_count_, "value"),
             shape_.dense);
    for (Slot& slot : slots_) {
      const int given = std::exchange(slot.given, 0), length = slot.field.length;
      int32_t* own = ids_ + slot.first;
      if (slot.field.is_history()) std::rotate(own, own + given, own + length);
      if (given > 0 || length > 1 || slot.field.is_history()) continue;
      *own = 0;
      if (!std::exchange(slot.was_missing, true))
        note_fault(
            slot.field.name,
            fmt::format("slot {}: it is missing, so it gets the padding id 0, here and further on", slot.field.name));
    }
  }

  // ---- A model's own lines, as Columns::line describes them ----

  struct Part {
    std::vector<std::string> names;
    int cells = 1;
  };

  void read_pattern() {
    const size_t mark = shape_.line.find_first_of(",; ");
    separator_ = mark == std::string::npos ? ',' : shape_.line[mark];
    for (const std::string& names : split(shape_.line, separator_)) {
      Part& part = parts_.emplace_back(Part{split(names, '+')});
      if (const Slot* slot = slot_named(part.names[0]); slot != nullptr && separator_ != ';')
        part.cells = slot->field.length;
      if (names == shape_.dense_name) part.cells = shape_.dense;
    }
  }

  // A header names the cells as the pattern does.
  bool is_header(std::string_view line) const {
    return block_.format == RowFormat::own && line_ == 1 &&
           lower_case(replace_all(replace_all(std::string(line), " ", ""), "\"", "")) == shape_.line;
  }

  // At the separator, or at a tab. Blanks in a row part once.
  static void split_at(std::string_view line, char separator, std::vector<std::string_view>& cells) {
    cells.clear();
    for (size_t start = 0, end = 0; end < line.size(); start = end + 1) {
      for (end = start; end < line.size() && line[end] != separator && line[end] != '\t';) ++end;
      if (separator != ' ' || end > start) cells.push_back(trimmed(line.substr(start, end - start)));
    }
  }

  void take_cell(const Part& part, std::string_view cell) {
    for (const std::string& name : part.names) {
      if (name == "skip") continue;
      if (separator_ != ';') {
        const bool is_null = shape_.takes_null_as_zero && (cell.empty() || cell == "NULL" || cell == "null");
        take(name, is_null ? "0" : cell);
        continue;
      }
      split_at(cell, ' ', items_);
      for (const std::string_view item : items_) take(name, item);
    }
  }

  void read_own(std::string_view line) {
    split_at(trimmed(line), separator_, cells_);
    const bool ends_in_slots = parts_.back().names[0] == "slots";
    size_t next = 0, wanted = 0;
    for (const Part& part : parts_) wanted += part.cells;
    const bool may_be_short = options_.is_scored && cells_.size() + shape_.training_dense == wanted;
    if (ends_in_slots ? cells_.size() + 1 < wanted : cells_.size() != wanted && !may_be_short)
      refuse("the row has {}, not {}: {}", count_of(cells_.size(), "value"), wanted, shape_.line);
    for (const Part& part : std::span(parts_).first(parts_.size() - (ends_in_slots ? 1 : 0))) {
      for (int i = 0; i < part.cells && next < cells_.size(); ++i) take_cell(part, cells_[next++]);
    }
    for (; next < cells_.size(); ++next) read_word(cells_[next]);
  }

  // ---- Raw Criteo, and rows of numbers ----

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
  std::string dense_prefix_;
  int64_t line_;
  std::vector<Slot> slots_;
  bool is_numbered_ = true, has_cut_ = false;
  std::vector<Part> parts_;
  char separator_ = ',';
  ParsedRows rows_;
  // Of the row being read.
  int32_t* ids_ = nullptr;
  float *dense_ = nullptr, *labels_ = nullptr;
  int dense_count_ = 0;
  std::vector<bool> has_label_;
  std::vector<std::string_view> cells_, items_;
  std::string key_;
};

}  // namespace

ParsedRows parse_rows(const TextBlock& block, const RowOptions& options) { return RowParser(block, options).run(); }

}  // namespace scoria::inline data
