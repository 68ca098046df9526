#pragma once

// The token corpus. docs/formats.md gives its format.

#include <array>
#include <memory>
#include <optional>
#include <span>

#include "base/files.h"
#include "data/tokenizer.h"

namespace scoria::inline data {

enum class Role : uint8_t { training, validation };

// Documents that arrive together. Each is BOS followed by its tokens.
struct EncodedChunk {
  std::vector<uint32_t> ends;  // Of each document, in tokens.
  std::vector<int32_t> ids;
  int64_t text_bytes = 0;
};

struct ChunkEntry {
  uint64_t offset, checksum;
  int64_t text_bytes;
  uint32_t tokens;
  uint16_t documents, role;
};

class CorpusWriter {
 public:
  CorpusWriter(const Path& folder, Tokenizer tokenizer);
  void add(const EncodedChunk& chunk, Role role);
  // What Corpus::digest will give.
  std::string digest() const;
  // Until this, an earlier corpus in the folder is left as it was.
  void commit();

 private:
  std::string table_and_tokenizer() const;

  AtomicFile file_;
  Tokenizer tokenizer_;
  std::vector<ChunkEntry> entries_;
};

// The training or the validation documents of a corpus.
class CorpusSplit {
 public:
  int64_t documents() const { return first_documents_.back(); }
  // Counts each document's BOS.
  int64_t tokens() const { return first_tokens_.back(); }
  // Of UTF-8 text.
  int64_t bytes() const { return bytes_; }

  int64_t document_length(int64_t document) const;
  // In all documents before it.
  int64_t tokens_before(int64_t document) const { return first_tokens_[chunk_of(document)] + bounds(document).first; }
  // Copies `ids.size()` tokens of a document.
  void read(int64_t document, std::span<int32_t> ids, int64_t first = 0) const;
  // The first document after the chunk that holds `document`.
  int64_t chunk_end(int64_t document) const { return first_documents_[chunk_of(document) + 1]; }

 private:
  friend class Corpus;
  size_t chunk_of(int64_t document) const;
  // Refuses if the chunk is damaged.
  const char* chunk_data(size_t chunk) const;
  // The document's first token within its chunk, and the one after its last.
  std::pair<uint32_t, uint32_t> bounds(int64_t document) const;

  Path path_;
  std::shared_ptr<const MappedFile> file_;
  size_t token_bytes_ = 2;
  uint32_t vocab_ = 0;
  std::vector<ChunkEntry> chunks_;
  std::vector<int64_t> first_documents_{0}, first_tokens_{0};
  mutable std::vector<bool> is_checked_;
  int64_t bytes_ = 0;
};

// A folder that `prepare` wrote.
class Corpus {
 public:
  // Refuses a missing, damaged or newer corpus. A large one's tokens are checked when first read, so it opens at once.
  explicit Corpus(const Path& folder);

  // Absolute.
  const Path& folder() const { return folder_; }
  const Tokenizer& tokenizer() const { return *tokenizer_; }
  // Covers the tokenizer and both splits, and not where or from which files they were made.
  const std::string& digest() const { return digest_; }
  const CorpusSplit& train() const { return splits_[0]; }
  const CorpusSplit& validation() const { return splits_[1]; }

 private:
  Path folder_;
  std::optional<Tokenizer> tokenizer_;
  std::string digest_;
  std::array<CorpusSplit, 2> splits_;
};

Path corpus_file(const Path& folder);
// Whole or not.
bool begins_as_corpus(const Path& file);

}  // namespace scoria::inline data
