#include "tools/research/instructions.h"

#include <fmt/ranges.h>

#include <ranges>

#include "base/environment.h"
#include "base/text.h"
#include "data/text_reader.h"
#include "fleet/leases.h"
#include "report/escape.h"
#include "tools/research/summary.h"

namespace scoria::research {
namespace {

constexpr const char* kProgramFile = "program.md";
constexpr std::string_view kUnmeasured = "not measured yet; the first round does that.";
constexpr size_t kRoundsInPrompt = 100, kEarlierFailures = 400;
constexpr uint64_t kNoteBytes = 12000;
// Rounds in a row with nothing kept.
constexpr int64_t kPlateau = 8;

// Replaces each {{name}}, and never looks inside a value.
std::string filled(const char* file, const std::map<std::string, std::string>& values) {
  const std::string text = read_file(share_directory() / "templates" / file);
  std::string result;
  size_t done = 0;
  for (size_t open = 0; (open = text.find("{{", done)) != std::string::npos;) {
    const size_t close = text.find("}}", open);
    result += text.substr(done, open - done) + values.at(text.substr(open + 2, close - open - 2));
    done = close + 2;
  }
  return result + text.substr(done);
}

std::string claude_rules(const std::string& program) {
  std::vector<std::string> rules;
  for (const char* verb : {"research try", "research wait", "research status", "plan", "rec plan"})
    rules.push_back(shell_word(fmt::format("Bash({} {}:*)", program, verb)));
  rules.push_back(shell_word("Bash(git apply:*)"));
  return fmt::format("\\\n  {}", fmt::join(rules, " \\\n  "));
}

}  // namespace

void write_instructions(const Workspace& workspace, const Devices& devices) {
  const Protocol& protocol = workspace.history().protocol;
  const Path headers = share_directory() / "include";
  const std::string program = shell_word(program_path().string());
  std::map<std::string, std::string> values{
      {"scoria", program},
      {"rules", claude_rules(program)},
      {"budget", budget_of(protocol)},
      {"metric", protocol.score_name()},
      {"seq_len", with_commas(protocol.seq_len)},
      {"vocab", with_commas(protocol.vocab)},
      {"device", devices.description()},
      {"memory", format_bytes(devices.memory_bytes())},
      {"baseline", std::string(kUnmeasured)},
      {"arm", protocol.is_on_cpu() ? "a" : "b"},
      {"headers", headers / "scoria"},
      {"home", scoria_home()},
      {"locks", lock_directory()},
      {"plan", protocol.is_ranking()
                   ? fmt::format("rec plan -m {} -o runner.model=train.cpp", shell_word(protocol.data))
                   : "plan train.cpp"}};
  values.emplace("round", filled("program-round.md", values));
  values.emplace("permissions", trimmed(filled("program-permissions.md", values)));
  workspace.write_keeping_earlier(kProgramFile,
                                  filled(protocol.is_ranking() ? "ranking-program.md" : kProgramFile, values));
  // Claude Code and Codex each read one of these by themselves.
  for (const char* name : {"CLAUDE.md", "AGENTS.md"})
    workspace.write_keeping_earlier(
        name, fmt::format("Read {} in this folder. When told to go, do as it says.\n", kProgramFile));
  workspace.write_keeping_earlier("compile_flags.txt", fmt::format("-xc++\n-std=c++20\n-I{}\n", headers.string()));
}

void add_measurements(const Workspace& workspace, const Round& baseline, const Run& run) {
  const Path& root = workspace.root();
  const Protocol& protocol = workspace.history().protocol;
  if (!std::filesystem::exists(root / kProgramFile)) return;
  std::string text = read_text(root / kProgramFile);
  const size_t at = text.find(kUnmeasured);
  if (at == std::string::npos) return;
  text.replace(
      at, kUnmeasured.size(),
      fmt::format("{} {:.6f}, with a noise of {:.6f} from seed to seed.\n- Its speed: {} {}/s and {} a "
                  "run, with {:.1f}M parameters in {:.0f} MB. A run takes {} in all, and a gain takes {} runs.",
                  protocol.score_name(), baseline.val_bpb, baseline.noise,
                  with_commas(std::llround(baseline.tokens_per_second)), protocol.unit(), count_of(run.steps, "step"),
                  run.parameters_m, run.memory_mb, format_duration(run.total_seconds), kSeeds));
  write_file(root / kProgramFile, text);
}

std::string advice_on_plateau(const History& history) {
  const auto latest = std::views::reverse(history.rounds);
  const int64_t rounds = std::ranges::find(latest, kKeep, &Round::status) - latest.begin();
  if (rounds < kPlateau) return "";
  return fmt::format(
      "Nothing has been kept for {} rounds, so tuning this design has run out. Change its structure: another kind of "
      "layer, mixing or optimizer, another shape, or phases. Do not only change numbers.",
      rounds);
}

std::string prompt_for_round(const Workspace& workspace) {
  const auto guard = workspace.hold();
  const History& history = workspace.history();
  std::string so_far = standing_text(history) + "\n" + rounds_table(history, kRoundsInPrompt).text();
  for (const Round& round : history.running)
    so_far += fmt::format("Being tried now: {}\n", one_line(round.description));
  std::vector<std::string> failed;
  for (const Round& round : std::views::reverse(history.rounds) | std::views::drop(kRoundsInPrompt)) {
    if (round.status != kKeep && failed.size() < kEarlierFailures) failed.push_back(one_line(round.description));
  }
  if (!failed.empty()) so_far += fmt::format("\nEarlier ideas that failed:\n{}\n", fmt::join(failed, "\n"));
  so_far += "\nThe last verdict:\n" + verdict_text(history.rounds.back(), history.protocol);
  const Path program = workspace.root() / kProgramFile;
  return filled("round.md", {{"program", std::filesystem::exists(program) ? read_text(program) : ""},
                             {"history", markdown_block(so_far)},
                             {"notes", markdown_block(printable(read_tail(workspace.root() / kNotesFile, kNoteBytes)))},
                             {"advice", advice_on_plateau(history)}});
}

}  // namespace scoria::research
