#pragma once

// A faulty library can hang the whole machine, which no child process contains. So a mark is on the disk while one is
// on trial, and a mark from before the last boot bars that library, which would otherwise hang every run.

#include <set>

#include "engine/device/gpu/gemm.h"

namespace scoria::gpu {

class LibraryMark {
 public:
  // Does nothing for a null `library`.
  LibraryMark(const GemmLibrary* library, const GpuInfo& gpu);
  ~LibraryMark();
  LibraryMark(const LibraryMark&) = delete;
  LibraryMark& operator=(const LibraryMark&) = delete;

 private:
  Path file_;
};

// Takes the barred ones out, and gives a problem for each.
std::set<std::string> drop_barred_libraries(GemmLibraries& libraries, const GpuInfo& gpu);

}  // namespace scoria::gpu
