#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace scoria {

struct Vocabulary;

enum class ByteCounting {
  exact,
  // autoresearch's quirk: the length after lossy UTF-8 decoding, where each invalid sequence counts 3.
  upstream,
};

// A byte-level BPE tokenizer. Copies are cheap, and every method is safe from any thread.
class Tokenizer {
 public:
  explicit Tokenizer(Vocabulary vocabulary);

  // Reads what `save` wrote, a file of tiktoken ranks, or a Hugging Face tokenizer.json.
  static Tokenizer load(const Path& file);
  void save(const Path& file) const;
  // Writes the files that other tools read into `folder`, and returns their paths.
  std::vector<Path> export_to(const Path& folder) const;

  int vocab_size() const;
  int32_t bos() const;
  // Equal for tokenizers with equal contents.
  const std::string& digest() const;
  const Vocabulary& vocabulary() const;

  // Adds no BOS. Refuses text that is not UTF-8.
  std::vector<int32_t> encode(std::string_view text) const;
  // The tokens' bytes, which need not be whole UTF-8 characters. Special tokens give nothing.
  std::string decode(std::span<const int32_t> ids) const;
  // One entry an id; 0 for special tokens.
  std::vector<int32_t> byte_lengths(ByteCounting counting) const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace scoria
