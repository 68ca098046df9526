#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/files.h"
#include "data/tokenizer.h"

namespace scoria {

// The training or the validation documents of a corpus. Copies are cheap, keep the file mapped, and are safe from
// any thread. A document is BOS followed by its tokens.
class Split {
 public:
  struct Storage;
  explicit Split(std::shared_ptr<const Storage> storage) : storage_(std::move(storage)) {}

  int64_t documents() const;
  // Counts each document's BOS.
  int64_t tokens() const;
  // Of UTF-8 text.
  int64_t bytes() const;
  const std::string& digest() const;

  int64_t document_length(int64_t document) const;
  // Copies the first `ids.size()` tokens of a document. Refuses if that part of the file is damaged.
  void read(int64_t document, std::span<int32_t> ids) const;
  // The first document after the chunk that holds `document`.
  int64_t chunk_end(int64_t document) const;

 private:
  std::shared_ptr<const Storage> storage_;
};

// A folder that `prepare` wrote. See data/prepare.h.
class Corpus {
 public:
  // Refuses a missing, damaged or newer corpus. Tokens are checked when first read, so any size opens at once.
  explicit Corpus(const Path& folder);

  // Absolute.
  const Path& folder() const;
  const Tokenizer& tokenizer() const;
  // Covers the tokenizer and both splits, and not where or from which files they were made.
  const std::string& digest() const;
  const Split& train() const;
  const Split& validation() const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

// What `prepare` without --out last wrote under scoria_home(), or else the starter corpus.
Path default_corpus();
// Prepares it under scoria_home() on first use. Processes may call this at the same time.
Path starter_corpus();

}  // namespace scoria
