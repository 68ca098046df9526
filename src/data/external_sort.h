#pragma once

// Sorts any number of records in fixed memory: sorted runs go to files, which are then merged.

#include <fstream>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace scoria::inline data {

// Records are ordered by their bytes. All are added before the first is taken.
class ExternalSort {
 public:
  explicit ExternalSort(size_t most_bytes = 8 << 20) : most_bytes_(most_bytes) {}

  void add(std::string record);
  // Nothing after the last.
  std::optional<std::string> next();

 private:
  struct Run {
    std::ifstream file;
    std::string head;

    bool advance();
  };

  void spill();
  void write_run(const std::function<std::optional<std::string>()>& source);
  // The oldest of those that wait.
  void open_runs();
  std::optional<std::string> next_merged();
  std::optional<std::string> next_held();

  size_t most_bytes_, bytes_ = 0, taken_ = 0;
  bool is_closed_ = false;
  std::vector<std::string> held_;
  std::optional<TemporaryDirectory> folder_;
  int64_t written_ = 0, opened_ = 0;  // Of the runs.
  std::vector<Run> runs_;
  std::vector<Run*> heap_;
};

// A record's parts. Numbers sort by their values, and equal texts stay together.
class SortKey {
 public:
  SortKey& integer(uint64_t value);
  SortKey& real(double value);
  SortKey& text(std::string_view value);
  std::string bytes() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

// Gives them back, in the same order.
class SortedRecord {
 public:
  explicit SortedRecord(std::string_view bytes) : rest_(bytes) {}

  uint64_t integer();
  double real();
  std::string_view text();

 private:
  std::string_view rest_;
};

}  // namespace scoria::inline data
