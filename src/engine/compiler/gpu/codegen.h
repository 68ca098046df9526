#pragma once

#include <bit>

#include "engine/compiler/lowering.h"

namespace scoria::gpu {

inline int64_t power_of_two_from(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

// Row scratch that cannot stay in registers becomes workspace in `storage`.
GeneratedKernel generate_kernel(const Function& function, const std::vector<bool>& stored, Storage& storage,
                                const Group& group, int wave);

struct RowCode {
  GeneratedKernel kernel;  // Its text needs kOperands and kConstants, the places of its first entries in the table.
  int team;
  int64_t early_words;  // As in kernels/common/row_epilogue.h.
};
// The body of a row epilogue that takes the buffer `result`. None if its threads would need a barrier.
std::optional<RowCode> generate_row_code(const Function& function, const std::vector<bool>& stored,
                                         const Storage& storage, const Group& group, int result, int wave);

// Gives a library operation the row epilogues that follow it. Returns those that must be launches of their own.
std::vector<const Group*> add_row_epilogues(UnplacedLaunch& launch, const Function& function,
                                            const std::vector<bool>& stored, const Storage& storage,
                                            std::span<const Group> groups, int wave);

// Gives the group's matmul the statements that follow it.
void add_epilogue(UnplacedLaunch& matmul, const Function& function, const std::vector<bool>& stored,
                  const Storage& storage, const Group& group);

// A kernel whose `body` can use `call` and what `header` defines. Its table has `entries` for each instance. `order`
// may name a function that renumbers the workgroups.
KernelSource make_kernel(std::string_view header, const std::string& body, int64_t groups, int threads, size_t entries,
                         const std::string& order = "");

}  // namespace scoria::gpu
