#include "engine/compiler/gpu/candidates.h"

#include <algorithm>

#include "engine/compiler/gpu/codegen.h"
#include "engine/compiler/gpu/library_product.h"
#include "engine/compiler/gpu/product_tiles.h"
#include "engine/compiler/gpu/writer.h"

namespace scoria::gpu {

std::vector<Candidate> candidates_for(const Launch& launch, const Architecture& gpu) {
  return std::visit(
      [&]<class Kind>(const Kind& op) -> std::vector<Candidate> {
        if constexpr (kHasOwnKernels<Kind>) return candidates_of_op(op, launch, gpu);
        return {};
      },
      launch.op);
}

int64_t added_bytes(const RowEpilogue& epilogue, const Launch& launch) {
  return epilogue.bytes_moved - (epilogue.keeps_result ? 0 : launch.extents[epilogue.result].bytes);
}

std::vector<Stage> row_epilogue_stages(const Launch& launch) {
  std::vector<Stage> stages;
  for (const RowEpilogue& epilogue : row_epilogues_of(launch.op)) {
    const Extent& result = launch.extents[epilogue.result];
    const std::string body = fmt::format("  apply_row_epilogue<{}, {}, {}>(call, {}, {});\n", stored_type(result.dtype),
                                         epilogue.rows, kFlatThreads, epilogue.result, epilogue.text);
    stages.push_back({"rows",
                      make_kernel("row_epilogue.h", body, ceil_div(epilogue.rows * epilogue.team, kFlatThreads),
                                  kFlatThreads, entries_of(launch)),
                      0, launch.instances * (epilogue.bytes_moved + result.bytes)});
  }
  return stages;
}

std::vector<Stage> with_row_epilogues_apart(std::vector<Stage> stages, const Launch& launch) {
  for (const RowEpilogue& epilogue : row_epilogues_of(launch.op))
    stages.back().bytes -= launch.instances * added_bytes(epilogue, launch);
  std::ranges::move(row_epilogue_stages(launch), std::back_inserter(stages));
  return stages;
}

int64_t scratch_bytes(const Launch& launch, const Architecture& gpu) {
  const int64_t of_own = std::ranges::max(candidates_for(launch, gpu), {}, &Candidate::scratch_bytes).scratch_bytes;
  return std::holds_alternative<MatmulOp>(launch.op) ? std::max(of_own, library_product(launch).scratch_bytes) : of_own;
}

}  // namespace scoria::gpu
