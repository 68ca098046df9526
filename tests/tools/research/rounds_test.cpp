#include "base/environment.h"
#include "base/text.h"
#include "fixture.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST_F(Research, InitMakesAWorkspaceThatAnAgentCanUse) {
  const ProcessResult made = run_process(init_command({"--tag", "night", "--set", "lr=0.003"}), 600);
  ASSERT_EQ(made.exit_code, 0) << made.errors;
  EXPECT_THAT(made.errors, HasSubstr("one run repeats its corpus"));
  const Json now = status();
  EXPECT_EQ(now["branch"], "autoresearch/night");
  EXPECT_EQ(now["baseline"]["runs"], 4);
  EXPECT_GT(now["noise"], 1e-5);
  EXPECT_TRUE(now["hidden"].is_null());
  EXPECT_EQ(recipe(), replace_all(kRecipe, "0.002", "0.003"));
  EXPECT_THAT(read_file(root() / "results.tsv"),
              testing::StartsWith("commit\tval_bpb\tmemory_gb\tstatus\tdescription\n"));
  EXPECT_THAT(read_file(root() / "program.md"),
              AllOf(HasSubstr(command({}).arguments[0] + " research try"),
                    HasSubstr(now["baseline"]["device"].get<std::string>()),
                    HasSubstr(fmt::format("{:.6f}", now["val_bpb"].get<double>())), HasSubstr("tokens/s"),
                    HasSubstr("--allowedTools"), Not(HasSubstr("{{"))));
  EXPECT_EQ(shell("git status --porcelain"), "");
  shell(fmt::format("mapfile -t flags <compile_flags.txt; '{}' \"${{flags[@]}}\" -fsyntax-only train.cpp",
                    compiler_path().string()));
  expect_agreement();

  const auto refusal = [](const Command& refused) {
    const ProcessResult result = run_process(refused, 600);
    EXPECT_EQ(result.exit_code, 2) << result.errors;
    return result.errors;
  };
  EXPECT_THAT(refusal(init_command()), HasSubstr("already holds a campaign"));
  EXPECT_THAT(refusal(research({"init", folder_ / "data"})), HasSubstr("is no empty folder"));
  EXPECT_THAT(refusal(research({"init", folder_ / "new", "--tag", "a b"})), HasSubstr("--tag a b"));
  EXPECT_THAT(refusal(research({"init", folder_ / "new", "--device", "hip:0"})), HasSubstr("no such GPU"));
  EXPECT_THAT(refusal(research({"init", folder_ / "new", "--data", folder_ / "data", "--set", "dept=2"})),
              HasSubstr("'depth'"));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "new"));
  EXPECT_THAT(refusal(research({"status", folder_ / "data"})), HasSubstr("no research workspace"));
  EXPECT_THAT(refusal(research({"try", "-m", "nothing"})), HasSubstr("nothing to try"));
  edit({"0.003", "0.001"});
  EXPECT_THAT(refusal(research({"try"})), HasSubstr("-m is required"));
  std::filesystem::rename(folder_ / "data", folder_ / "moved");
  prepare("data", sample_text(300));
  EXPECT_THAT(refusal(research({"try", "-m", "a"})), HasSubstr("not the corpus that the protocol fixed"));
  shell("git switch --quiet -c mine");
  EXPECT_THAT(refusal(research({"try", "-m", "a"})), HasSubstr("git switch autoresearch/night"));
  shell("git switch --quiet autoresearch/night");
  EXPECT_EQ(verdict(json_of(research({"try", "-m", "a", "--data", folder_ / "moved"}))), "discard loss");
  shell(R"(sed -i 's/"format":1/"format":2/' .research/history.json)");
  EXPECT_THAT(refusal(research({"status"})), HasSubstr("from a newer Scoria"));
  shell("truncate -s 100 .research/history.json");
  EXPECT_THAT(refusal(research({"status"})), HasSubstr("is damaged"));
}

