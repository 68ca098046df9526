#pragma once

#include "base/text.h"
#include "engine/compiler/toolchain.h"
#include "support/support.h"

namespace scoria {

// Copies the kernels' headers into `folder`, with `from` replaced in one. Gives the value for EMULATED_GPU_HEADERS.
inline Path headers_with_fault(const Path& folder, const std::string& header, const std::string& from,
                               const std::string& to) {
  Path copy = folder / "kernels";
  std::filesystem::copy(kernel_headers(), copy, std::filesystem::copy_options::recursive);
  const std::string text = read_file(copy / header);
  EXPECT_THAT(text, testing::HasSubstr(from));
  write_file(copy / header, replace_all(text, from, to), false);
  return copy;
}

}  // namespace scoria
