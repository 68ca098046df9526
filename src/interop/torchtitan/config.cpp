#include "interop/torchtitan/config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "base/text.h"
#include "data/toml_file.h"
#include "interop/torchtitan/keys.h"
#include "interop/torchtitan/named_jobs.h"
#include "report/escape.h"

namespace scoria::torchtitan {
namespace {

using Type = Key::Type;

struct UnknownKey {
  std::string name;
  std::string place;  // Empty for an override.
};

void refuse_any(const std::vector<UnknownKey>& unknown) {
  constexpr size_t kMostNamed = 200;
  if (unknown.empty()) return;
  std::vector<std::string> names, faults;
  for (const Key& key : all_keys()) names.emplace_back(key.name);
  for (const auto& [name, place] : std::span(unknown).first(std::min(unknown.size(), kMostNamed))) {
    const std::string near = closest_match(name, names);
    faults.push_back(fmt::format("{}{}unknown key '{}'{}", place, place.empty() ? "" : ": ", one_line(name),
                                 near.empty() ? "." : "; did you mean '" + near + "'?"));
  }
  refuse("{}\n--job.print_config lists the keys.", fmt::join(faults, " "));
}

std::optional<double> number_in(std::string text, bool is_whole) {
  std::erase(text, '_');
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  const bool is_number = !text.empty() && *end == '\0' && std::isfinite(number);
  return is_number && (!is_whole || number == std::floor(number)) ? std::optional(number) : std::nullopt;
}

// In the key's own letter case.
std::optional<std::string> choice_of(const Key& key, const std::string& word) {
  for (const std::string& choice : split(key.allowed, '|')) {
    if (lower_case(choice) == lower_case(word)) return choice;
  }
  return key.allowed.empty() ? std::optional(word) : std::nullopt;
}

std::optional<std::string> normal_number(const Key& key, const std::string& text) {
  if (key.fallback.empty() && (text.empty() || text == "None")) return "";
  const bool is_whole = key.type == Type::integer;
  const std::vector<std::string> bounds = split(key.allowed, '|');
  const std::optional<double> number = number_in(text, is_whole);
  const double most = bounds.size() > 1 ? std::stod(bounds[1]) : is_whole ? INT32_MAX : 1e30;
  if (!number || *number < std::stod(bounds[0]) || *number > most) return std::nullopt;
  return is_whole ? std::to_string(static_cast<int64_t>(*number)) : fmt::format("{}", *number);
}

// The one spelling of a value that fits the key.
std::optional<std::string> normal_form(const Key& key, const std::string& text) {
  if (key.type == Type::text) return choice_of(key, text);
  if (key.type == Type::flag) {
    const std::string word = lower_case(text);
    return word == "true" || word == "false" ? std::optional(word) : std::nullopt;
  }
  if (key.type != Type::list) return normal_number(key, text);
  std::vector<std::string> items;
  for (const std::string& item : split(text, ',')) {
    if (trimmed(item).empty()) continue;
    const std::optional<std::string> choice = choice_of(key, std::string(trimmed(item)));
    if (!choice) return std::nullopt;
    items.push_back(*choice);
  }
  return fmt::format("{}", fmt::join(items, ","));
}

std::string expectation_of(const Key& key) {
  const std::vector<std::string> allowed = split(key.allowed, '|');
  if (key.type == Type::flag) return "true or false";
  if (key.type == Type::text || key.type == Type::list)
    return fmt::format("{} of {}", key.type == Type::text ? "one" : "any", fmt::join(allowed, ", "));
  const std::string most = allowed.size() > 1 ? allowed[1] : key.type == Type::integer ? std::to_string(INT32_MAX) : "";
  return fmt::format("a {}number from {}{}", key.type == Type::integer ? "whole " : "", allowed[0],
                     most.empty() ? "" : " to " + most);
}

std::string text_of(const toml::node& node) {
  if (const toml::array* items = node.as_array()) {
    std::string text;
    for (const toml::node& item : *items) text += (text.empty() ? "" : ",") + text_of(item);
    return text;
  }
  if (node.is_boolean()) return node.value_or(false) ? "true" : "false";
  if (node.is_integer()) return std::to_string(node.value_or(int64_t{0}));
  return node.is_floating_point() ? fmt::format("{}", node.value_or(0.0)) : node.value_or(std::string("(no value)"));
}

// Calls take(dotted name, value).
template <class Take>
void for_each_value(const toml::table& table, const std::string& prefix, Take take) {
  for (const auto& [key, node] : table) {
    const std::string name = prefix + std::string(key.str());
    node.is_table() && key_named(name) == nullptr ? for_each_value(*node.as_table(), name + ".", take)
                                                  : take(name, node);
  }
}

}  // namespace

std::vector<Override> take_overrides(std::vector<std::string>& words) {
  std::vector<Override> overrides;
  std::vector<std::string> rest;
  std::vector<UnknownKey> unknown;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const size_t equals = word.find('=');
    std::string name = word.starts_with("--") ? word.substr(0, equals).substr(2) : "";
    std::ranges::replace(name, '-', '_');
    if (constexpr std::string_view kChoice = "activation-checkpoint:"; word.starts_with(kChoice)) {
      overrides.push_back({"activation_checkpoint.mode", replace_all(word.substr(kChoice.size()), "-", "_")});
      overrides.push_back({"activation_checkpoint.selective_ac_option", "op"});
      continue;
    }
    if (name.find('.') == std::string::npos && key_named(name) == nullptr) {
      rest.push_back(word);
      continue;
    }
    const size_t last = name.rfind('.') + 1;
    const Key* negated =
        name.compare(last, 3, "no_") == 0 ? key_named(name.substr(0, last) + name.substr(last + 3)) : nullptr;
    const bool is_negated = negated != nullptr && negated->type == Type::flag && equals == std::string::npos;
    const Key* key = is_negated ? negated : key_named(name);
    if (key == nullptr) {
      unknown.push_back({name});
      continue;
    }
    const std::string next = i + 1 < words.size() ? words[i + 1] : "--";
    Override& made = overrides.emplace_back(Override{std::string(key->name)});
    if (equals != std::string::npos) {
      made.value = word.substr(equals + 1);
    } else if (key->type == Type::flag && (is_negated || !normal_form(*key, next))) {
      made.value = is_negated ? "false" : "true";
    } else if (next.starts_with("--")) {
      refuse("--{} needs a value", name);
    } else {
      made.value = words[++i];
    }
  }
  refuse_any(unknown);
  words = std::move(rest);
  return overrides;
}

