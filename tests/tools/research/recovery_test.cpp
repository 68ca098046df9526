#include <csignal>

#include "base/environment.h"
#include "fixture.h"

namespace scoria {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Recovery : public Research {
 protected:
  // From a hook: the trainer, its keeper, and what runs the round.
  static constexpr int kTrainer = 1, kRunner = 3;

  // In each of the next `times` trainers.
  void kill_when_training(int ancestor, int times) {
    write_file(folder_ / "kills", std::string(times, '\n'), false);
    environment_["HOOK"] = kAncestor + fmt::format(R"(if [ -s '{0}' ]; then
  sed -i 1d '{0}'; kill -9 $(ancestor {1}); sleep 60; fi)",
                                                   (folder_ / "kills").string(), ancestor);
  }

  // Kills the program at each of its calls of git in turn, until a round gets through. A quick run
  // takes every third.
  void kill_at_every_git_call(const Edit& change) {
    put(folder_ / "bin/git", fmt::format("#!/bin/sh\n{0}echo >>'{1}'\nif [ $(wc -l <'{1}') = $KILL_AT ]; then\n"
                                         "  kill -9 $(ancestor 2); exit 1\nfi\nexec '{2}' \"$@\"\n",
                                         kAncestor, (folder_ / "calls").string(), find_program("git")->string()));
    std::filesystem::permissions(folder_ / "bin/git", std::filesystem::perms::owner_all);
    int with_verdict = 0, without = 0;
    for (int call = 1;; call += is_full_run() && !kIsSanitized ? 1 : 3) {
      write_file(folder_ / "calls", "", false);
      const std::string best = recipe();
      const size_t rounds = status()["rounds"].size();
      edit(change);
      const std::string idea = recipe();
      run_process(with(research({"try", "-m", "an idea"}),
                       {{"PATH", (folder_ / "bin").string() + ":" + *environment_variable("PATH")},
                        {"KILL_AT", std::to_string(call)}}),
                  600);
      SCOPED_TRACE(call);
      expect_agreement();
      const Json now = status()["rounds"];
      const bool has_verdict = now.size() > rounds;
      ++(has_verdict ? with_verdict : without);
      ASSERT_EQ(recipe(), has_verdict && now.back()["status"] != "keep" ? best : idea);
      if (!has_verdict) write_file(root() / "train.cpp", best, false);
      ASSERT_EQ(shell("git status --porcelain"), "");
      if (std::ssize(read_file(folder_ / "calls")) < call) break;
    }
    EXPECT_GT(with_verdict, 1);
    EXPECT_GT(without, 3);
  }
};

TEST_F(Recovery, ARoundOutlivesItsCallerAndCanBeStopped) {
  init();
  environment_["HOOK"] =
      fmt::format("cd '{}'; touch begun; until [ -e go ]; do sleep 0.02; done", folder_.path().string());
  const std::string start = R"(setsid "$SCORIA" research try -m slow >/dev/null 2>&1 & caller=$!
until [ -e ../begun ]; do sleep 0.02; done; rm ../begun; kill -9 -- -$caller
)";
  edit(kLoss);
  const std::string said = shell(start + R"("$SCORIA" research try -m another 2>&1 || true
"$SCORIA" research wait --timeout 0.1
"$SCORIA" research status | grep running:
touch ../go; "$SCORIA" research wait)");
  for (const char* words :
       {"research wait gives its verdict", "the round is still running", "round 1 (slow)", "round 1: discard (slow)"})
    EXPECT_THAT(said, HasSubstr(words));
  EXPECT_EQ(verdict(json_of(research({"wait"}))), "discard loss");

  edit(kGain);
  std::filesystem::remove(folder_ / "go");
  std::filesystem::remove(folder_ / "begun");
  const std::string stop =
      R"("$SCORIA" research stop & until [ -e .research/stop ]; do sleep 0.02; done; touch ../go; wait $!)";
  EXPECT_THAT(shell(start + stop), HasSubstr("it was stopped"));
  EXPECT_EQ(json_of(research({"wait"}), 1)["status"], "interrupted");
  EXPECT_THAT(recipe(), HasSubstr(kGain.second));
}

TEST_F(Recovery, AKillAtAnyStepOfADiscardLeavesAllInAgreement) {
  init();
  kill_at_every_git_call(kComment);
}

TEST_F(Recovery, AKillAtAnyStepOfAKeepLeavesAllInAgreement) {
  // Each round removes one of these lines.
  std::string lines = "// Spare\n";
  for (int line = 0; line < 60; ++line) lines += "static_assert(true);\n";
  write_file(folder_ / "long.cpp", kRecipe + lines, false);
  init({"--recipe", folder_ / "long.cpp"});
  kill_at_every_git_call({"// Spare\nstatic_assert(true);\n", "// Spare\n"});
}

