#pragma once

// What turns a table's rows into slot text. `convert` stores it, to treat later rows alike.

#include <array>
#include <map>
#include <unordered_map>

#include "base/json.h"
#include "interop/paddlerec/columns.h"

namespace scoria::paddlerec {

constexpr const char* kEncodingFile = "columns.json";
// Beside the rows that --like writes: the digest of the file that encoded them.
constexpr const char* kEncodingDigestFile = ".columns-digest";
constexpr std::array kShareNames{"train", "validation", "test"};
// A label with more values is a measurement, and only the first of them are counted.
constexpr size_t kMostLabelValues = 1000;

// Without letter case, and the same for all ways to write a number or a truth value.
std::string label_value(std::string_view text);

struct Encoding {
  std::string label, positive;
  std::map<std::string, int64_t> label_counts;  // In the training rows.
  std::vector<std::string> missing_words;
  std::map<std::string, char> decimal_marks;
  std::vector<Column> columns;

  int64_t dense_count() const;
  int64_t slot_count() const;
  int64_t table_rows() const;

  void save(const Path& folder) const;
  // Refuses a file that is damaged or from a newer release.
  static Encoding load(const Path& folder);
};

// Of the columns.json by which a file of rows was written. Empty if it is not where `convert` left it.
std::string encoding_digest_of(const Path& rows);

class Encoder {
 public:
  explicit Encoder(const Encoding& encoding);

  // The columns that it reads, without the label.
  std::vector<std::string> names() const;
  // A line. The label, if there is one, is the last cell.
  std::string encode(std::span<const Cell> cells);

  // By column: the numbers that were missing, and so got the mean.
  const std::map<std::string, int64_t>& filled() const { return filled_; }

 private:
  bool is_positive(const Cell& label) const;

  const Encoding& encoding_;
  std::vector<const Column*> used_;
  std::vector<std::unordered_map<std::string_view, int64_t>> ids_;
  std::map<std::string, int64_t> filled_;
};

// Refuses a cell with no label in it.
std::string label_in(const Cell& cell);
// "'no' (80 rows), 'yes' (20 rows)".
std::string listed_labels(const std::map<std::string, int64_t>& counts);

}  // namespace scoria::paddlerec