JobConfig::JobConfig(const Path& file, const std::vector<Override>& overrides) {
  for (const Key& key : all_keys()) {
    set(key.name, {std::string(key.fallback), file.string(), /*is_given=*/false});
  }
  if (!file.empty()) read_file(file);
  for (const Override& given : overrides) set(given.key, {given.value});
  if (is_given("job.module") || is_given("job.config")) {
    if (!file.empty()) refuse("give {} or --module and --config, not both", file.string());
    for (const Override& given : named_job(text("job.module"), text("job.config"))) {
      if (!is_given(given.key)) set(given.key, {given.value, text("job.config")});
    }
  }
  count_rows();
}

// torchtitan now counts batches in tokens, and a pipeline's by their number.
void JobConfig::count_rows() {
  constexpr const char *kTokens = "training.num_tokens_per_microbatch_per_dp_rank",
                       *kRows = "training.local_batch_size", *kCount = "parallelism.num_pp_microbatches",
                       *kEach = "parallelism.pipeline_parallel_microbatch_size";
  const auto rows_in = [&](const char* key) {
    const int64_t length = integer("training.seq_len");
    if (integer(key) == 0 || integer(key) % length != 0)
      reject(key, "it must be a multiple of the context, which is {}", length);
    return integer(key) / length;
  };
  const auto derive = [&](const char* key, int64_t number, const char* source) {
    if (is_given(key) && value(key).place.empty() == value(source).place.empty())
      reject(source, "{} is given too; keep one", key);
    if (!is_given(key) || value(source).place.empty()) set(key, {std::to_string(number), value(source).place});
  };
  const bool has_pipeline = integer("parallelism.pipeline_parallel_degree") > 1;
  const int64_t count = has_pipeline ? optional_integer(kCount).value_or(1) : 1;
  if (optional_integer(kTokens) && (!is_given(kRows) || value(kTokens).place.empty() || !value(kRows).place.empty()))
    derive(kRows, rows_in(kTokens) * count, kTokens);
  if (has_pipeline && optional_integer(kCount)) {
    if (integer(kRows) % count != 0) reject(kCount, "it must divide the local batch of {}", integer(kRows));
    derive(kEach, integer(kRows) / count, kCount);
  }
  if (constexpr const char* kInStep = "training.num_tokens_per_train_step"; integer(kInStep) != -1)
    derive("training.global_batch_size", rows_in(kInStep), kInStep);
}

