#pragma once

#include "cli/common.h"
#include "interop/torchtitan/job.h"

namespace scoria::cli {

// What `train` and `plan` take besides a recipe's flags: --ngpu, and a job file's overrides.
class JobFlags {
 public:
  void declare(Flags& flags, const std::string& help_of_ngpu, bool offers_recipes = true);
  void take_overrides(std::vector<std::string>& words) { overrides_ = torchtitan::take_overrides(words); }

  std::optional<int> ranks() const;
  // Without a job file, refuses the overrides that a recipe does not take.
  bool is_given(const text::RunRequest& request) const;
  // A recipe's flag sets the key that means the same, or else is refused. `out` is the value of --out.
  torchtitan::JobConfig config(const text::RunRequest& request, const std::string& out) const;

  // For a recipe. With no count of ranks, it takes the fewest that the degrees allow.
  RunSpec spec(std::optional<int> ranks, bool remarks = true) const;
  Adapters adapters() const { return torchtitan::adapters_of({Path(), overrides_}); }

  bool has(std::string_view key) const { return std::ranges::count(overrides_, key, &torchtitan::Override::key) > 0; }
  // For a key that the user has not given.
  void suggest(const std::string& key, const std::string& value) {
    if (!has(key)) overrides_.insert(overrides_.begin(), {key, value});
  }

 private:
  std::string file(const text::RunRequest& request) const;

  std::optional<int64_t> ranks_;
  std::string data_parallel_, unread_;
  std::vector<torchtitan::Override> overrides_;
};

void refuse_for_job(bool is_set, const char* flag, const char* instead);

}  // namespace scoria::cli
