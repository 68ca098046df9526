#pragma once

// What turns a table's rows into slot text. `convert` stores it, to treat later rows alike.

#include <array>
#include <map>
#include <unordered_map>

#include "base/json.h"
#include "interop/paddlerec/labels.h"

namespace scoria::paddlerec {

constexpr const char* kEncodingFile = "columns.json";
// Beside the rows that --like writes: the digest of the file that encoded them.
constexpr const char* kEncodingDigestFile = ".columns-digest";
constexpr std::array kShareNames{"train", "validation", "test"};

// The items that came before a row. They have the ids of the column `target`.
struct History {
  std::string target;
  std::string list;  // The column that holds them. Empty if they are built from the rows of each user.
  char separator = 0;
  int length = 0;
};

struct Encoding {
  std::vector<Label> labels;
  std::vector<std::string> missing_words;
  std::map<std::string, char> decimal_marks;
  std::vector<Column> columns;
  std::vector<History> histories;  // Their slots follow the columns'.
  std::string time, user, group, weight;
  double mean_weight = 1;

  // As slot text has them: "click" for a lone one that is 0 or 1.
  std::vector<std::string> label_slots() const;
  bool builds_histories() const { return std::ranges::count(histories, "", &History::list) > 0; }
  int64_t dense_count() const;
  int64_t table_rows() const;

  void save(const Path& folder) const;
  // Refuses a file that is damaged or from a newer release.
  static Encoding load(const Path& folder);
};

// Of the columns.json by which a file of rows was written. Empty if it is not where `convert` left it.
std::string encoding_digest_of(const Path& rows);

class Encoder {
 public:
  // Without labels, it reads no weight or group either.
  explicit Encoder(const Encoding& encoding, bool has_labels = false, bool has_weights = false);

  // The columns whose cells it takes.
  const std::vector<std::string>& names() const { return names_; }
  // A line. `events` are those of EventLog::next_history.
  std::string encode(std::span<const Cell> cells, const std::vector<int64_t>& events);
  // For an EventLog. A row with labels is an event if the first is 1 or a number.
  std::string user_in(std::span<const Cell> cells) const;
  std::vector<int64_t> event_in(std::span<const Cell> cells) const;

  // By column: the numbers that were missing, and so got the mean.
  const std::map<std::string, int64_t>& filled() const { return filled_; }

 private:
  size_t place_of(const std::string& name) const { return std::ranges::find(names_, name) - names_.begin(); }
  int64_t id_of(size_t column, const std::string& category) const;
  std::string labels_in(std::span<const Cell> cells) const;

  const Encoding& encoding_;
  bool has_labels_, has_weights_;
  std::vector<const Column*> used_;  // The first of `names_`.
  std::vector<std::string> names_, label_slots_;
  std::vector<std::unordered_map<std::string_view, int64_t>> ids_;
  std::map<std::string, int64_t> filled_;
};

// Refuses a cell that is no number from 0.
double weight_in(const Cell& cell);

}  // namespace scoria::paddlerec
