#include <map>
#include <regex>

#include "support/support.h"

namespace scoria {
namespace {

// A folder may include only itself and folders of a lower rank.
const std::map<std::string, int> kRanks{{"base", 0},
                                        {"fleet", 1},
                                        {"jinja", 1},
                                        {"engine/graph", 2},
                                        {"engine/nn", 3},
                                        {"engine/compiler", 4},
                                        {"engine/device", 5},
                                        {"engine/runtime", 6},
                                        {"data", 7},
                                        {"report", 8},
                                        {"train", 9},
                                        {"tasks/text", 10},
                                        {"tasks/rows", 10},
                                        {"tasks/synthetic", 10},
                                        {"interop/huggingface", 11},
                                        {"interop/onnx", 11},
                                        {"interop/torchtitan", 12},
                                        {"interop/paddlerec", 12},
                                        {"interop/milabench", 12},
                                        {"tools/doctor", 13},
                                        {"tools/jobs", 13},
                                        {"tools/research", 13},
                                        {"tools/validate", 13},
                                        {"tools/bench", 13},
                                        {"tools/kit", 14},
                                        {"cli", 15}};

// The ranked folder that a path under src lies in, or empty.
std::string folder_of(const std::string& path) {
  const auto found =
      std::ranges::find_if(kRanks, [&](const auto& entry) { return path.starts_with(entry.first + "/"); });
  return found == kRanks.end() ? "" : found->first;
}

TEST(Layering, DependenciesPointDown) {
  const std::regex include(R"(#include "([\w/]+))");
  const Path src = source_directory() / "src";
  int includes = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(src)) {
    if (!entry.is_regular_file()) continue;
    const std::string own = folder_of(entry.path().lexically_relative(src)), text = read_file(entry.path());
    ASSERT_FALSE(own.empty()) << entry.path() << " lies in a folder with no rank";
    for (std::sregex_iterator match(text.begin(), text.end(), include), end; match != end; ++match, ++includes) {
      const std::string folder = folder_of((*match)[1]);
      EXPECT_TRUE(folder == own || kRanks.at(folder) < kRanks.at(own)) << entry.path() << " includes " << folder;
    }
  }
  EXPECT_GT(includes, 0);
}

}  // namespace
}  // namespace scoria
