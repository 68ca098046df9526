#include "fixture.h"
#include "tools/research/proposer.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Loops : public Research {
 protected:
  // An agent whose Nth call runs the Nth script, and saves what it was told as prompt-N.
  std::string agent(const std::vector<std::string>& scripts, const std::string& repair = "true") const {
    std::string text = fmt::format(
        "at='{}'; if [ \"$SCORIA_REPAIR\" ]; then cat >\"$at/repair\"; {}; exit; fi\nn=0; until mkdir \"$at/call-$n\" "
        "2>/dev/null; do n=$((n + 1)); done\n"
        "cat >\"$at/prompt-$n\"\ncase $n in\n",
        folder_.path().string(), repair);
    for (size_t i = 0; i < scripts.size(); ++i) text += fmt::format("{}) {};;\n", i, scripts[i]);
    return text + "*) exit 3;;\nesac";
  }

  static std::string editing(const std::string& from, const std::string& to, const std::string& idea) {
    return fmt::format("sed -i 's|{}|{}|' train.cpp; echo Done.; echo '{}'", from, to, idea);
  }
  static std::string editing(const Edit& change, const std::string& idea) {
    return editing(change.first, change.second, idea);
  }

  // Both calls have begun before either goes on.
  static std::string together(const std::string& script) {
    return "until [ -e \"$at/call-1\" ]; do sleep 0.02; done; " + script;
  }
};

TEST_F(Loops, AnAgentMendsItsSlipKeepsItsNotesAndIsToldOfAPlateau) {
  init();
  std::vector<std::string> scripts{"echo 'Rates matter.' >notes.md; sed -i 's/rms_norm/rms_nrom/' train.cpp; " +
                                   editing(kGain, "a gain")};
  for (int i = 0; i < 9; ++i) scripts.emplace_back("echo '// A comment.' >>train.cpp; echo comment");
  const Json end = json_of(
      research({"loop", "--rounds", "10", "--agent", agent(scripts, editing("rms_nrom", "rms_norm", "mended"))}));
  EXPECT_EQ(verdicts(end).at(1), "keep gain");
  EXPECT_EQ(end["rounds"][1]["description"], "a gain");
  EXPECT_THAT(read_file(folder_ / "repair"),
              AllOf(HasSubstr("Mend your edit"), HasSubstr("undeclared identifier 'rms_nrom'")));
  EXPECT_THAT(read_file(folder_ / "prompt-8"),
              AllOf(HasSubstr("Rates matter."), Not(HasSubstr("Change its structure"))));
  EXPECT_THAT(read_file(folder_ / "prompt-9"), HasSubstr("Nothing has been kept for 8 rounds"));
}

TEST_F(Loops, AScriptedAgentGetsTheRightVerdicts) {
  init({"--deadline", "6"});
  const std::string script =
      agent({editing(kGain, "a gain"), "echo '// A comment.' >>train.cpp; echo comment",
             editing("- lr", "- 0.3 * lr", "a loss"), editing("rms_norm", "rms_nrom", "a typo"),
             editing("  return boost", "  for (;;) __asm__ volatile(\"\");\\n&", "an endless loop"),
             editing("  return boost", "  x += log(full({}, -1.0));\\n&", "a NaN"),
             editing(".causal = true", ".causal = false", "no mask"),
             R"(sed -i 's/"steps": 30/"steps": 300/' protocol.json; echo longer)"});
  const Json end = json_of(research({"loop", "--rounds", "8", "--agent", script}));
  EXPECT_THAT(verdicts(end),
              ElementsAre("keep baseline", "keep gain", "discard same", "discard loss", "crash compile-error",
                          "crash timeout", "crash diverged", "crash refused", "crash refused"));
  const Json& rounds = end["rounds"];
  EXPECT_THAT(column<int>(rounds, "runs"), ElementsAre(4, 4, 0, 1, 0, 0, 0, 0, 0));
  EXPECT_EQ(rounds[1]["description"], "a gain");
  EXPECT_THAT(rounds[4]["reason"], AllOf(testing::StartsWith("train.cpp:15:"), HasSubstr("rms_nrom")));
  EXPECT_THAT(rounds[4]["details"], HasSubstr("15 |   return boost"));
  EXPECT_THAT(rounds[5]["reason"], HasSubstr("endless loop"));
  EXPECT_THAT(rounds[6]["reason"], HasSubstr("nan"));
  EXPECT_THAT(rounds[7]["reason"], HasSubstr("sees future tokens"));
  EXPECT_THAT(rounds[8]["reason"], HasSubstr("steps is 300, not 30"));
  EXPECT_EQ(recipe(), replace_all(kRecipe, kGain.first, kGain.second));
  EXPECT_EQ(shell("git status --porcelain"), "");
  expect_agreement();
  EXPECT_THAT(read_file(folder_ / "prompt-4"),
              AllOf(HasSubstr("# Your task"), HasSubstr("a loss"), HasSubstr("rms_nrom")));

  const Json& hidden = end["hidden"];
  EXPECT_LT(hidden["change"].get<double>(), -3 * hidden["noise"].get<double>());
  EXPECT_NE(hidden["val_bpb"], end["val_bpb"]);
  EXPECT_EQ(hidden["runs"][0],
            result_of(command({"eval", end["model"], "--held-out", "second-half", "--threads", "1"}))["val_bpb"]);
  const std::string page = read_file(root() / "report.html");
  EXPECT_THAT(page,
              AllOf(HasSubstr("<polygon"), HasSubstr("Training loss"), HasSubstr("<blockquote>"),
                    HasSubstr("hidden split"), HasSubstr("<ins>+const Hyper&#60;double&#62; lr{&#34;lr&#34;, 0.004"),
                    Not(HasSubstr("http")), Not(HasSubstr("nan,"))));
  EXPECT_EQ(shell("find .research -name checkpoint.safetensors | cut -d/ -f3 | sort | xargs"), "0 0 0 0 1 1 1 1");
}

