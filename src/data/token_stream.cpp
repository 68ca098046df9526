#include "data/token_stream.h"

#include <algorithm>
#include <ranges>

namespace scoria {

void TokenStream::read(int64_t position, std::span<int32_t> ids) const {
  position %= tokens();
  const auto documents = std::views::iota(int64_t{0}, split_->documents());
  int64_t document = std::ranges::partition_point(documents, [&](int64_t d) { return start_of(d) <= position; }) -
                     documents.begin() - 1;
  for (int64_t first = position - start_of(document); !ids.empty(); first = 0) {
    const int64_t count = std::min(std::ssize(ids), split_->document_length(document) - first);
    split_->read(document, ids.first(count), first);
    ids = ids.subspan(count);
    if (eos_ != kNoToken && !ids.empty()) {
      ids[0] = eos_;
      ids = ids.subspan(1);
    }
    document = (document + 1) % split_->documents();
  }
}

}  // namespace scoria
