#include "engine/compiler/gpu/hopper.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/compiler/gpu/candidates.h"

namespace scoria::gpu {
namespace {

// A kernel's parameters end at 32,764 bytes, and a map takes 128.
constexpr int64_t kMostMaps = 255;

}  // namespace

bool can_map(std::span<const TensorMap> maps, const Launch& launch) {
  const auto is_valid = [](const TensorMap::Axis& axis) {
    return axis.extent <= INT32_MAX && (axis.extent == 1 || (axis.stride > 0 && axis.stride % 8 == 0));
  };
  return std::ssize(maps) * launch.instances <= kMostMaps && std::ranges::all_of(maps, [&](const TensorMap& map) {
           return map.axes[0].extent <= INT32_MAX && std::ranges::all_of(std::span(map.axes).subspan(1), is_valid);
         });
}

KernelSource persistent_kernel(std::string_view header, const std::string& body, int64_t pieces, int warpgroups,
                               int64_t shared_bytes, std::span<const TensorMap> maps, const Launch& launch) {
  KernelSource kernel{.text = fmt::format("  PersistentCall<{}, {}, {}, {}> call(arena, table, maps);\n{}", pieces,
                                          entries_of(launch), launch.instances, maps.size(), body),
                      .rows = pieces,
                      .threads = warpgroups * kWarpgroup,
                      .header = header,
                      .shared_bytes = shared_bytes};
  for (int instance = 0; instance < launch.instances; ++instance) {
    for (TensorMap map : maps) {
      map.operand += instance * static_cast<int>(launch.extents.size());
      kernel.tensor_maps.push_back(map);
    }
  }
  return kernel;
}

}  // namespace scoria::gpu
