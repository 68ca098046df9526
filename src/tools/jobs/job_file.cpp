// Reads a jobs file.
#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "data/text_reader.h"
#include "data/toml_file.h"
#include "data/unicode.h"
#include "report/escape.h"
#include "tools/jobs/job.h"
#include "tools/jobs/matrix.h"

namespace scoria::jobs {
namespace {

constexpr double kMostJobs = 1e6;
const std::vector<std::string> kFileKeys{"job", "defaults", "time_limit"},
    kDefaultKeys{"gpus", "timeout", "retries", "serial", "unstable", "env", "directory", "skip", "only", "skip_reason"},
    kJobKeys = [] {
      std::vector<std::string> keys{"name", "command", "needs", "matrix"};
      keys.insert(keys.end(), kDefaultKeys.begin(), kDefaultKeys.end());
      return keys;
    }();

class Reader {
 public:
  explicit Reader(const Path& file) : list_{file} {}

  JobList read() {
    const toml::table root = read_toml(list_.source);
    check_keys(root, kFileKeys);
    if (const toml::node* limit = root.get("time_limit")) list_.time_limit = duration(*limit, "time_limit");
    if (const toml::node* defaults = root.get("defaults")) {
      check_keys(table(*defaults, "defaults"), kDefaultKeys);
      defaults_ = defaults->as_table();
    }
    const toml::node* entries = root.get("job");
    if (entries == nullptr) refuse("{}: there is no [[job]] in it", list_.source.string());
    if (!entries->is_array_of_tables()) reject(*entries, "each job must begin with [[job]], in double brackets");
    list_.jobs.reserve(entries->as_array()->size());
    for (const toml::node& entry : *entries->as_array()) add_jobs(*entry.as_table());
    link();
    list_.code_folders = {std::filesystem::absolute(list_.source).parent_path()};
    return std::move(list_);
  }

 private:
  template <class... Args>
  [[noreturn]] void reject(const toml::node& node, fmt::format_string<Args...> text, Args&&... args) const {
    refuse("{}:{}: {}", list_.source.string(), node.source().begin.line,
           one_line(fmt::format(text, std::forward<Args>(args)...)));
  }

  void check_keys(const toml::table& entries, const std::vector<std::string>& known) const {
    for (const auto& [key, value] : entries) {
      if (std::ranges::count(known, key.str()) > 0) continue;
      const std::string near = closest_match(key.str(), known);
      reject(value, "unknown key '{}'; {}", key.str(),
             near.empty() ? fmt::format("expected one of {}", fmt::join(known, ", ")) : "did you mean '" + near + "'?");
    }
  }

  const toml::table& table(const toml::node& node, std::string_view key) const {
    if (!node.is_table()) reject(node, "{} must be a table, as in {{ NAME = ... }}", key);
    return *node.as_table();
  }

  // A number or a boolean counts as its text.
  std::string raw_text(const toml::node& node, std::string_view key) const {
    if (node.is_integer()) return std::to_string(node.as_integer()->get());
    if (node.is_boolean()) return node.as_boolean()->get() ? "true" : "false";
    if (node.is_floating_point()) return fmt::format("{}", node.as_floating_point()->get());
    if (!node.is_string()) reject(node, "{} must be text", key);
    if (node.as_string()->get().find('\0') != std::string::npos) reject(node, "{} holds a NUL character", key);
    return node.as_string()->get();
  }
  std::string text(const toml::node& node, std::string_view key) const {
    return combination_.filled(raw_text(node, key));
  }

  std::vector<std::string> texts(const toml::node& node, std::string_view key) const {
    if (!node.is_array()) return {text(node, key)};
    std::vector<std::string> result;
    for (const toml::node& element : *node.as_array()) result.push_back(text(element, key));
    return result;
  }

  int count(const toml::node& node, std::string_view key) const {
    constexpr int kMost = 4096;
    const std::optional<int> number = node.is_value() ? whole_number<int>(text(node, key)) : std::nullopt;
    if (!number || *number < 0 || *number > kMost) reject(node, "{} must be a whole number from 0 to {}", key, kMost);
    return *number;
  }

