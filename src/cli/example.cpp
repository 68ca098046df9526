#include <fmt/ranges.h>

#include <algorithm>

#include "base/environment.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/common.h"

namespace scoria::cli {
namespace {

// Under share_directory(), in order.
std::vector<std::string> stock_files() {
  std::vector<std::string> names;
  for (const char* folder : {"recipes", "suites", "examples", "include"}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(share_directory() / folder)) {
      if (entry.is_regular_file()) names.push_back(entry.path().lexically_relative(share_directory()));
    }
  }
  std::ranges::sort(names);
  return names;
}

class Example final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.option("name", name_, "A stock file, or the end of its path (default: list them)");
    flags.example("example gpt.cpp > my.cpp");
  }

  Outcome produce() override {
    std::vector<std::string> names = stock_files(), short_names;
    if (name_.empty()) return {fmt::format("{}\n", fmt::join(names, "\n")), to_text({{"files", names}})};
    for (const Path name : names) short_names.push_back(name.filename());
    std::erase_if(names, [&](const std::string& name) { return !("/" + name).ends_with("/" + name_); });
    if (names.empty()) {
      const std::string near = closest_match(name_, short_names);
      refuse("there is no stock file '{}'; {}", name_,
             near.empty() ? "scoria example lists them" : "did you mean " + near + "?");
    }
    // recipes/gpt.cpp, and not the benchmark's.
    const std::string name = std::ranges::min(names, {}, &std::string::size),
                      text = read_file(share_directory() / name);
    return {text, to_text({{"file", name}, {"text", text}})};
  }

  std::string name_;
};

}  // namespace

std::unique_ptr<CliCommand> example_command() { return std::make_unique<Example>(); }

}  // namespace scoria::cli
