#include "interop/torchtitan/named_jobs.h"

#include <fmt/ranges.h>

#include "base/environment.h"
#include "base/text.h"
#include "data/toml_file.h"
#include "report/escape.h"

namespace scoria::torchtitan {
namespace {

constexpr std::string_view kCommon = "common";

std::string names_in(const toml::table& table) {
  std::vector<std::string_view> names;
  for (const auto& [name, job] : table) names.push_back(name.str());
  std::erase(names, kCommon);
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

std::vector<Override> named_job(const std::string& module, const std::string& config) {
  const toml::table all = read_toml(share_directory() / "suites/named.jobs.toml");
  const toml::table* jobs = module == kCommon ? nullptr : all[module].as_table();
  if (jobs == nullptr) refuse("--module {}: it must be one of {}", one_line(module), names_in(all));
  const toml::table* job = (*jobs)[config].as_table();
  if (job == nullptr) refuse("--config {}: {} has {}", one_line(config), module, names_in(*jobs));
  std::vector<std::string> words{"--model.name", module};
  for (; job != nullptr; job = all.at_path((*job)["like"].value_or("")).as_table()) {
    for (const std::string& word : quoted_words((*job)["keys"].value_or(""))) words.push_back(word);
  }
  return take_overrides(words);
}

}  // namespace scoria::torchtitan
