#pragma once

#include <optional>

#include "data/chat.h"

namespace scoria::inline data {

// Conversations, packed whole into rows. All of their tokens stay in memory.
class ChatRows {
 public:
  struct Options {
    int64_t length = 0;
    bool shares_rows = true;
    std::optional<uint64_t> seed;  // Shuffles the conversations once, and the rows for each pass.
    int64_t fitting_unit = 0;      // If it is set, rows have the least multiple of it that holds the longest.
  };
  // Leaves out those that are too long or have no answer, and refuses if that is all.
  ChatRows(const std::vector<Path>& files, const Tokenizer& tokenizer, const Options& options);

  int64_t length() const { return options_.length; }
  int64_t rows() const { return std::ssize(rows_); }
  struct Row {
    // A target is -1 where nothing is learnt, and a start is 1 where a conversation begins.
    std::vector<int32_t> tokens, targets, starts;
  };
  // The numbers go on through further passes.
  Row row(int64_t number) const;
  int64_t targets_in(int64_t number) const;

  bool shares_rows() const { return options_.shares_rows; }
  const std::string& digest() const { return digest_; }
  // What was read, and then what was left out.
  const std::vector<std::string>& remarks() const { return remarks_; }

 private:
  void read(const std::vector<Path>& files, const Tokenizer& tokenizer);
  void pack();
  const std::vector<int64_t>& samples_of(int64_t row) const;

  Options options_;
  std::vector<ChatSample> samples_;
  std::vector<std::vector<int64_t>> rows_;
  std::string digest_;
  std::vector<std::string> remarks_;
};

// Whether the first row of the first file is a conversation, and whether it has a `text` as well.
struct FirstRow {
  bool is_conversation = false, has_text = false;
};
FirstRow first_row_of(const std::vector<Path>& files);

}  // namespace scoria::inline data
