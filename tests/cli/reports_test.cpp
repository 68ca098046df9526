// What an operator pastes into a ticket.
#include "base/environment.h"
#include "base/host.h"
#include "base/text.h"
#include "support/machines.h"
#include "support/runs.h"

namespace scoria {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class Reports : public Runs {};

TEST_F(Reports, AllBeginWithTheSameHeader) {
  put(folder_ / "jobs.toml", "[[job]]\nname = 'a'\ncommand = 'true'\n");
  put(folder_ / "suite.yaml", "a: {command: [echo, '{\"rate\": 1}']}\n");
  for (const Arguments& words : std::vector<Arguments>{
           {"doctor", "--level", "0"},
           {"bench", "run", "--config", folder_ / "suite.yaml", "--out", folder_ / "bench", "--overwrite"},
           {"bench", "report", folder_ / "bench"},
           {"jobs", "run", folder_ / "jobs.toml", "--out", folder_ / "jobs", "--overwrite"},
           {"validate", folder_ / "checks", "--device", "cpu", "--ngpu", "2", "--test_name", "pp_1f1b",
            "--overwrite"}}) {
    const ProcessResult result = run_process(scoria_command(words), 600);
    ASSERT_EQ(result.exit_code, 0) << result.errors;
    const std::vector<std::string> lines = split(result.output, '\n');
    ASSERT_GT(lines.size(), 6);
    EXPECT_THAT(
        std::vector(lines.begin(), lines.begin() + 6),
        testing::ElementsAre("Host       " + host_name(), ContainsRegex("^Time +20[0-9-]+.[0-9:]+"),
                             fmt::format("Scoria     {}, commit {}", release_version(), release_commit()),
                             HasSubstr(processor_name()), ContainsRegex("^GPUs +[^ ]"), ContainsRegex("^Driver +[^ ]")))
        << words[0];
    EXPECT_THAT(result.output, Not(ContainsRegex("[ |]nan"))) << words[0];
  }
}

TEST_F(Reports, AFindingIsPrintedOnce) {
  const ProcessResult result = run_scoria({"doctor", "--level", "0", "--expect-gpus", "99"});
  const std::string message = Json::parse(
      run_scoria({"doctor", "--level", "0", "--expect-gpus", "99", "--json"}).output)["findings"][0]["message"];
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.output, HasSubstr(message));
  EXPECT_THAT(result.errors, testing::AllOf(HasSubstr("error: "), Not(HasSubstr(message))));
}

TEST_F(Reports, AnEmulatedPrecisionIsMarked) {
  const ProcessResult result = run_process(
      scoria_command({"bench", "workload", "matmul", "--device", "cpu", "--precision", "fp16", "--observations", "1"}),
      600);
  EXPECT_THAT(result.output, HasSubstr("\"fp16, emulated\""));
}

TEST_F(Reports, ATrainingRunHasItsCurvesAndKernelsThroughAResumeAndKeepsAUsersFile) {
  put(folder_ / "run/report.html", "mine");
  train("run", tiny_gpt({"--steps", "8", "--stop-after", "4"}));
  train("run", {"--resume"});
  const std::string page = read_file(folder_ / "run/report.html");
  EXPECT_EQ(read_file(folder_ / "run/report.html.earlier-1"), "mine");
  EXPECT_FALSE(std::filesystem::exists(folder_ / "run/report.html.earlier-2"));
  EXPECT_THAT(page, ContainsRegex("Training loss</h2>[^\n]*\n[^\n]*\n<polyline [^>]*points=\"([0-9.,]+ ){8}\""));
  EXPECT_THAT(page, testing::AllOf(HasSubstr("<td>matmul"), HasSubstr("<td>gpt.cpp:"), HasSubstr("<td>val_bpb</td>")));
}

}  // namespace
}  // namespace scoria
