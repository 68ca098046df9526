#pragma once

#include "base/error.h"
#include "base/text.h"
#include "data/row_text.h"
#include "data/text_reader.h"

namespace scoria::inline data {

// The lines of several files that are not blank.
class RowLines {
 public:
  explicit RowLines(const std::vector<Path>& files) : files_(files) {}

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

  template <class Read>
  void read_all(Read read) {
    while (read_next(read)) {
    }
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

inline std::vector<std::string> fields_of(std::string_view line, char separator) {
  std::string text(line);
  if (separator == ' ' || text.find(separator) == std::string::npos) std::ranges::replace(text, '\t', separator);
  std::vector<std::string> fields = split(text, separator);
  for (std::string& field : fields) field = trimmed(field);
  return fields;
}

}  // namespace scoria::inline data