  bool truth(const toml::node& node, std::string_view key) const {
    const std::string word = node.is_value() ? text(node, key) : "";
    if (word != "true" && word != "false") reject(node, "{} must be true or false", key);
    return word == "true";
  }

  double duration(const toml::node& node, std::string_view key) const {
    const std::optional<double> seconds = node.is_value() ? parse_duration(text(node, key)) : std::nullopt;
    if (!seconds) reject(node, R"({} must be a positive number of seconds, a time such as "30m" or "4h", or inf)", key);
    return *seconds;
  }

  std::vector<std::string> rules(const toml::node& node, std::string_view key) const {
    std::vector<std::string> words = texts(node, key);
    for (std::string& word : words) {
      word = lower_case(word);
      if (!is_skip_rule(word))
        reject(node, "{}: '{}' is not amd, nvidia, gpu, cpu, or an architecture such as gfx90a, gfx11* or sm_80", key,
               word);
    }
    return words;
  }

  void add_environment(const toml::node& node, Job& job) const {
    for (const auto& [key, value] : table(node, "env")) {
      const std::string name(key.str());
      if (name.empty() || name.find_first_of(std::string("=\0", 2)) != std::string::npos)
        reject(value, "env: '{}' cannot be a variable's name", name);
      if (name == "ROCR_VISIBLE_DEVICES" || name == "HIP_VISIBLE_DEVICES" || name == "CUDA_VISIBLE_DEVICES")
        reject(value, "env: {} is set by the job's lease; ask for GPUs with gpus = N", name);
      job.environment[name] = text(value, name);
    }
  }

  void apply(const toml::table& entries, Job& job) const {
    for (const auto& [name, value] : entries) {
      const std::string_view key = name.str();
      if (key == "gpus") job.gpus = count(value, key);
      if (key == "retries") job.retries = count(value, key);
      if (key == "timeout") job.timeout = duration(value, key);
      if (key == "serial") job.is_serial = truth(value, key);
      if (key == "unstable") job.is_unstable = truth(value, key);
      if (key == "env") add_environment(value, job);
      if (key == "directory") job.directory = std::filesystem::absolute(list_.source).parent_path() / text(value, key);
      if (key == "skip") job.skip = rules(value, key);
      if (key == "only") job.only = rules(value, key);
      if (key == "skip_reason") job.skip_reason = text(value, key);
    }
  }

  // The parser keeps only a number's value, which would turn 3.10 into 3.1, and 1.0 into 1.
  std::string as_written(const toml::node& value) {
    if (!value.is_floating_point()) return raw_text(value, "a matrix's value");
    if (lines_.empty()) {
      for (const std::string& line : split(read_text(list_.source), '\n')) lines_.push_back(code_points(line));
    }
    const toml::source_region& place = value.source();
    if (place.begin.line > lines_.size() || place.begin.column > lines_[place.begin.line - 1].size())
      reject(value, "the file cannot be read again for this number's spelling; put it in quotes");
    std::string spelling;
    for (const char32_t letter :
         lines_[place.begin.line - 1].substr(place.begin.column - 1, place.end.column - place.begin.column)) {
      if (letter != '_') append_utf8(spelling, letter);
    }
    return spelling;
  }

  Matrix matrix_of(const toml::table& entry) {
    Matrix matrix;
    if (!entry.contains("matrix")) return matrix;
    const toml::table& axes = table(*entry.get("matrix"), "matrix");
    double jobs = 1;
    for (const auto& [key, values] : axes) {
      if (!values.is_array() || values.as_array()->empty())
        reject(values, "matrix.{} must be a list of values", key.str());
      const std::string name(key.str());
      for (const auto& [other, ignored] : matrix) {
        if (matrix_variable(other) == matrix_variable(name))
          reject(values, "matrix: '{}' and '{}' are too alike", other, name);
      }
      std::vector<std::string>& axis = matrix.emplace_back(name, std::vector<std::string>()).second;
      for (const toml::node& value : *values.as_array()) axis.push_back(as_written(value));
      jobs *= static_cast<double>(axis.size());
    }
    if (jobs + static_cast<double>(list_.jobs.size()) > kMostJobs) reject(axes, "this makes more than a million jobs");
    // toml++ sorts keys by name.
    std::ranges::sort(matrix, {}, [&](const auto& axis) {
      const toml::source_position place = axes.get(axis.first)->source().begin;
      return std::pair(place.line, place.column);
    });
    return matrix;
  }