TEST_F(Recovery, AKilledBaselineOrRoundIsTakenUpByTheNextCommand) {
  kill_when_training(kRunner, 1);
  EXPECT_EQ(run_process(init_command(), 600).signal, SIGKILL);
  EXPECT_TRUE(status()["rounds"].empty());

  edit(kGain);
  kill_when_training(kRunner, 1);
  const Json killed = json_of(research({"try", "-m", "faster"}), 1);
  EXPECT_EQ(killed["status"], "interrupted");
  EXPECT_THAT(killed["reason"], HasSubstr("still in the workspace"));

  const Json end = json_of(research({"loop", "--rounds", "1"}));
  EXPECT_THAT(verdicts(end), ElementsAre("keep baseline", "keep gain"));
  EXPECT_EQ(end["best"]["description"], "faster");
  EXPECT_THAT(read_file(root() / "program.md"), HasSubstr("tokens/s"));

  // As after a power cut, git's own locks are left too.
  edit(kLoss);
  kill_when_training(kRunner, 1);
  environment_["HOOK"] = fmt::format("touch '{}'\n", (root() / ".git/index.lock").string()) + environment_["HOOK"];
  json_of(research({"try", "-m", "slower"}), 1);
  environment_.erase("HOOK");
  EXPECT_EQ(verdict(json_of(research({"try", "-m", "slower"}))), "discard loss");
  expect_agreement();
}

TEST_F(Recovery, ADeadTrainerIsBlamedOnTheIdeaOnlyIfTheBestStillRuns) {
  init();
  kill_when_training(kTrainer, 2);
  EXPECT_EQ(verdict(try_edit(kLoss)), "discard loss");
  kill_when_training(kTrainer, 3);
  const Json died = try_edit(kLoss, 1);
  EXPECT_EQ(verdict(died), "crash died");
  EXPECT_THAT(died["reason"], HasSubstr("signal 9"));
  kill_when_training(kTrainer, 6);
  EXPECT_THAT(try_edit(kLoss, 1)["reason"], HasSubstr("the machine is at fault"));
  EXPECT_THAT(recipe(), HasSubstr(kLoss.second));

  // Nor is a full disk the idea's fault.
  environment_.erase("HOOK");
  const ProcessResult full = run_process(with_little_disk(research({"try", "-m", "no room"}), 60), 600);
  EXPECT_THAT(full.errors, HasSubstr("has no verdict"));
  EXPECT_EQ(status()["rounds"].size(), 3U);
  expect_agreement();
}

TEST_F(Recovery, TheStatusOfAKilledCampaignIsReadOnAFullDisk) {
  kill_when_training(kRunner, 1);
  ASSERT_EQ(run_process(init_command(), 600).signal, SIGKILL);
  // ThreadSanitizer writes a file there before main, when the limit still kills.
  environment_["TMPDIR"] = folder_ / "absent";
  // The limit spares a pipe.
  const std::string said = shell(R"(set -o pipefail; (ulimit -f 0; "$SCORIA" research status --json) 2>&1 | cat)");
  EXPECT_THAT(said, HasSubstr("warning: "));
  EXPECT_EQ(Json::parse(said.substr(said.rfind('\n') + 1)).at("protocol").at("steps"), 30);
}

TEST_F(Recovery, ARoundIsBlamedOnItsLastErrorAndNotOnWhatTheRecipePrints) {
  init();
  edit(kLoss);
  edit({"<stdlib.h>", "<stdio.h>"});
  const Json round = try_edit({"  return boost",
                               R"(  fputs("error: No space left for ideas\n", stderr), __builtin_trap();
  return boost)"},
                              1);
  EXPECT_EQ(verdict(round), "crash error");
  EXPECT_THAT(round["reason"].get<std::string>(), testing::StartsWith("train.cpp: the recipe was ended by signal"));
}

TEST_F(Recovery, ARunThatHangsEndsAtItsDeadline) {
  init({"--deadline", "5"});
  environment_["HOOK"] = "sleep 600";
  const Json round = try_edit(kLoss, 1);
  EXPECT_EQ(verdict(round), "crash timeout");
  EXPECT_THAT(round["reason"], HasSubstr("it timed out after"));
  EXPECT_EQ(recipe(), kRecipe);
}

TEST_F(Recovery, AGpuResetRepeatsTheRun) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  use_gpus({{}, {}});
  environment_ = emulating("gfx90a gfx90a", "masks");
  EXPECT_THAT(init()["baseline"]["device"], HasSubstr("gfx90a"));
  EXPECT_THAT(read_file(root() / "program.md"), HasSubstr("64.0 GB"));
  environment_["EMULATED_GPU_RESET"] = folder_ / "reset";
  write_file(folder_ / "reset", "", false);
  EXPECT_EQ(verdict(try_edit({"\"lr\", 0.002", "\"lr\", 0.001"})), "discard loss");
  EXPECT_THAT(read_file(root() / ".research/rounds/1/round.log"), HasSubstr("the run is repeated"));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "reset"));
  if (!is_full_run() || kIsSanitized) return;  // A sick GPU is given ten seconds to recover.
  environment_["EMULATED_GPUS"] = "gfx90a,miscounts gfx90a";
  write_file(folder_ / "reset", "", false);
  EXPECT_EQ(verdict(try_edit({"\"lr\", 0.002", "\"lr\", 0.001"})), "discard loss");
  EXPECT_THAT(column<std::string>(json_of(command({"jobs", "slots"}))["slots"], "state"),
              ElementsAre("quarantined", "free"));
}

}  // namespace
}  // namespace scoria
