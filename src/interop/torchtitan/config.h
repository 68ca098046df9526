#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/files.h"

namespace scoria::torchtitan {

struct Override {
  std::string key, value;  // The key is in October's spelling.

  std::string word() const { return "--" + key + "=" + value; }
};

// Takes every --section.key, with its value, out of a command line. Refuses those that name no key.
std::vector<Override> take_overrides(std::vector<std::string>& words);

// A job file's values, under its overrides and over the defaults. Each has been checked for its type and range.
class JobConfig {
 public:
  // With no file, the overrides alone, over the job that they may name.
  JobConfig(const Path& file, const std::vector<Override>& overrides);

  bool flag(std::string_view key) const { return text(key) == "true"; }
  int64_t integer(std::string_view key) const { return optional_integer(key).value(); }
  std::optional<int64_t> optional_integer(std::string_view key) const;
  double real(std::string_view key) const;
  const std::string& text(std::string_view key) const { return value(key).text; }
  std::vector<std::string> list(std::string_view key) const;

  // By the file or an override.
  bool is_given(std::string_view key) const { return value(key).is_given; }
  // For what only the data can tell.
  void settle(std::string_view key, int64_t number) { set(key, {std::to_string(number), value(key).place}); }
  // Refuses a key that would change the result and is not honoured. Gives a remark for each that cannot change it.
  std::vector<std::string> check_keys() const;
  // A line for each key.
  std::string description() const;
  // An object for each section.
  std::string as_json() const;

  // Begins the message with where the key was set, and with its value.
  template <class... Args>
  [[noreturn]] void reject(std::string_view key, fmt::format_string<Args...> cause, Args&&... args) const {
    refuse("{}: {}", quoted(key), fmt::format(cause, std::forward<Args>(args)...));
  }

 private:
  struct Value {
    std::string text;
    std::string place;  // "job.toml:12", the file alone for a default, or empty for an override.
    bool is_given = true;
  };

  const Value& value(std::string_view key) const;
  std::string quoted(std::string_view key) const;
  void set(std::string_view name, Value given);
  void read_file(const Path& file);
  void count_rows();

  std::map<std::string, Value, std::less<>> values_;
};

}  // namespace scoria::torchtitan
