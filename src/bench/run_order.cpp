#include "bench/run_order.h"

#include "base/error.h"
#include "base/json.h"

namespace scoria::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Bench, name, group, tags, weight, jobs, machines, observations, warmup, most_seconds,
                                   workload, command, folder, pattern, arguments, environment)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunOrder, benches, lacks_weighted, size, device, gpus, repeats)

namespace {

constexpr int kFormat = 1;
constexpr const char* kFile = "run.json";

}  // namespace

void save_order(const RunOrder& order, const Path& folder) {
  Json stored{{"format", kFormat}};
  stored.update(order);
  write_file(folder / kFile, to_text(stored) + "\n");
}

RunOrder load_order(const Path& folder) {
  const Path file = folder / kFile;
  if (std::error_code error; !std::filesystem::exists(file, error))
    refuse("--resume {}: it has no {}, so scoria bench run did not make it", folder.string(), kFile);
  try {
    const Json stored = Json::parse(read_file(file));
    if (const int format = stored.at("format"); format > kFormat)
      refuse("{}: its format is {}, from a newer Scoria; this one reads {}", file.string(), format, kFormat);
    return stored;
  } catch (const Json::exception&) {
    refuse("{}: it is damaged; start a new run", file.string());
  }
}

}  // namespace scoria::bench
