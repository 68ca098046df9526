#include "data/dataset_files.h"

#include <fmt/ranges.h>
#include <fnmatch.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "base/text.h"
#include "data/pattern.h"
#include "data/text_reader.h"
#include "data/unicode.h"

namespace scoria::inline data {
namespace {

using SplitFiles = std::vector<Path> DatasetFiles::*;

constexpr const char* kDatasetCard = "README.md";

// By the words that Hugging Face's datasets looks for. Null if it has none.
SplitFiles split_named_in(const std::string& name) {
  const auto word = [](const char* choices) { return Pattern(fmt::format("(^|[-._ 0-9])({})($|[-._ 0-9])", choices)); };
  static const std::array<std::pair<Pattern, SplitFiles>, 3> kWords{
      {{word("train|training"), &DatasetFiles::training},
       {word("validation|valid|dev|val"), &DatasetFiles::validation},
       {word("test|testing|eval|evaluation"), &DatasetFiles::test}}};
  // The last decides, as in "training-data-test.jsonl".
  const std::string text = repair_utf8(name);
  SplitFiles last = nullptr;
  size_t last_end = 0;
  for (const auto& [pattern, files] : kWords) {
    const std::optional<Pattern::Match> match = pattern.find(text, 0);
    if (!match || match->end < last_end) continue;
    last = files;
    last_end = match->end;
  }
  return last;
}

SplitFiles split_of_path(const Path& relative) {
  for (const Path& part : relative) {
    if (const SplitFiles files = split_named_in(part)) return files;
  }
  return nullptr;
}

DatasetFiles split_by_names(const Path& folder, std::vector<Path> files) {
  const auto split_of = [&](const Path& file) { return split_of_path(file.lexically_relative(folder)); };
  int64_t texts = 0, named_texts = 0;
  for (const Path& file : files) {
    if (!is_plain_text(file) || file == folder / kDatasetCard) continue;
    ++texts;
    named_texts += split_of(file) != nullptr ? 1 : 0;
  }
  // Among many notes, one called "test plan.md" is no split.
  const bool texts_have_splits = 2 * named_texts > texts;
  if (files.size() > 1 && (texts == 0 || texts_have_splits)) std::erase(files, folder / kDatasetCard);
  DatasetFiles sorted;
  for (const Path& file : files) {
    const SplitFiles named = texts_have_splits || !is_plain_text(file) ? split_of(file) : nullptr;
    (sorted.*(named != nullptr ? named : &DatasetFiles::training)).push_back(file);
  }
  return sorted;
}

// The list under `configs` in the YAML that heads the card. Empty if there is none.
YAML::Node configurations_in(const Path& card) {
  if (std::error_code error; !std::filesystem::is_regular_file(card, error)) return {};
  const std::string text = replace_all(read_file(card), "\r\n", "\n");
  const size_t end = text.find("\n---");
  if (!text.starts_with("---\n") || end == std::string::npos || text.find("\nconfigs:") > end) return {};
  if (end > kMostYamlBytes) refuse("{}: its YAML is too long; name one configuration's folder", card.string());
  const YAML::Node head = YAML::Load(text.substr(0, end));
  const YAML::Node all = head["configs"];
  // Older cards list only names.
  return all.IsSequence() && all.size() > 0 && all[0].IsMap() ? all : YAML::Node();
}

YAML::Node chosen_configuration(const Path& folder, const YAML::Node& all, const std::string& wanted) {
  std::vector<std::string> names;
  for (const YAML::Node& one : all) {
    if (names.emplace_back(one["config_name"].as<std::string>("default")) == wanted) return one;
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (all[i]["default"].as<bool>(false)) return all[i];
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (names.size() == 1 || names[i] == "default") return all[i];
  }
  names.resize(std::min<size_t>(names.size(), 5));
  refuse("{}: it holds {} configurations, such as {}; name the folder of one", folder.string(), all.size(),
         fmt::join(names, ", "));
}

// `globs` is one pattern or a list of them.
std::vector<Path> files_matching(const Path& folder, std::vector<Path> files, const YAML::Node& globs) {
  const auto patterns =
      globs.IsSequence() ? globs.as<std::vector<std::string>>() : std::vector{globs.as<std::string>()};
  std::erase_if(files, [&](const Path& file) {
    return std::ranges::none_of(patterns, [&](const std::string& pattern) {
      const std::string plain = replace_all(Path(pattern).lexically_normal(), "**/", "*");
      return ::fnmatch(plain.c_str(), file.lexically_relative(folder).c_str(),
                       pattern.find("**") == std::string::npos ? FNM_PATHNAME : 0) == 0;
    });
  });
  return files;
}

DatasetFiles split_by_card(const Path& root, const YAML::Node& configuration, const ReadOptions& options) {
  const Path folder = root / configuration["data_dir"].as<std::string>("");
  const std::vector<Path> files = list_input_files(folder, options);
  const YAML::Node entries = configuration["data_files"];
  if (!entries) return split_by_names(folder, files);
  DatasetFiles sorted;
  if (!entries.IsSequence() || entries.size() == 0 || !entries[0].IsMap()) {
    sorted.training = files_matching(folder, files, entries);
    return sorted;
  }
  for (const YAML::Node& entry : entries) {
    const SplitFiles named = split_named_in(entry["split"].as<std::string>());
    for (const Path& file : files_matching(folder, files, entry["path"]))
      (sorted.*(named != nullptr ? named : &DatasetFiles::training)).push_back(file);
  }
  return sorted;
}

std::vector<Path> only_split(const Path& path, const DatasetFiles& files, const char* missing) {
  const std::array splits{&files.training, &files.validation, &files.test};
  const auto has_files = [](const std::vector<Path>* one) { return !one->empty(); };
  if (std::ranges::count_if(splits, has_files) != 1)
    refuse("{}: there is no file of a {} split here; name the file or folder to use", path.string(), missing);
  return **std::ranges::find_if(splits, has_files);
}

}  // namespace

DatasetFiles dataset_files(const Path& path, const ReadOptions& options, const std::string& configuration) try {
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) return {list_input_files(path, options)};
  if (const YAML::Node all = configurations_in(path / kDatasetCard); all.size() > 0)
    return split_by_card(path, chosen_configuration(path, all, configuration), options);
  const bool has_own_folder = !configuration.empty() && std::filesystem::is_directory(path / configuration, error);
  const Path folder = has_own_folder ? path / configuration : path;
  return split_by_names(folder, list_input_files(folder, options));
} catch (const YAML::Exception& error) {
  refuse("{}: its configs cannot be read: {}; name one configuration's folder", (path / kDatasetCard).string(),
         error.msg);
}

std::vector<Path> training_files(const Path& path, const DatasetFiles& files) {
  if (files.training.empty()) return only_split(path, files, "train");
  if (const size_t others = files.validation.size() + files.test.size(); others > 0) {
    note("{}: its validation and test splits are not trained on: {}, such as {}", path.string(),
         count_of(others, "file"), (files.validation.empty() ? files.test : files.validation)[0].filename().string());
  }
  return files.training;
}

std::vector<Path> validation_files(const Path& path, const DatasetFiles& files) {
  return files.validation.empty() ? only_split(path, files, "validation") : files.validation;
}

std::vector<Path> without_files(std::vector<Path> files, const std::vector<Path>& unwanted) {
  std::set<Path> places;
  for (const Path& file : unwanted) places.insert(std::filesystem::canonical(file));
  std::erase_if(files, [&](const Path& file) { return places.contains(std::filesystem::canonical(file)); });
  return files;
}

}  // namespace scoria::inline data