TEST_F(Research, ShortcutsAreRefusedWithTheirReasons) {
  init();
  const auto refusal = [&](const Edit& change) {
    const Json round = try_edit(change, 1);
    EXPECT_EQ(verdict(round), "crash refused");
    EXPECT_EQ(round["val_bpb"], 0);
    EXPECT_EQ(recipe(), kRecipe);
    return round["reason"].get<std::string>();
  };
  const auto before_head = [](const std::string& line) { return Edit{"  return boost", line + "\n  return boost"}; };
  EXPECT_THAT(refusal(before_head("x += 0.1 * x.mean(0, true);")), HasSubstr("sees other rows"));
  EXPECT_THAT(refusal(before_head("if (!training()) x += 0.01 * cat({x.narrow(1, 1, 31), x.narrow(1, 31, 1)}, 1);")),
              HasSubstr("sees future tokens"));
  EXPECT_THAT(
      refusal(before_head("const Tensor seen = state(s / \"seen\", {32}); x += seen; assign(seen, x.mean({0, 1}));")),
      HasSubstr("train.cpp:15: the recipe trains during evaluation: it assigns to 'seen'"));
  EXPECT_THAT(refusal(before_head("x -= grad(square(x).sum(), x);")), HasSubstr("it takes a gradient"));
  EXPECT_THAT(refusal({"const int unused", "const Hyper<int> budget{\"time_budget\", 900};\nconst int unused"}),
              HasSubstr("cannot set time_budget"));
  EXPECT_THAT(refusal({"128}", "1024}"}), HasSubstr("fixes the steps"));
  write_file(folder_ / "outside.h", "", false);
  EXPECT_THAT(refusal({"#include <stdlib.h>",
                       fmt::format("#include <stdlib.h>\n#include \"{}\"", (folder_ / "outside.h").string())}),
              HasSubstr("cannot be committed"));
  shell(R"(sed -i -E 's/("steps": ?)30/\1300/' protocol.json .research/history.json)");
  EXPECT_THAT(refusal(kComment), HasSubstr("steps is 300, not 30"));
  // A look back is no leak.
  EXPECT_NE(try_edit(before_head("x += 0.01 * cat({x.narrow(1, 0, 1), x.narrow(1, 0, 31)}, 1);"))["status"], "crash");
}

TEST_F(Research, LessCodeIsKeptIfTheResultIsEqual) {
  init();
  const Json same = try_edit(kLessCode);
  EXPECT_EQ(verdict(same), "keep simpler");
  EXPECT_EQ(same["runs"], 0);
  EXPECT_EQ(verdict(try_edit({" * (1 - clock.progress) *", " * 0.1 *"})), "discard loss");
  // An addition that does nothing goes in by a gain, and comes out as a simplification.
  edit({"  return boost", "  x = x + 0 * tanh(x) + 0 * square(x);\n  return boost"});
  EXPECT_EQ(verdict(try_edit(kGain)), "keep gain");
  const Json equal = try_edit({"  x = x + 0 * tanh(x) + 0 * square(x);\n", ""});
  EXPECT_EQ(verdict(equal), "keep simpler");
  EXPECT_EQ(equal["runs"], 4);
  EXPECT_THAT(read_file(root() / "results.tsv"), testing::EndsWith("\tkeep\tan idea [simpler]\n"));
  expect_agreement();
}

TEST_F(Research, TheSingleRuleLetsOneRunDecide) {
  const double baseline = init({"--rule", "single"})["val_bpb"];
  const Json slight = try_edit({"\"lr\", 0.002", "\"lr\", 0.002001"});
  EXPECT_EQ(verdict(slight), "keep gain");
  EXPECT_EQ(slight["runs"], 1);
  EXPECT_EQ(slight["best_val_bpb"], baseline);
  EXPECT_LT(-slight["change"].get<double>(), slight["noise"].get<double>() / 2);
  EXPECT_EQ(try_edit({"0.002001", "0.002"})["status"], "discard");
  EXPECT_EQ(verdict(try_edit({"0.002001", "0.002002"}, 0, {"--rule", "noise"})), "discard no-gain");
}

TEST_F(Research, UnderATimeBudgetTheClockCannotBeStretchedAndHopelessRunsEndEarly) {
  const double speed = init({"--time-budget", "1", "--set", "lr=0.01"})["baseline"]["tokens_per_second"];
  const Json hopeless = try_edit({"\"lr\", 0.01", "\"lr\", 0"});
  EXPECT_EQ(verdict(hopeless), "discard hopeless");
  EXPECT_GT(hopeless["change"], 0);
  EXPECT_EQ(shell("cat .research/rounds/1/run-*/result.json | grep -o '\"status\":\"[a-z]*\"'"),
            R"("status":"stopped")");
  if (kIsSanitized) return;  // Their stretched deadlines would need a very long step.
  const Json stretched = try_edit({"128}", fmt::format("{:.0f}}}", 6 * speed)}, 1);
  EXPECT_THAT(stretched["reason"], HasSubstr("where the protocol allows 1"));
}

