#pragma once

// destination[:, ids[i], :] = source[:, i, :]. A workgroup copies a part of one slice, unless a later id is the same,
// so no two write one place. Entries: ids, source, destination.

#include "common/call.h"

struct IndexCopy {
  long outer, count, length, inner;
  int threads, each;  // A workgroup copies their product.
};

template <class T, IndexCopy C>
INLINE void copy_slices(const Call& call) {
  constexpr long kPart = long{C.threads} * C.each, kParts = ceil_div(C.outer * C.inner, kPart);
  const long slice = call.group / kParts, first = call.group % kParts * kPart;
  const int id = call.operand<int>(0)[slice];
  if (id < 0 || id >= C.length) return;
  if constexpr (C.count > 1) {
    using Findings = int[C.threads];
    SHARED(Findings, findings);
    int found = 0;
    for (long later = slice + 1 + thread_index(); later < C.count; later += C.threads)
      found |= call.operand<int>(0)[later] == id ? 1 : 0;
    findings[thread_index()] = found;
    barrier();
    for (int i = 0; i < C.threads; ++i) found |= findings[i];
    if (found != 0) return;
  }
  for (long i = first + thread_index(); i < min(first + kPart, C.outer * C.inner); i += C.threads) {
    call.operand<T>(2)[(i / C.inner * C.length + id) * C.inner + i % C.inner] =
        call.operand<T>(1)[(i / C.inner * C.count + slice) * C.inner + i % C.inner];
  }
}

template <class T, IndexCopy C>
INLINE void plain_index_copy(const Call& call) {
  const long element = long{call.group} * C.threads + thread_index(), outer = element / C.inner / C.length;
  for (long i = 0; outer < C.outer && i < C.count; ++i) {
    if (call.operand<int>(0)[i] == element / C.inner % C.length)
      call.operand<T>(2)[element] = call.operand<T>(1)[(outer * C.count + i) * C.inner + element % C.inner];
  }
}
