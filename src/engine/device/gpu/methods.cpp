#include "engine/device/gpu/methods.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/library_product.h"

namespace scoria::gpu {

std::vector<Method> methods_for(const Launch& launch, const Target& target, const GemmLibraries& libraries) {
  std::vector<Method> methods;
  for (const Candidate& candidate : candidates_for(launch, *target.gpu)) {
    Method& method = methods.emplace_back(Method{.name = candidate.name, .is_worth_timing = candidate.is_worth_timing});
    for (const Stage& stage : candidate.stages) method.kernels.push_back(stage.kernel);
  }
  const auto* matmul = std::get_if<MatmulOp>(&launch.op);
  if (matmul == nullptr || !suits_gemm(library_product(launch).op)) return methods;
  const std::vector<KernelSource> kernels = kernels_round_library(launch);
  for (const auto& library : libraries) {
    if (is_float8(matmul->operands) && !library->takes_float8()) continue;
    for (int algorithm = 0; algorithm < library->algorithms(); ++algorithm)
      methods.insert(methods.end() - 1,
                     {fmt::format("{} {}", library->name(), algorithm + 1), kernels, library.get(), algorithm});
  }
  return methods;
}

std::vector<KernelSource> kernels_round_library(const Launch& launch) {
  LibraryProduct product = library_product(launch);
  std::ranges::move(product.after, std::back_inserter(product.before));
  return product.before;
}

std::vector<int64_t> table_of(const Launch& launch) {
  const auto operands = std::ssize(launch.operands) / launch.instances,
             constants = std::ssize(launch.constants) / launch.instances;
  std::vector<int64_t> table;
  for (int i = 0; i < launch.instances; ++i) {
    table.insert(table.end(), launch.operands.begin() + i * operands, launch.operands.begin() + (i + 1) * operands);
    table.insert(table.end(), launch.constants.begin() + i * constants, launch.constants.begin() + (i + 1) * constants);
  }
  return table;
}

std::function<void()> bind_method(Stream& stream, const Launch& launch, const Method& method, void* arena,
                                  const void* table, int64_t sampling) {
  Gemm gemm;
  LibraryProduct product;
  if (method.library != nullptr) {
    product = library_product(launch);
    gemm = method.library->prepare(product.op, method.algorithm);
    if (!gemm) return {};
  }
  std::vector<LoadedKernel> kernels = stream.load(method.kernels);
  for (size_t i = 0; i < kernels.size(); ++i) {
    for (const TensorMap& map : method.kernels[i].tensor_maps)
      kernels[i].tensor_maps.push_back(stream.encode(map, static_cast<char*>(arena) + launch.operands[map.operand]));
  }
  return [&stream, gemm, arena, table, sampling, kernels = std::move(kernels), before = product.before.size(),
          copies = product.copies, operands = launch.operands, instances = launch.instances] {
    const auto run = [&](const LoadedKernel& kernel) {
      // A sample ends on the last workgroup, which has the ragged edges and the largest offsets.
      const int64_t all = kernel.groups * instances;
      stream.launch(kernel, arena, table, {ceil_div(all, sampling), (all - 1) % sampling, sampling});
    };
    std::ranges::for_each(std::span(kernels).first(before), run);
    char* base = static_cast<char*>(arena);
    for (size_t i = 0; gemm && i < operands.size(); i += operands.size() / instances) {
      const auto source = [&](size_t which) {
        return base + (copies.at(which) ? operands[i + 3] + *copies.at(which) : operands[i + which]);
      };
      gemm(source(0), source(1), base + operands[i + 2]);
    }
    std::ranges::for_each(std::span(kernels).subspan(before), run);
  };
}

}  // namespace scoria::gpu
