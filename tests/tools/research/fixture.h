#pragma once

#include "support/machines.h"
#include "support/runs.h"

namespace scoria {

// A workspace whose recipe trains in moments. Its protocol counts steps, so that every verdict repeats.
class Research : public Runs {
 protected:
  static const std::string kRecipe;
  // Edits to it, as the old and the new text.
  using Edit = std::pair<std::string, std::string>;
  static const Edit kGain, kOtherGain, kLoss, kComment, kLessCode;
  // Defines `ancestor N` for a script: the Nth process above its shell.
  static const std::string kAncestor;

  void use_gpus(const std::vector<SyntheticGpu>& gpus) { machine_.emplace(gpus); }
  Command command(Arguments arguments) const;
  Command research(Arguments arguments) const;
  Command init_command(const Arguments& more = {}) const;
  Json init(const Arguments& more = {}) const;
  // Adds --json, and expects that exit status.
  static Json json_of(Command command, int status = 0);
  Json status() const { return json_of(research({"status"})); }

  Path root() const { return folder_ / "my work"; }
  std::string recipe() const { return read_file(root() / "train.cpp"); }
  void edit(const Edit& change) const;
  Json try_edit(const Edit& change, int exit_status = 0, const Arguments& more = {}) const;
  // As in "keep gain".
  static std::string verdict(const Json& round);
  static std::vector<std::string> verdicts(const Json& status);

  // Runs a script in the workspace, with the program in $SCORIA. Gives its output, less the last newline.
  std::string shell(const std::string& script) const;
  // The branch, the history and results.tsv.
  void expect_agreement() const;

  // Each trainer first runs the shell command in its HOOK.
  Environment environment_;

 private:
  std::optional<SyntheticMachine> machine_{std::vector<SyntheticGpu>()};
};

}  // namespace scoria
