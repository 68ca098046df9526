#pragma once

// Reads one table's cells as numbers, with the decimal mark that each column is written in.

#include <map>
#include <optional>
#include <set>

#include "data/table_file.h"

namespace scoria::paddlerec {

class CellReader {
 public:
  struct Options {
    char mark = 0;                              // 0: guessed.
    std::map<std::string, char> earlier_marks;  // By column: those of the first table.
    std::set<std::string> missing;              // In lower case, besides the usual words.
  };

  // Reads the table once.
  CellReader(std::unique_ptr<TableFile> table, const Options& options);

  const TableFile& table() const { return *table_; }
  int64_t rows() const { return rows_; }
  // Nothing if the table lacks it.
  std::optional<size_t> find(const std::string& column) const { return table_->find(column); }

  // Whether it stands for no number, or no label.
  bool is_missing(std::string_view cell) const;
  std::optional<double> number(size_t column, std::string_view cell) const;
  // Of the columns in which a number has one.
  const std::map<std::string, char>& written_marks() const { return written_marks_; }
  // Refuses a column whose numbers could be read in two ways.
  void require_clear_mark(size_t column) const;

 private:
  struct Sample {
    std::string cell;
    int64_t line = 0;
  };
  // Of the cells that are numbers under one mark alone, and of those that are different numbers under each.
  struct Evidence {
    int64_t points = 0, commas = 0;
    Sample point, comma, either;
  };

  void weigh(std::string_view cell, int64_t line, Evidence& evidence) const;
  void choose_mark(const Evidence& own, const Evidence& of_file, size_t column);
  std::optional<char> mark_from_elsewhere(const Sample& either, const Evidence& of_file,
                                          const std::string& column) const;

  std::unique_ptr<TableFile> table_;
  const Options& options_;
  int64_t rows_ = 0;
  std::vector<char> marks_;
  std::map<std::string, char> written_marks_;
  std::vector<std::string> doubts_;
};

// For each row of a pass over a table.
void stop_if_interrupted();

}  // namespace scoria::paddlerec
