#pragma once

// The data of word2vec, as retrieval: a word is a history of one, and a word near it is the target.

#include "data/rows.h"

namespace scoria::inline data {

// Lines of ids. Gives each word with those in a random window round it, and negatives by their counts to the 3/4.
std::unique_ptr<BatchSource> stream_word_pairs(RowOptions options);
// Lines of four words, of which the last is wanted.
std::unique_ptr<BatchSource> stream_analogies(RowOptions options);

}  // namespace scoria::inline data
