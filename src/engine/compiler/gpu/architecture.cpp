#include "engine/compiler/gpu/architecture.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "engine/compiler/gpu/instruction_sets.h"
#include "engine/compiler/plan.h"

namespace scoria::gpu {
namespace {

// Below this, the logits are not worth cutting into blocks.
constexpr int64_t kSmallestBlock = 128 << 20;

Architecture amd_architecture(const std::string& name) {
  const auto with_unit = [](std::string_view header, bool has_float8) {
    return Family{.name = header, .has_matrix_unit = true, .has_float8_matrix_unit = has_float8};
  };
  if (name.size() == 6 && name[3] < '9') refuse("{}: AMD GPUs before gfx900 are not supported", name);
  if (name == "gfx90a" || name == "gfx942" || name == "gfx950") {
    Family cdna = with_unit("cdna", name != "gfx90a");
    cdna.has_f32_matrix_unit = true;
    cdna.has_tf32_matrix_unit = name == "gfx942";
    if (name == "gfx950")
      return {.name = name, .family = cdna, .wave = 64, .shared_bytes = 160 << 10, .has_async_copy = true};
    return {name, cdna, 64};
  }
  if (name.starts_with("gfx110") || name.starts_with("gfx115")) return {name, with_unit("rdna3", false), 32, 48};
  if (name.starts_with("gfx120")) return {name, with_unit("rdna4", true), 32, 32};
  if (name.starts_with("gfx125")) return {name, with_unit("gfx125", true), 32, 256};
  return {name, {"amd_fma"}, name.starts_with("gfx9") ? 64 : 32, 60};
}

// From the CUDA programming guide's table of compute capabilities.
int64_t nvidia_shared_kilobytes(int version) {
  if (version < 80) return 64;
  if (version == 80 || version == 87) return 163;
  return version == 90 || version == 100 || version == 103 ? 227 : 99;
}

bool is_made_of(std::string_view text, std::string_view characters, size_t shortest, size_t longest) {
  return text.size() >= shortest && text.size() <= longest &&
         text.find_first_not_of(characters) == std::string_view::npos;
}

}  // namespace

Target target_named(const std::string& name) {
  // Even without a matrix unit, bf16 halves the memory and its traffic.
  Target target{.name = name, .fastest_precision = DType::bf16, .transient_bytes = kSmallestBlock};
  if (name.starts_with("gfx") && is_made_of(name.substr(3), "0123456789abcdef", 3, 4)) {
    target.gpu = amd_architecture(name);
    target.compiler_flags = {"-x",
                             "hip",
                             "-O3",
                             "--offload-arch=" + name,
                             "--offload-device-only",
                             "--no-gpu-bundle-output",
                             "-nogpulib",
                             "-nogpuinc",
                             "-mcode-object-version=5"};
  } else if (name.starts_with("sm_") && is_made_of(name.substr(3), "0123456789", 2, 3)) {
    const int version = std::stoi(name.substr(3));
    if (version < 70) refuse("{}: NVIDIA GPUs before sm_70 are not supported", name);
    const Family ampere{.name = "ampere",
                        .has_matrix_unit = true,
                        .has_float8_matrix_unit = version >= 89,
                        .has_tf32_matrix_unit = true};
    target.gpu = {name, version >= 80 ? ampere : Family{"ptx_fma"}, 32, 84};
    target.gpu->shared_bytes = nvidia_shared_kilobytes(version) << 10;
    target.gpu->has_async_copy = version >= 80;
    target.gpu->has_warpgroups = version == 90;
    // The driver compiles PTX for any later GPU. target_for() knows the kernels that use anything newer than sm_80.
    target.compiler_flags = {"-x",
                             "cuda",
                             "-O3",
                             "--cuda-device-only",
                             fmt::format("--cuda-gpu-arch=sm_{}", version >= 80 ? 80 : 70),
                             "-fcuda-short-ptr",
                             "-nocudainc",
                             "-nocudalib",
                             "--cuda-feature=+ptx75",
                             "--cuda-path=/nonexistent",
                             "-S"};
  } else {
    refuse("--target {}: expected cpu, an AMD target such as gfx1201, or an NVIDIA one such as sm_90", name);
  }
  target.gpu->card = flagship_of(name);
  if (target.gpu->card) target.gpu->compute_units = target.gpu->card->compute_units;
  return target;
}

Target target_for(const KernelSource& kernel, Target target) {
  if (!target.gpu || target.gpu->is_amd() || !target.gpu->family.has_float8_matrix_unit) return target;
  const bool has_float8 =
      std::ranges::any_of(std::array{"round_to_float8<", "matmul<E4m3", "matmul<E5m2"},
                          [&](const char* use) { return kernel.text.find(use) != std::string::npos; });
  if (!has_float8 && !kernel.is_persistent()) return target;
  // See kernels/nvidia/ampere.h.
  const int version = std::stoi(target.name.substr(3));
  const bool widens = version >= 90 && version < 120;
  const std::string name = kernel.is_persistent() ? "sm_90a" : widens ? "sm_90" : "sm_89";
  for (std::string& flag : target.compiler_flags) {
    if (flag.starts_with("--cuda-gpu-arch=")) flag = "--cuda-gpu-arch=" + name;
    if (flag.starts_with("--cuda-feature=")) flag = has_float8 ? "--cuda-feature=+ptx84" : "--cuda-feature=+ptx81";
  }
  return target;
}

}  // namespace scoria::gpu
