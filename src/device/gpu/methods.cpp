#include "device/gpu/methods.h"

#include <fmt/format.h>

#include "compiler/gpu/candidates.h"

namespace scoria::gpu {

std::vector<Method> methods_for(const Launch& launch, const Target& target, const GemmLibraries& libraries) {
  std::vector<Method> methods;
  for (const Candidate& candidate : candidates_for(launch, *target.gpu)) {
    Method& method = methods.emplace_back(Method{.name = candidate.name, .is_worth_timing = candidate.is_worth_timing});
    for (const Stage& stage : candidate.stages) method.kernels.push_back(stage.kernel);
  }
  const auto* matmul = std::get_if<MatmulOp>(&launch.op);
  if (matmul == nullptr || !suits_gemm(*matmul)) return methods;
  std::vector<KernelSource> afterwards;
  if (!matmul->epilogue.empty()) afterwards.push_back(epilogue_kernel(launch));
  for (const auto& library : libraries) {
    for (int algorithm = 0; algorithm < library->algorithms(); ++algorithm)
      methods.insert(methods.end() - 1,
                     {fmt::format("{} {}", library->name(), algorithm + 1), afterwards, library.get(), algorithm});
  }
  return methods;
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
  if (method.library != nullptr) {
    gemm = method.library->prepare(std::get<MatmulOp>(launch.op), method.algorithm);
    if (!gemm) return {};
  }
  return [=, &stream, kernels = stream.load(method.kernels), operands = launch.operands, instances = launch.instances] {
    char* base = static_cast<char*>(arena);
    for (size_t i = 0; gemm && i < operands.size(); i += operands.size() / instances)
      gemm(base + operands[i], base + operands[i + 1], base + operands[i + 2]);
    for (const LoadedKernel& kernel : kernels) {
      // A sample ends on the last workgroup, which has the ragged edges and the largest offsets.
      const int64_t all = kernel.groups * instances;
      stream.launch(kernel, arena, table, {ceil_div(all, sampling), (all - 1) % sampling, sampling});
    }
  };
}

}  // namespace scoria::gpu
