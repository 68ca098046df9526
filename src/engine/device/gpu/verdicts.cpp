#include "engine/device/gpu/verdicts.h"

#include "base/environment.h"

namespace scoria::gpu {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShapeTuning, operation, instances, flops, product, gpu, verdicts, method, is_final,
                                   problems)

Path tuning_folder() {
  const std::optional<std::string> named = environment_variable("SCORIA_GPU_TUNING_FOLDER");
  return named ? std::filesystem::absolute(*named) : scoria_home() / "tuning";
}

ShapeTuning read_tuning(const Path& file) try {
  return parse_json(read_tail(file, 1 << 20));
} catch (const Json::exception&) {
  return {};
}

void write_tuning(const Path& file, const ShapeTuning& tuning) {
  make_directories(file.parent_path());
  write_file(file, to_text(tuning), false);
}

std::vector<ShapeTuning> stored_tunings(const Path& folder) {
  std::vector<ShapeTuning> tunings;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (ShapeTuning tuning = read_tuning(entry.path()); !tuning.verdicts.empty()) tunings.push_back(std::move(tuning));
  }
  return tunings;
}

std::map<std::string, std::set<std::string>> stored_problems() {
  std::map<std::string, std::set<std::string>> by_address;
  for (const ShapeTuning& tuning : stored_tunings(tuning_folder())) {
    for (const std::string& problem : tuning.problems) by_address[tuning.gpu].insert(problem);
  }
  return by_address;
}

}  // namespace scoria::gpu
