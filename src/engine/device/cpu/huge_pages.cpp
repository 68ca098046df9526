#include "engine/device/cpu/huge_pages.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <cstdint>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"

namespace scoria::cpu {
namespace {

constexpr size_t kHugePage = 2 << 20;

size_t whole_pages(size_t bytes) { return (bytes / kHugePage + 1) * kHugePage; }

}  // namespace

HugePages::~HugePages() { release(); }

void HugePages::reserve(size_t bytes) {
  if (data_ != nullptr && bytes <= bytes_) return;
  const size_t mapped = whole_pages(bytes) + kHugePage;  // One more, to start on a boundary.
  void* mapping = ::mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail("cannot allocate {}: {}", format_bytes(bytes), system_error_text());
  release();
  mapping_ = mapping;
  data_ = static_cast<char*>(mapping) + -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
  bytes_ = bytes;
  ::madvise(data_, whole_pages(bytes), MADV_HUGEPAGE);
  ASAN_POISON_MEMORY_REGION(data_ + bytes, whole_pages(bytes) - bytes);
}

void HugePages::release() {
  if (mapping_ == nullptr) return;
  ASAN_UNPOISON_MEMORY_REGION(data_ + bytes_, whole_pages(bytes_) - bytes_);
  ::munmap(mapping_, whole_pages(bytes_) + kHugePage);
}

}  // namespace scoria::cpu
