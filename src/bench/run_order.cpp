#include "bench/run_order.h"

#include "base/error.h"
#include "base/formats.h"

namespace scoria::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Bench, name, group, tags, weight, jobs, machines, observations, warmup, most_seconds,
                                   workload, command, folder, pattern, arguments, environment)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunOrder, benches, lacks_weighted, size, device, gpus, repeats)

namespace {

constexpr const char* kFile = "run.json";

}  // namespace

void save_order(const RunOrder& order, const Path& folder) {
  write_file(folder / kFile, kBenchRunFormat.stamped(order));
}

RunOrder load_order(const Path& folder) {
  const Path file = folder / kFile;
  if (std::error_code error; !std::filesystem::exists(file, error))
    refuse("--resume {}: it has no {}, so scoria bench run did not make it", folder.string(), kFile);
  try {
    return kBenchRunFormat.read(file);
  } catch (const Json::exception&) {
    refuse("{}: it is damaged; start a new run", file.string());
  }
}

}  // namespace scoria::bench
