#pragma once

#include "data/row_mix.h"
#include "interop/torchtitan/start.h"

namespace scoria::torchtitan {

// A job's tokenizer and text. Text that is not yet a corpus is prepared once, and kept under scoria_home().
class Dataset {
 public:
  // Adds to the job's remarks, widens a debug model's vocabulary to its tokenizer's, and gives a named flavor the
  // rotary scaling of its weights.
  explicit Dataset(Job& job);

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  const ModelSettings& settings() const { return settings_; }
  DataRule rule() const { return rule_; }
  // Of the training stream.
  std::string digest() const;
  // The token that stands between two documents.
  int32_t document_token() const { return framing_.bos != kNoToken ? framing_.bos : framing_.eos; }
  RowMix training() const;
  TokenStream validation() const { return {(validation_ ? validation_ : corpus_)->validation(), framing_}; }
  // For a StreamFeeder.
  Framing relabelling() const { return relabelling_; }

 private:
  void open_corpora(Job& job, const Start& start, const std::optional<Tokenizer>& given);
  void open_mix(const JobConfig& config);
  void choose_tokenizer(const std::optional<Tokenizer>& given);

  DataRule rule_ = DataRule::whole_split;
  std::optional<Corpus> corpus_, validation_;
  std::optional<Tokenizer> tokenizer_;
  std::vector<Corpus> others_;  // Of a mix, after the first.
  std::vector<double> weights_{1};
  std::optional<uint64_t> shuffle_seed_;
  Framing framing_, relabelling_;
  ModelSettings settings_;
};

}  // namespace scoria::torchtitan
