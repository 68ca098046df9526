#include "train/registry.h"

#include <fmt/ranges.h>
#include <algorithm>

#include "base/environment.h"
#include "base/text.h"
#include "data/row_text.h"

namespace scoria::inline train {

std::vector<std::string> stock_models(const ModelKind& kind) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(share_directory() / "recipes" / kind.folder)) {
    if (entry.path().extension() == ".cpp") names.push_back(entry.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

Path stock_source(const ModelKind& kind, const std::string& name) {
  return share_directory() / "recipes" / kind.folder / (name + ".cpp");
}

Path stock_module(const ModelKind& kind, const std::string& name) {
  return module_directory() / kind.folder / (name + ".so");
}

std::string fault_of_model_name(const ModelKind& kind, const std::string& name) {
  const std::vector<std::string> stock = stock_models(kind);
  if (name.ends_with(".cpp") || std::ranges::count(stock, name) > 0) return "";
  const std::string near = closest_match(name, stock);
  return fmt::format("there is no {} {}{}\nGive a .cpp file, or one of: {}", kind.noun, quoted_excerpt(name),
                     near.empty() ? "" : "; did you mean '" + near + "'?", fmt::join(stock, ", "));
}

}  // namespace scoria::inline train
