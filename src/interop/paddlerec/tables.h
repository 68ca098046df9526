#pragma once

// The tables that `convert` reads, and the share that each of their rows goes to.

#include <cmath>
#include <deque>

#include "interop/paddlerec/encoding.h"

namespace scoria::paddlerec {

enum Share : uint8_t { kTrain, kValidation, kTest };

struct TableRow {
  Share share;
  int64_t number;  // From 0, over all tables.
  double time;
  std::span<const Cell> cells;
};

class Tables {
 public:
  // The header is the line that names `column`. Of the encoding, it takes the time and the ways to write numbers.
  Tables(const ConvertOptions& options, const Encoding& encoding, const std::string& column);

  const CellReader& first() const { return readers_[0]; }
  // Without those of --test.
  int64_t rows() const { return rows_; }
  void warn_of_other_columns() const;

  // One of these two, before shares are wanted.
  void split_by_time();
  void split_by_stride(const Label& label);

  void for_each_row(const std::vector<std::string>& names, const std::function<void(const TableRow&)>& visit,
                    bool with_test = false) const;

 private:
  int64_t one_validated_in() const;
  Share share_of(int64_t row, double time) const;

  const ConvertOptions& options_;
  std::string time_;
  CellReader::Options reading_;
  std::deque<CellReader> readers_;  // The test table is the last.
  int64_t rows_ = 0;
  bool is_test_scattered_ = false;
  double test_from_ = INFINITY;
  std::optional<double> validation_from_;
};

}  // namespace scoria::paddlerec