TEST_F(Loops, SurviveAnAgentThatCrashesHangsOrMeetsALimit) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  init();
  json_of(research({"report", "--final"}));
  environment_["AGENT_API_KEY"] = "swordfish";
  const std::string script =
      agent({"echo '// half done' >>train.cpp; kill -SEGV $$",
             "echo '// 1' >>train.cpp; git switch --quiet -c mine; '" + command({}).arguments[0] +
                 "' research try -m 'by habit'; echo bye",
             "echo \"Kontingent erschöpft für $AGENT_API_KEY\" >&2; exit 1", "echo '// 2' >>train.cpp; echo second",
             "sleep 600", "echo '// 3' >>train.cpp; git -c user.name=a -c user.email=a commit --quiet -am committed"});
  const ProcessResult result =
      run_process(research({"loop", "--rounds", "3", "--agent", script, "--agent-timeout", "2"}), 600);
  ASSERT_EQ(result.exit_code, 0) << result.errors;
  EXPECT_THAT(result.errors, AllOf(HasSubstr("signal 11"), HasSubstr("für *********; it is called again"),
                                   HasSubstr("the agent timed out")));
  EXPECT_THAT(column<std::string>(status()["rounds"], "description"),
              ElementsAre("baseline", "by habit", "second", "committed"));
  const std::string mark = "unfinished edit is commit ";
  EXPECT_THAT(shell("git show " + result.errors.substr(result.errors.find(mark) + mark.size(), 7)),
              HasSubstr("+// half done"));
  EXPECT_THAT(read_file(folder_ / "prompt-0"), Not(HasSubstr("hidden split")));
  EXPECT_EQ(recipe(), kRecipe);
  EXPECT_EQ(shell("git log --format=%s; git status --porcelain"), "Return to the best recipe\ncommitted\nbaseline");

  const ProcessResult missing = run_process(research({"loop", "--hours", "8", "--agent", "no-such-agent"}), 600);
  EXPECT_EQ(missing.exit_code, 1);
  EXPECT_THAT(missing.errors, HasSubstr("not found"));
  // The hours end a wait for a limit too.
  EXPECT_EQ(json_of(research({"loop", "--hours", "0.0001", "--agent", "echo usage limit; exit 1"}))["rounds"].size(),
            4U);
}

TEST(Agent, MayHaveMetALimitWhateverItsWords) {
  EXPECT_TRUE(research::may_pass({.exit_code = 1, .output = "Revenez demain"}, /*is_open_ended=*/false));
  EXPECT_TRUE(research::may_pass({.exit_code = 0, .output = "Revenez demain"}, /*is_open_ended=*/true));
  for (const ProcessResult& other : std::vector<ProcessResult>{{.exit_code = 1},
                                                               {.exit_code = 2, .errors = "rate limit"},
                                                               {.exit_code = 139, .errors = "rate limit"},
                                                               {.signal = 11, .errors = "rate limit"}})
    EXPECT_FALSE(research::may_pass(other, /*is_open_ended=*/true)) << other.ending();
}

TEST_F(Loops, TheSearchImprovesARecipeWithNoAgent) {
  init();
  const Json end = json_of(research({"loop", "--rounds", "3"}));
  EXPECT_EQ(end["rounds"].size(), 4U);
  EXPECT_LT(end["hidden"]["change"].get<double>(), -3 * end["hidden"]["noise"].get<double>());
  EXPECT_THAT(end["best"]["description"], testing::MatchesRegex("((lr|boost) [0-9.]+ to [0-9.]+(, )?)+"));
  EXPECT_NE(recipe(), kRecipe);
  EXPECT_EQ(shell("git status --porcelain"), "");
  expect_agreement();
}

TEST_F(Loops, AWinnerSideBySideIsMeasuredAgainOnTopOfTheBest) {
  init();
  const std::string script = agent({together("pwd >\"$at/where\"; test -f program.md && " + editing(kGain, "lr")),
                                    together(editing(kOtherGain, "boost"))});
  const ProcessResult result = run_process(research({"loop", "--rounds", "2", "--slots", "2", "--agent", script}), 600);
  ASSERT_EQ(result.exit_code, 0) << result.errors;
  EXPECT_THAT(result.errors, HasSubstr("is measured again on top of round"));
  EXPECT_THAT(read_file(folder_ / "where"), HasSubstr(".research/worktrees/"));
  const Json end = status();
  ASSERT_THAT(verdicts(end), ElementsAre("keep baseline", "keep gain", "keep gain"));
  EXPECT_EQ(end["rounds"][2]["best_val_bpb"], end["rounds"][1]["val_bpb"]);
  EXPECT_THAT(recipe(), AllOf(HasSubstr(kGain.second), HasSubstr(kOtherGain.second)));
  EXPECT_EQ(shell("git status --porcelain"), "");
  expect_agreement();
}

TEST_F(Loops, OfTwoWinnersOnOneLineTheSecondIsNotKept) {
  init();
  const std::string script =
      agent({together(editing(kGain, "a")), together(editing(kGain.first, "\"lr\", 0.005", "b"))});
  EXPECT_THAT(verdicts(json_of(research({"loop", "--rounds", "2", "--slots", "2", "--agent", script}))),
              ElementsAre("keep baseline", "keep gain", "discard conflict"));
  expect_agreement();
}

}  // namespace
}  // namespace scoria
