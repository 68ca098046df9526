#pragma once

#include <string>
#include <vector>

#include "data/corpus.h"

namespace scoria::inline data {

// The splits that a corpus gets.
enum class Splits : uint8_t { both, training_only, validation_only };

struct PrepareOptions {
  std::vector<Path> inputs;  // Files or folders.
  // Empty: the folders' own validation splits, or else shard_06542.parquet among the inputs, or held-out documents.
  std::vector<Path> validation;
  Splits splits = Splits::both;
  Path out;
  int vocab_size = 8192;                // An upper bound: a small text can run out of pairs to merge.
  std::optional<Tokenizer> tokenizer;   // Nothing: train one, with the next three.
  std::string pattern;                  // How text is split. Empty: autoresearch's way.
  std::string bos_token;                // Empty: the first special token.
  size_t learned_code_points = 10'000;  // Of each document.
  std::string text_column = "text";
  int64_t document_bytes = 2000;  // Plain text is cut into documents of about this size.
  bool keeps_earlier = false;     // Another corpus in `out` is kept, in a folder under it.
  int threads = 0;                // 0: every usable processor.
};

// Writes a corpus into `options.out` and opens it. On any failure, an earlier corpus there is left as it was.
Corpus prepare_corpus(const PrepareOptions& options);

// Where `prepare` writes without --out.
Path prepared_corpus_folder();
// The starter text that is installed with the program.
Path starter_text();

// What `prepare` without --out last wrote, or else the starter corpus.
Path default_corpus();
// Prepares it under scoria_home() on first use. Processes may call this at the same time.
Path starter_corpus();
// Likewise for any files, not folders, with a tokenizer or a vocabulary size, again when a file or an option has
// changed.
Path cached_corpus(PrepareOptions options);

}  // namespace scoria::inline data