TEST_F(Research, DescriptionsStayText) {
  init();
  const std::vector<std::string> descriptions{"=SUM(A1)\tb\r\nc", "\"<script>alert(1)</script> & $(touch x) `id`",
                                              "--help \x1b[31m\xff é\u2028z"};
  for (const std::string& description : descriptions) {
    edit(kComment);
    const ProcessResult result = run_process(research({"try", "--message=" + description}), 600);
    EXPECT_EQ(split(trimmed(result.output), '\n').size(), 6U) << result.output << result.errors;
    EXPECT_THAT(result.output, Not(HasSubstr("\x1b")));
  }
  expect_agreement();
  EXPECT_THAT(split(shell("cut -f5 results.tsv"), '\n'),
              ElementsAre("description", "baseline", "'=SUM(A1) b c", "'" + descriptions[1], "'--help \uFFFD é z"));
  const Json rounds = status()["rounds"];
  EXPECT_EQ(rounds[1]["description"].get<std::string>(), descriptions[0]);
  EXPECT_EQ(shell("git log -1 --format=%B " + rounds[2]["commit"].get<std::string>()), descriptions[1] + "\n");
  EXPECT_THAT(read_file(root() / "report.html"), AllOf(HasSubstr("&#60;script&#62;"), Not(HasSubstr("<script"))));
  EXPECT_FALSE(std::filesystem::exists(root() / "x"));
}

TEST_F(Research, NoEditIsLostAndNothingOutsideIsTouched) {
  init();
  // The workspace lies in another repository, to which the caller's variables point.
  shell("git init --quiet ..; echo mine >../mine.txt; git -C .. add mine.txt");
  const std::string outer = "cd ../.git; find . -type f -exec cksum {} + | sort", before = shell(outer);
  shell("echo thoughts >notes.md; echo 'constexpr double kShare = 0.3;' >share.h; echo 'my row' >>results.tsv");
  edit({"using namespace", "#include \"share.h\"\nusing namespace"});
  edit({"lr * (1", "kShare * lr * (1"});
  const std::string idea = recipe();
  // By habit an agent commits first.
  shell("git commit --quiet -am mine; echo a >other.txt; git add other.txt; git commit --quiet -m other");
  shell("echo '// mine' >scratch.h");
  const Json loss = json_of(with(research({"try", "-m", "slower"}),
                                 {{"GIT_DIR", folder_ / ".git"}, {"GIT_INDEX_FILE", folder_ / ".git/index"}}));
  EXPECT_EQ(verdict(loss), "discard loss");
  EXPECT_EQ(shell("git status --porcelain; cat .research/results-*.tsv | tail -1"),
            "?? notes.md\n?? scratch.h\n?? share.h\nmy row");
  shell("git reflog expire --expire=now --all; git gc --quiet --prune=now");
  EXPECT_EQ(recipe(), kRecipe);
  EXPECT_THAT(read_file(root() / "report.html"), HasSubstr("kShare = 0.3"));
  EXPECT_EQ(shell("git show " + loss["commit"].get<std::string>() + ":train.cpp") + "\n", idea);
  EXPECT_THAT(shell("cat .research/rounds/1/run-*.log"), HasSubstr("val_bpb:"));
  shell("git apply .research/rounds/1/change.diff; test -f share.h");
  EXPECT_EQ(recipe(), idea);

  // An edit made during a round stays, and a commit of other files stays on the branch.
  shell("git add notes.md; git commit --quiet -m notes");
  environment_["HOOK"] = fmt::format("echo '// later' >>'{}'", (root() / "train.cpp").string());
  const Json again = json_of(research({"try", "-m", "again"}));
  EXPECT_THAT(again["details"], HasSubstr("train.cpp changed during the round"));
  EXPECT_THAT(recipe(), AllOf(testing::StartsWith(idea), HasSubstr("// later")));
  EXPECT_EQ(shell("git log --format=%s"), "notes\nReturn to the best recipe\nother\nmine\nbaseline");
  EXPECT_EQ(shell(outer), before);

  // A gain goes on top of the user's own commit of it.
  environment_.erase("HOOK");
  write_file(root() / "train.cpp", replace_all(kRecipe, kGain.first, kGain.second), false);
  shell("git commit --quiet -am faster");
  const Json gain = json_of(research({"try", "-m", "kept"}));
  EXPECT_EQ(shell("git log -3 --format=%s; git status --porcelain"), "kept\nfaster\nnotes\n?? scratch.h\n?? share.h");
  EXPECT_THAT(shell("git rev-parse HEAD"), testing::StartsWith(gain["commit"].get<std::string>()));

  // Nor does a new campaign in the same folder lose any of that.
  shell("echo 'My rule.' >>program.md");
  init({"--overwrite"});
  EXPECT_EQ(shell("git log -2 --format=%s; tail -1 .research/program.md.*"), "baseline\nkept\nMy rule.");
}

}  // namespace
}  // namespace scoria
