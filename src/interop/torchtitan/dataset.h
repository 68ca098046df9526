#pragma once

#include "interop/torchtitan/start.h"
#include "tasks/text/chat_feeder.h"

namespace scoria::torchtitan {

// A job's tokenizer and text. Text that is not yet a corpus is prepared once, and kept under scoria_home().
class Dataset {
 public:
  // Adds to the job's remarks, widens a debug model's vocabulary to its tokenizer's, and gives a named flavor the
  // rotary scaling of its weights. It also settles the steps of training.epochs, and a fitted context.
  explicit Dataset(Job& job);

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  const ModelSettings& settings() const { return settings_; }
  DataRule rule() const { return rule_; }
  // Of the training stream.
  std::string digest() const;
  // The token that stands between two documents.
  int32_t document_token() const { return framing_.bos != kNoToken ? framing_.bos : framing_.eos; }
  // `section` is "training" or "validation". It reads from this.
  std::unique_ptr<text::RowFeeder> feeder(const Job& job, const std::string& section, RowShare share) const;

 private:
  RowMix training() const;
  TokenStream validation() const { return {(validation_ ? validation_ : corpus_)->validation(), framing_}; }
  void open_text(Job& job, const Start& start, const Path& tokenizer_file);
  void open_chat(Job& job, const Path& tokenizer_file);
  void count_steps(Job& job) const;
  void open_corpora(Job& job, const Start& start, const std::optional<Tokenizer>& given);
  void open_mix(const JobConfig& config);
  void choose_tokenizer(const std::optional<Tokenizer>& given);

  DataRule rule_ = DataRule::whole_split;
  std::optional<Corpus> corpus_, validation_;
  std::optional<ChatRows> chat_, chat_validation_;  // In place of those.
  std::optional<Tokenizer> tokenizer_;
  std::vector<Corpus> others_;  // Of a mix, after the first.
  std::vector<double> weights_{1};
  std::optional<uint64_t> shuffle_seed_;
  Framing framing_, relabelling_;
  ModelSettings settings_;
};

// The first row of what training.dataset_path names.
FirstRow first_row_of(const JobConfig& config);

}  // namespace scoria::torchtitan
