#pragma once

#include "tools/validate/commands.h"

namespace scoria::validate {

using Overrides = std::vector<torchtitan::Override>;

// Runs that follow each other in one folder. In a value, {out} stands for that, and {suite} for the suite file's.
struct Flavor {
  std::string name, description;
  int ranks = 4;
  std::vector<Overrides> runs;
  Overrides tiny;  // Follow the suite's own.
  bool resumes = false, samples = false, estimates_memory = false;
  // For a recommendation model, in place of `runs`: the KEY=VALUE words of `scoria rec train` on its demo.
  std::vector<std::string> rec;
  std::string skip, skip_bf16;  // The reason.
};

struct Suite {
  std::string name;
  Path folder;
  std::vector<Flavor> flavors;
};

// The flavors that the options choose. Refuses a broken file, and a name that it does not have.
Suite read_suite(const Options& options);
// What shrinks a model for a CPU.
Overrides tiny_sizes();
// Of scoria, ending in overrides: twenty steps of a rec flavor, the last of them on a short batch.
std::vector<std::string> rec_arguments(bool is_tiny, const std::vector<std::string>& overrides);
// Of scoria: all but the last of a recipe's four steps, each of four micro-batches.
std::vector<std::string> recipe_arguments(const Options& options);
Path root_config(const Options& options);

}  // namespace scoria::validate
