#include "data/token_stream.h"

#include <algorithm>
#include <ranges>

namespace scoria::inline data {

Framing framing_of(const Tokenizer& tokenizer) {
  const Vocabulary& vocabulary = tokenizer.vocabulary();
  return {vocabulary.bos == vocabulary.eos ? kNoToken : vocabulary.bos, vocabulary.eos};
}

void TokenStream::read(int64_t position, std::span<int32_t> ids) const {
  position %= tokens();
  const auto documents = std::views::iota(int64_t{0}, split_->documents());
  int64_t document = std::ranges::partition_point(documents, [&](int64_t d) { return start_of(d) <= position; }) -
                     documents.begin() - 1;
  const int64_t skipped = framing_.bos == kNoToken ? 1 : 0;
  for (int64_t first = position - start_of(document) + skipped; !ids.empty(); first = skipped) {
    const int64_t count = std::min(std::ssize(ids), split_->document_length(document) - first);
    split_->read(document, ids.first(count), first);
    if (first == 0) ids[0] = framing_.bos;
    ids = ids.subspan(count);
    if (framing_.eos != kNoToken && !ids.empty()) {
      ids[0] = framing_.eos;
      ids = ids.subspan(1);
    }
    document = (document + 1) % split_->documents();
  }
}

}  // namespace scoria::inline data
