#include "interop/milabench/suite.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <regex>
#include <set>

#include "base/environment.h"
#include "base/error.h"
#include "base/text.h"
#include "data/row_text.h"
#include "data/written_number.h"
#include "interop/milabench/suite_entries.h"
#include "train/registry.h"

namespace scoria::milabench {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kArgv = "argv.", kEnv = "env.";
constexpr int64_t kMostJobs = 1024, kMostObservations = 1 << 30;

std::string text_of(const Entry& entry, const char* key) { return entry.contains(key) ? entry.at(key).text : ""; }

std::vector<std::string> list_of(const Entry& entry, const char* key) {
  return entry.contains(key) ? entry.at(key).entries : std::vector<std::string>();
}

bool is_enabled(const Entry& entry) {
  if (!entry.contains("enabled")) return true;
  const Setting& given = entry.at("enabled");
  const std::optional<bool> truth = yaml_truth(given.text);
  if (!truth) refuse("{}: enabled must be true or false, not {}", given.place(), quoted_excerpt(given.text));
  return *truth;
}

bool spans_machines(const Entry& entry) { return whole_number<int>(text_of(entry, "num_machines")).value_or(1) > 1; }

double weight_of(const Entry& entry) {
  if (!entry.contains("weight")) return 0;
  const Setting& given = entry.at("weight");
  const double weight = written_number(given.text, '.').value_or(NAN);
  if (!std::isfinite(weight) || weight < 0)
    refuse("{}: a weight must be a number from 0, not {}", given.place(), quoted_excerpt(given.text));
  return weight;
}

void read_count(const Entry& entry, const char* key, int64_t least, int64_t most, int64_t& count) {
  if (!entry.contains(key)) return;
  const Setting& given = entry.at(key);
  count = whole_number<int64_t>(given.text).value_or(least - 1);
  if (count < least || count > most)
    refuse("{}: {} must be a whole number from {} to {}, not {}", given.place(), key, least, with_commas(most),
           quoted_excerpt(given.text));
}

// milabench's other keys mean nothing here and are passed over, so only what looks misspelt is refused.
void check_spelling(const Entry& entry) {
  const std::vector<std::string> known{
      "inherits", "enabled",     "group",        "install_group",     "tags",
      "weight",   "definition",  "command",      "rate_pattern",      "reason",
      "plan.n",   "plan.method", "max_duration", "voir.options.stop", "voir.options.skip",
      "argv",     "env",         "num_machines", "other_work"};
  for (const auto& [key, setting] : entry) {
    if (key.starts_with(kArgv) || key.starts_with(kEnv)) continue;
    if ((key == "argv" || key == "env") && !setting.text.empty())
      refuse("{}: {} must have names and their values, as in {{name: value}}", setting.place(), key);
    if (std::ranges::count(known, key) > 0) continue;
    for (const std::string& word : {key, key.substr(0, key.find('.'))}) {
      if (const std::string near = closest_match(word, known); !near.empty())
        refuse("{}: there is no key {}; did you mean '{}'?", setting.place(), quoted_excerpt(key), near);
    }
  }
}

void read_plan(const Entry& entry, Bench& bench) {
  if (!entry.contains("plan.method") || entry.at("plan.method").text == "per_gpu") return;
  if (const Setting& method = entry.at("plan.method"); method.text != "njobs")
    refuse("{}: plan.method must be per_gpu or njobs, not {}", method.place(), quoted_excerpt(method.text));
  bench.jobs = 1;
  read_count(entry, "plan.n", 1, kMostJobs, bench.jobs);
}

void read_limits(const Entry& entry, Bench& bench) {
  read_count(entry, "num_machines", 1, kMostJobs, bench.machines);
  read_count(entry, "voir.options.stop", 1, kMostObservations, bench.observations);
  read_count(entry, "voir.options.skip", 0, kMostObservations, bench.warmup);
  if (!entry.contains("max_duration")) return;
  const Setting& given = entry.at("max_duration");
  bench.most_seconds = parse_duration(given.text).value_or(INFINITY);
  if (!std::isfinite(bench.most_seconds))
    refuse("{}: max_duration must be a time, such as 600 or 10m, not {}", given.place(), quoted_excerpt(given.text));
}

// `true` is a bare flag, and `false` none.
void read_arguments(const Entry& entry, Bench& bench) {
  std::vector<std::pair<std::string, Setting>> ordered(entry.begin(), entry.end());
  std::ranges::stable_sort(ordered, {}, [](const auto& one) { return one.second.order; });
  for (const auto& [key, setting] : ordered) {
    if (key.starts_with(kEnv)) bench.environment[key.substr(kEnv.size())] = setting.text;
    if (!key.starts_with(kArgv)) continue;
    const std::string word = lower_case(setting.text);
    if (word != "false") bench.arguments.push_back(key.substr(kArgv.size()));
    if (word != "false" && word != "true") std::ranges::copy(setting.entries, std::back_inserter(bench.arguments));
  }
}

void read_workload(const Setting& given, Bench& bench) {
  bench.workload = given.text;
  const std::string fault = given.text == "collectives" ? "" : fault_of_model_name(kSyntheticModel, given.text);
  if (!fault.empty()) refuse("{}: {}", given.place(), fault);
  if (!given.text.ends_with(".cpp")) return;
  bench.workload = fs::absolute(given.file.parent_path() / given.text);
  if (std::error_code error; !fs::is_regular_file(bench.workload, error))
    refuse("{}: there is no file {}", given.place(), bench.workload);
}

void read_command(const Setting& given, Bench& bench) {
  bench.command = given.entries;
  bench.folder = fs::absolute(given.file).parent_path();
  std::string& program = bench.command.at(0);
  const bool is_path = program.find('/') != std::string::npos;
  if (is_path ? ::access((Path(bench.folder) / program).c_str(), X_OK) != 0 : !find_program(program))
    refuse(
        "{}: there is no program {}{}", given.place(), quoted_excerpt(program),
        program.find(' ') == std::string::npos ? "" : "; no shell reads it, so list the words, as in [python, a.py]");
  if (is_path) program = Path(bench.folder) / program;
}

void read_pattern(const Setting& given, Bench& bench) {
  bench.pattern = given.text;
  try {
    if (std::regex(given.text).mark_count() == 0)
      refuse("{}: rate_pattern needs a group around the rate, as in '([0-9.]+) it/s'", given.place());
  } catch (const std::regex_error& error) {
    refuse("{}: rate_pattern is no regular expression: {}", given.place(), error.what());
  }
}

Bench bench_of(const std::string& name, const Entry& entry) {
  const std::string place =
      std::ranges::max_element(entry, {}, [&](const auto& one) { return one.second.section == name; })->second.place();
  // It names files, and is a word of --select.
  if (name.size() > 100 || !std::regex_match(name, std::regex("[A-Za-z0-9][A-Za-z0-9_.+-]*")))
    refuse("{}: {} cannot name a bench; use at most 100 letters, digits and _.+-", place, quoted_excerpt(name));
  check_spelling(entry);
  Bench bench{name, text_of(entry, "group"), list_of(entry, "tags"), weight_of(entry)};
  bench.other_work = text_of(entry, "other_work");
  read_plan(entry, bench);
  read_limits(entry, bench);
  read_arguments(entry, bench);
  if (!list_of(entry, "command").empty()) {
    read_command(entry.at("command"), bench);
  } else if (entry.contains("definition")) {
    read_workload(entry.at("definition"), bench);
  } else {
    refuse("{}: {} needs a definition or a command", place, name);
  }
  if (entry.contains("rate_pattern")) read_pattern(entry.at("rate_pattern"), bench);
  return bench;
}

std::vector<std::string> words_for(const std::string& name, const Entry& entry) {
  std::vector<std::string> words = list_of(entry, "tags");
  words.insert(words.end(), {name, "*", text_of(entry, "group"), text_of(entry, "install_group")});
  return words;
}

void check_selection(const Path& file, const std::map<std::string, Entry>& entries, const Selection& selection) {
  std::set<std::string> known;
  for (const auto& [name, entry] : entries)
    std::ranges::copy(words_for(name, entry), std::inserter(known, known.end()));
  for (const auto& [flag, words] : {std::pair{"--select", &selection.selected}, {"--exclude", &selection.excluded}}) {
    for (const std::string& word : *words) {
      if (known.contains(word)) continue;
      const std::string near = closest_match(word, {known.begin(), known.end()});
      refuse("{}: {} has no bench, group or tag {}; {}", flag, file.filename().string(), quoted_excerpt(word),
             near.empty() ? "--list shows them" : "did you mean '" + near + "'?");
    }
  }
  for (const std::string& word : selection.selected) {
    if (!entries.contains(word) || is_enabled(entries.at(word))) continue;
    const std::string reason = text_of(entries.at(word), "reason");
    refuse("--select: {} is not enabled{}", word, reason.empty() ? "" : ": " + reason);
  }
}

}  // namespace

