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
  std::string bos_token;  // Empty: the tokenizer's usual one.
  std::string text_column = "text";
  int threads = 0;  // 0: every usable processor.
};

// Writes a corpus into `options.out` and opens it. On any failure, an earlier corpus there is left as it was.
Corpus prepare_corpus(const PrepareOptions& options);

// Where `prepare` writes without --out.
Path prepared_corpus_folder();
// The starter text that is installed with the program.
Path starter_text();

}  // namespace scoria
