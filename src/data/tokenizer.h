#pragma once

#include <memory>
#include <span>

#include "base/files.h"
#include "data/vocabulary.h"

namespace scoria::inline data {

enum class ByteCounting {
  exact,
  // autoresearch's quirk: the length after lossy UTF-8 decoding, where each invalid sequence counts 3.
  upstream,
};

// A BPE tokenizer. Copies are cheap, and every method is safe from any thread.
class Tokenizer {
 public:
  explicit Tokenizer(TokenizerSource source);

  // Reads a tokenizer's file, or a model's folder.
  static Tokenizer load(const Path& place, const std::string& pattern = "", const std::string& bos_token = "");
  // As corpora and checkpoints hold it.
  std::string stored() const;
  static Tokenizer from_stored(const std::string& text);
  // Writes the files that other tools read into `folder`, and returns their paths.
  std::vector<Path> export_to(const Path& folder) const;

  const TokenizerSource& source() const { return *source_; }
  const Vocabulary& vocabulary() const { return *vocabulary_; }
  int vocab_size() const { return static_cast<int>(vocabulary_->tokens.size()); }
  int32_t bos() const { return vocabulary_->bos; }
  // What follows a document or an answer: EOS, or else BOS.
  int32_t end_token() const { return vocabulary_->eos != kNoToken ? vocabulary_->eos : bos(); }
  std::string digest() const;

  // Adds no BOS. Refuses text that is not UTF-8.
  std::vector<int32_t> encode(std::string_view text) const;
  // The tokens' bytes, which need not be whole UTF-8 characters. Special tokens give nothing.
  std::string decode(std::span<const int32_t> ids) const;
  // One entry an id; 0 for special tokens.
  std::vector<int32_t> byte_lengths(ByteCounting counting) const;

 private:
  std::shared_ptr<const TokenizerSource> source_;
  std::shared_ptr<const Vocabulary> vocabulary_;
};

// Encodes much text on one thread, remembering the pieces that it has merged.
class Encoder {
 public:
  explicit Encoder(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}
  // `text` must be valid UTF-8.
  void append(std::string_view text, std::vector<int32_t>& ids);

 private:
  std::vector<int32_t> first_tokens(std::string_view piece);
  std::vector<int32_t> merge(std::string_view piece);

  Tokenizer tokenizer_;
  TextMap<std::vector<int32_t>> known_;
  bool has_warned_ = false;
};

}  // namespace scoria::inline data