ChosenBenches choose_benches(const Path& file, const Selection& selection, bool is_tiny) {
  const std::map<std::string, Entry> entries = read_entries(file, is_tiny);
  check_selection(file, entries, selection);
  ChosenBenches chosen;
  for (const auto& [name, entry] : entries) {
    if (!is_enabled(entry)) continue;
    const std::vector<std::string> words = words_for(name, entry);
    const auto is_among = [&](const auto& given) { return std::ranges::find_first_of(words, given) != words.end(); };
    if ((selection.selected.empty() || is_among(selection.selected)) && !is_among(selection.excluded)) {
      chosen.benches.push_back(bench_of(name, entry));
    } else {
      chosen.lacks_weighted |= weight_of(entry) > 0 && !spans_machines(entry);
    }
  }
  if (chosen.benches.empty()) refuse("{}: no enabled bench is chosen", file.string());
  std::ranges::stable_sort(chosen.benches, {}, &Bench::group);
  return chosen;
}

std::map<std::string, double> enabled_weights(const Path& file, const std::set<std::string>& started) {
  std::map<std::string, double> weights;
  for (const auto& [name, entry] : read_entries(file, /*is_tiny=*/false)) {
    if (is_enabled(entry) && (!spans_machines(entry) || started.contains(name))) weights[name] = weight_of(entry);
  }
  return weights;
}

std::map<std::string, Bench> invocations_in(const Path& file, bool is_tiny) {
  std::map<std::string, Bench> benches;
  for (const auto& [name, entry] : read_entries(file, is_tiny)) {
    read_arguments(entry, benches[name]);
    if (entry.contains("command")) benches[name].command = entry.at("command").entries;
  }
  return benches;
}

}  // namespace scoria::milabench
