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

// Batches of those lines, in order and on the caller's thread.
class LineBatches : public BatchSource {
 public:
  explicit LineBatches(RowOptions options) : options_(std::move(options)), lines_(options_.files) {}

  bool next(RowBatch& batch) final {
    batch = {};
    while (batch.count < options_.batch && lines_.read_next([&](std::string_view line) { add_row(line, batch); })) {
    }
    return batch.count > 0;
  }

  double fraction_read() const final { return lines_.fraction_read(); }
  std::string place() const final { return "rows up to " + lines_.place(); }

 protected:
  virtual void add_row(std::string_view line, RowBatch& batch) = 0;

  RowOptions options_;
  RowLines lines_;
};

inline std::vector<std::string> fields_of(std::string_view line, char separator) {
  std::string text(line);
  if (separator == ' ' || text.find(separator) == std::string::npos) std::ranges::replace(text, '\t', separator);
  std::vector<std::string> fields = split(text, separator);
  for (std::string& field : fields) field = trimmed(field);
  return fields;
}

}  // namespace scoria::inline data