  std::vector<std::string> arguments_of(const toml::node& command) const {
    if (!command.is_string() && !command.is_array())
      reject(command, "command must be text for the shell, or a list of arguments");
    std::vector<std::string> arguments = texts(command, "command");
    if (arguments.empty() || trimmed(arguments[0]).empty()) reject(command, "command is empty");
    if (command.is_array()) return arguments;
    try {
      // With -e, a script of several lines cannot pass on its last line alone.
      return {"/bin/sh", "-ec", combination_.filled_script(command.as_string()->get())};
    } catch (const Error& error) {
      reject(command, "{}", error.what());
    }
  }

  void add_jobs(const toml::table& entry) {
    check_keys(entry, kJobKeys);
    for (const char* key : {"name", "command"}) {
      if (!entry.contains(key)) reject(entry, "this job has no {}", key);
    }
    const std::string family = raw_text(*entry.get("name"), "name");
    if (trimmed(family).empty()) reject(entry, "this job's name is empty");
    for (Combination& combination : combinations_of(matrix_of(entry))) {
      combination_ = std::move(combination);
      const int number = static_cast<int>(list_.jobs.size());
      Job& job = list_.jobs.emplace_back();
      job.name = combination_.filled_name(family);
      job.line = static_cast<int>(entry.source().begin.line);
      job.arguments = arguments_of(*entry.get("command"));
      if (defaults_ != nullptr) apply(*defaults_, job);
      apply(entry, job);
      for (const auto& [key, value] : combination_.values) job.matrix_variables[matrix_variable(key)] = value;
      if (const auto [other, is_new] = by_name_.emplace(job.name, number); !is_new)
        reject(entry, "the job on line {} is also named '{}'", list_.jobs[other->second].line, job.name);
      if (job.name != family) families_[family].push_back(number);
      if (const toml::node* needs = entry.get("needs")) needs_[number] = texts(*needs, "needs");
    }
    combination_ = {};
  }

  int needed_job(int dependant, const std::string& name) {
    if (by_name_.contains(name)) return by_name_.at(name);
    if (families_.contains(name)) {
      const std::vector<int>& all = families_.at(name);
      list_.jobs.push_back(
          {.name = name, .needs = all, .after = all, .line = list_.jobs[all[0]].line, .is_barrier = true});
      return by_name_[name] = static_cast<int>(list_.jobs.size()) - 1;
    }
    std::vector<std::string> known;
    std::ranges::transform(list_.jobs, std::back_inserter(known), &Job::name);
    const std::string near = one_line(closest_match(name, known));
    refuse("{} needs '{}', which is no job{}", list_.place_of(list_.jobs[dependant]), one_line(name),
           near.empty() ? "" : "; did you mean '" + near + "'?");
  }

  void link() {
    for (const auto& [number, names] : needs_) {
      std::vector<int> needed;
      for (const std::string& name : names) needed.push_back(needed_job(number, name));
      list_.jobs[number].after = list_.jobs[number].needs = needed;
    }
  }

  JobList list_;
  const toml::table* defaults_ = nullptr;
  std::vector<std::u32string> lines_;
  Combination combination_;
  std::unordered_map<std::string, int> by_name_;
  std::map<std::string, std::vector<int>> families_;  // The jobs of a matrix, by their name as written.
  std::map<int, std::vector<std::string>> needs_;
};

}  // namespace

JobList read_job_file(const Path& file) { return Reader(file).read(); }

}  // namespace scoria::jobs
