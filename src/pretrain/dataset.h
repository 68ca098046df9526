#pragma once

#include "data/token_stream.h"
#include "pretrain/job.h"

namespace scoria::pretrain {

// A job's tokenizer and text. Text that is not yet a corpus is prepared once, and kept under scoria_home().
class Dataset {
 public:
  // Adds to the job's remarks, and widens a debug model's vocabulary to its tokenizer's.
  explicit Dataset(Job& job);

  const Corpus& corpus() const { return corpus_; }
  const Tokenizer& tokenizer() const { return corpus_.tokenizer(); }
  TokenStream training() const { return {corpus_.train(), tokenizer().vocabulary().eos}; }
  TokenStream validation() const;

 private:
  Corpus corpus_;
  std::optional<Corpus> validation_;
};

// Cuts a stream into disjoint rows of one token more than the context, and gives a rank its own.
class RowFeeder {
 public:
  // `section` is "training" or "validation".
  RowFeeder(TokenStream stream, const Job& job, const std::string& section, int rank);

  int64_t row_tokens() const { return length_ + 1; }
  // In one call, on all ranks together.
  int64_t rows() const { return std::ssize(tokens_) / length_ * group_.size; }
  // The rows begin at that token of the stream.
  void feed(int64_t position, Session& session, const std::string& function);

 private:
  TokenStream stream_;
  RankGroup group_;
  int member_;
  int64_t length_, rows_in_micro_batch_;
  std::vector<int32_t> row_, tokens_, targets_;
};

}  // namespace scoria::pretrain