void JobConfig::read_file(const Path& file) {
  const toml::table root = read_toml(file);
  if (root.empty()) refuse("{}: the job file is empty", file.string());
  const auto place_of = [&](const toml::node& node) {
    return fmt::format("{}:{}", file.string(), node.source().begin.line);
  };
  std::vector<UnknownKey> unknown;
  for_each_value(root, "", [&](const std::string& name, const toml::node& node) {
    if (key_named(name) == nullptr) unknown.push_back({name, place_of(node)});
  });
  refuse_any(unknown);
  for_each_value(root, "", [&](const std::string& name, const toml::node& node) {
    const std::string place = place_of(node);
    const Key* key = key_named(name);
    if (node.is_table() || (node.is_array() && key->type != Type::list))
      refuse("{}: {} takes one value, not a {}", place, name, node.is_table() ? "table" : "list");
    set(key->name, {text_of(node), place});
  });
}

void JobConfig::set(std::string_view name, Value given) {
  const Key& key = *key_named(name);
  Value& stored = values_[std::string(key.name)] = std::move(given);
  const std::optional<std::string> normal = normal_form(key, stored.text);
  if (!normal) reject(key.name, "it must be {}", expectation_of(key));
  stored.text = *normal;
}

const JobConfig::Value& JobConfig::value(std::string_view key) const {
  const auto found = values_.find(key);
  if (found == values_.end()) fail("internal error: a job has no key {}", key);
  return found->second;
}

std::string JobConfig::quoted(std::string_view key) const {
  const std::string &given = text(key), &place = value(key).place;
  return place.empty() ? fmt::format("--{} {}", key, one_line(given))
                       : fmt::format("{}: {} = {}", place, key, one_line(given));
}

std::optional<int64_t> JobConfig::optional_integer(std::string_view key) const {
  return whole_number<int64_t>(text(key));
}

// std::stod throws on a denormal.
double JobConfig::real(std::string_view key) const { return std::strtod(text(key).c_str(), nullptr); }

std::vector<std::string> JobConfig::list(std::string_view key) const { return split(text(key), ','); }

std::vector<std::string> JobConfig::check_keys() const {
  std::vector<std::string> remarks;
  for (const Key& key : all_keys()) {
    if (text(key.name) == normal_form(key, std::string(key.fallback))) continue;
    if (key.use == Key::Use::refused) reject(key.name, "{}", key.reason);
    if (key.use == Key::Use::noted) remarks.push_back(fmt::format("{} has no effect: {}", key.name, key.reason));
  }
  return remarks;
}

std::string JobConfig::description() const {
  std::string lines;
  for (const Key& key : all_keys())
    lines += fmt::format("{}{} = {}", lines.empty() ? "" : "\n", key.name, one_line(text(key.name)));
  return lines;
}

std::string JobConfig::as_json() const {
  Json all;
  for (const Key& key : all_keys()) {
    const std::string& given = text(key.name);
    Json& place = all[Json::json_pointer("/" + replace_all(std::string(key.name), ".", "/"))];
    if (key.type == Type::list) {
      place = list(key.name);
    } else if (!given.empty()) {
      place = key.type == Type::text ? Json(given) : parse_json(given);
    }
  }
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace scoria::torchtitan
