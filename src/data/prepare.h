#pragma once

#include <string>
#include <vector>

#include "data/corpus.h"

namespace scoria {

struct PrepareOptions {
  std::vector<Path> inputs;      // Files or folders.
  std::vector<Path> validation;  // Empty: shard_06542.parquet if it is among the inputs, else held-out documents.
  Path out;
  int vocab_size = 8192;  // An upper bound: a small text can run out of pairs to merge.
  Path tokenizer;         // Empty: train one.
  std::string pattern;    // How text is split for ranks. Empty: the usual one for their number.
  std::string bos_token;  // Empty: the tokenizer's usual one.
  std::string text_column = "text";
  int64_t document_bytes = 2000;  // Plain text is cut into documents of about this size.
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
// Likewise for any inputs with a tokenizer or a vocabulary size, again when one of those files has changed.
Path cached_corpus(PrepareOptions options);

}  // namespace scoria
