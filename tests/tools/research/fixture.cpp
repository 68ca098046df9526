#include "fixture.h"

#include "base/text.h"

namespace scoria {

const std::string Research::kRecipe = R"(#include <scoria/recipe.h>
#include <stdlib.h>
using namespace scoria;

// A search may change these.
const Hyper<double> lr{"lr", 0.002, {0.0005, 0.03}};
const Hyper<double> boost{"boost", 1, {0.5, 4}};
const Hyper<int> total_batch_size{"total_batch_size", 128};
const int unused = 0;

Tensor forward(Scope s, Tensor tokens, int vocab) {
  Tensor x = embedding(s / "table", tokens, vocab, 32);
  const Tensor heads = x.unsqueeze(2);
  x += linear(s / "out", attention(heads, heads, heads, {.causal = true}).flatten(2), 32, {.init = zeros});
  return boost * linear(s / "head", rms_norm(x), vocab, {.init = zeros});
}

void update(Params params, Clock clock) {
  for (const Param p : params) p.assign(p.value() - lr * (1 - clock.progress) * sign(p.grad()));
}

SCORIA_RECIPE(forward, update);
)";

const Research::Edit Research::kGain{"\"lr\", 0.002", "\"lr\", 0.004"},
    Research::kOtherGain{"\"boost\", 1,", "\"boost\", 2,"}, Research::kLoss{"lr * (1", "0.3 * lr * (1"},
    Research::kComment{"void update", "// The optimizer.\nvoid update"},
    Research::kLessCode{"const int unused = 0;\n", ""};

const std::string Research::kAncestor =
    "ancestor() { p=$$; for _ in $(seq $1); do p=$(sed -n 's/^PPid:\\s*//p' /proc/$p/status); done; echo $p; }\n";

Command Research::command(Arguments arguments) const {
  Command result = with(machine_->command(std::move(arguments)), environment_);
  if (environment_.contains("HOOK")) result.environment["LD_PRELOAD"] = TRAIN_HOOK;
  result.directory = std::filesystem::exists(root() / ".research") ? root() : folder_.path();
  return result;
}

Command Research::research(Arguments arguments) const {
  arguments.insert(arguments.begin(), "research");
  return command(arguments);
}

Command Research::init_command(const Arguments& more) const {
  write_file(folder_ / "tiny.cpp", kRecipe, false);
  Arguments arguments{"init", root(),      "--seq-len", "32",          "--eval-tokens",
                      "1024", "--threads", "1",         "--precision", "fp32"};
  arguments.insert(arguments.end(), more.begin(), more.end());
  const auto lacks = [&](const char* flag) { return std::ranges::count(more, flag) == 0; };
  if (lacks("--data")) arguments.insert(arguments.end(), {"--data", folder_ / "data"});
  if (lacks("--recipe")) arguments.insert(arguments.end(), {"--recipe", folder_ / "tiny.cpp"});
  if (lacks("--time-budget")) arguments.insert(arguments.end(), {"--steps", "30"});
  return research(arguments);
}

Json Research::init(const Arguments& more) const { return json_of(init_command(more)); }

Json Research::json_of(Command command, int status) {
  command.arguments.emplace_back("--json");
  const ProcessResult result = run_process(command, 600);
  if (result.exit_code != status) fail("it {}: {}{}", result.ending(), result.output, result.errors);
  return Json::parse(result.output);
}

void Research::edit(const Edit& change) const {
  EXPECT_THAT(recipe(), testing::HasSubstr(change.first));
  write_file(root() / "train.cpp", replace_all(recipe(), change.first, change.second), false);
}

Json Research::try_edit(const Edit& change, int exit_status, const Arguments& more) const {
  edit(change);
  Arguments arguments{"try", "-m", "an idea"};
  arguments.insert(arguments.end(), more.begin(), more.end());
  return json_of(research(arguments), exit_status);
}

std::string Research::verdict(const Json& round) {
  return round.at("status").get<std::string>() + " " + round.value("kind", "");
}

std::vector<std::string> Research::verdicts(const Json& status) {
  std::vector<std::string> all;
  for (const Json& round : status.at("rounds")) all.push_back(verdict(round));
  return all;
}

std::string Research::shell(const std::string& script) const {
  Command sh = command({});
  sh.environment.insert({{"SCORIA", sh.arguments[0]}, {"GIT_CONFIG_GLOBAL", "/dev/null"}});
  for (const char* name : {"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"})
    sh.environment[name] = "test";
  sh.arguments = {"bash", "-ec", script};
  ProcessResult result = run_process(sh, 600);
  if (!result.succeeded()) fail("{}\nIt {}: {}", script, result.ending(), result.errors);
  if (result.output.ends_with('\n')) result.output.pop_back();
  return result.output;
}

void Research::expect_agreement() const {
  const Json now = status();
  const std::vector<std::string> rows = split(trimmed(read_file(root() / "results.tsv")), '\n');
  ASSERT_EQ(rows.size(), 1 + now["rounds"].size());
  std::string kept;
  for (size_t i = 1; i < rows.size(); ++i) {
    const Json& round = now["rounds"][i - 1];
    const std::vector<std::string> cells = split(rows[i], '\t');
    ASSERT_EQ(cells.size(), 5U) << rows[i];
    EXPECT_EQ(round["commit"].get<std::string>(), cells[0]);
    EXPECT_EQ(cells[1], fmt::format("{:.6f}", round["val_bpb"].get<double>()));
    EXPECT_EQ(round["status"].get<std::string>(), cells[3]);
    if (cells[3] == "keep") kept += cells[0] + "\n";
  }
  EXPECT_TRUE(now["running"].empty());
  EXPECT_EQ(shell("git log --reverse --format=%H -- train.cpp '*.h' | cut -c1-7; git diff --cached --name-only; git "
                  "branch --show-current"),
            kept + now["branch"].get<std::string>());
}

}  // namespace scoria
