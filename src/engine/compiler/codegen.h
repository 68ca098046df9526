#pragma once

#include "engine/compiler/grouping.h"
#include "engine/compiler/plan.h"

namespace scoria::inline compiler {

struct BufferOffset {
  int buffer;
  int64_t bytes;

  bool operator==(const BufferOffset&) const = default;
};

// Offsets and constants are arguments, so that equal work in any layer, at any setting, has equal source.
struct GeneratedKernel {
  KernelSource source;
  std::vector<BufferOffset> operands;
  std::vector<int32_t> constants;
};

GeneratedKernel generate_kernel(const Function& function, const std::vector<bool>& stored, const Storage& storage,
                                const Group& group, int lanes);

}  // namespace scoria::inline compiler
