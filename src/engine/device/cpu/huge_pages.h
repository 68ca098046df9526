#pragma once

#include <cstddef>

namespace scoria::cpu {

// Memory that starts as zeros, in 2 MB pages where the kernel allows. Caches are indexed by physical address, so a
// block in scattered small pages evicts parts of itself.
class HugePages {
 public:
  HugePages() = default;
  ~HugePages();
  HugePages(const HugePages&) = delete;
  HugePages& operator=(const HugePages&) = delete;

  // Growing loses the contents.
  void reserve(size_t bytes);
  char* data() const { return data_; }
  // Leaves the memory mapped for good.
  void abandon() { mapping_ = nullptr; }

 private:
  void release();

  void* mapping_ = nullptr;
  char* data_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace scoria::cpu
