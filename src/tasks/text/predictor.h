#pragma once

#include "tasks/text/stored_model.h"

namespace scoria::text {

// The logits of the tokens that follow some growing texts, each of which has a row.
class Predictor {
 public:
  // For prompts of those lengths, which gain at most `added` tokens. It may have fewer rows than are wanted.
  Predictor(const StoredModel& model, const std::vector<int64_t>& prompts, int64_t added, int64_t rows, Device& device);

  int64_t rows() const { return std::ssize(rows_); }
  // Before the row takes another text.
  void clear(int64_t row) { rows_[row] = {}; }
  // A text has only gained one token since the last call. Empty ones are passed over.
  void predict(const std::vector<std::span<const int32_t>>& texts);
  std::span<const float> logits(int64_t row) const { return std::span(logits_).subspan(row * vocab_, vocab_); }

 private:
  struct Row {
    int64_t first = 0, seen = 0;  // The model has read the text between these.
  };

  // The function of that kind with the least size that holds so many positions.
  std::string sized(const char* kind, const std::vector<int64_t>& sizes, int64_t positions) const;
  void run(const std::string& function, const char* input, std::span<const int32_t> ids, int64_t position);
  void read_alone(int64_t row, std::span<const int32_t> text);

  int64_t context_, vocab_;
  SamplingSizes sizes_;
  std::optional<Session> session_;
  std::vector<Row> rows_;
  std::vector<float> logits_;
};

}  // namespace scoria::text
