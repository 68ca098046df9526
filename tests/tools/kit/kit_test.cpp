#include "base/environment.h"
#include "base/text.h"
#include "support/machines.h"
#include "support/runs.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Kit : public Runs {
 protected:
  // It is moved after it is made, as on its way to another machine.
  void make(const std::string& target, Arguments flags, const Environment& environment = {}) const {
    flags.insert(flags.begin(), {"kit", "make", target, "--out", folder_ / "made"});
    const ProcessResult result = run_process(with(scoria_command(flags), environment), 3000);
    if (!result.succeeded()) fail("{}", result.errors);
    std::filesystem::rename(folder_ / "made", folder_ / "my kit");
  }

  Arguments tiny(const Arguments& more = {}) const {
    Arguments flags{"--data", folder_ / "data",     "--depth", "1", "--seq-len", "16", "--batch-size",
                    "2",      "--total-batch-size", "64"};
    flags.insert(flags.end(), more.begin(), more.end());
    return flags;
  }

  // With no compiler, no cache and no Python.
  ProcessResult visit(Arguments flags, Environment environment = {}) const {
    flags.insert(flags.begin(), {folder_ / "my kit/bin/scoria", "kit", "run", folder_ / "out"});
    environment.insert_or_assign("SCORIA_CXX", "/bin/false");
    environment.insert({{"SCORIA_HOME", folder_ / "home"}, {"PATH", "/nonexistent"}});
    return run_process(with({flags}, environment), 3000);
  }

  Json report() const { return Json::parse(read_file(folder_ / "out/report.json")); }

  std::vector<std::string> stages() const {
    std::vector<std::string> all;
    for (const Json& stage : report()["stages"].get<std::vector<Json>>())
      all.push_back(stage.value("name", "") + " " + stage.value("status", ""));
    return all;
  }

  // It answers the probe, and then runs `script`, which gets the twin's flags.
  Path python_that(const std::string& script) const {
    const Path file = folder_ / "python";
    write_file(file,
               "#!/bin/sh\n[ \"$1\" = -c ] && echo '{\"version\": \"2.9\", \"kind\": \"cpu\"}' && exit\n" + script,
               false);
    std::filesystem::permissions(file, std::filesystem::perms::owner_all);
    return file;
  }
};

class CpuKit : public Kit {
  void SetUp() override {
    if (kIsSanitized) GTEST_SKIP() << "a bundle has no sanitizer's library";
    Kit::SetUp();
  }
};

TEST_F(CpuKit, RunsEveryStageAndReportsWithoutAPathOfTheMachine) {
  if (!is_full_run()) GTEST_SKIP() << "it needs a full run";
  write_file(folder_ / "job.toml",
             "[model]\ndim = 32\nn_layers = 1\nn_heads = 2\nn_kv_heads = 2\nvocab_size = 300\n[training]\nsteps = "
             "2\nseq_len = 16\n",
             false);
  make("cpu", tiny({"--job", folder_ / "job.toml", "--rec"}));
  const ProcessResult result = visit({});
  EXPECT_TRUE(result.succeeded()) << result.errors;
  EXPECT_THAT(stages(), ElementsAre("machine passed", "own skipped", "self-test passed", "tuned passed",
                                    "kernels passed", "peer skipped", "job passed", "rec passed"));
  const Json first = report();
  EXPECT_EQ(first["self_test"], "passed");
  EXPECT_EQ(first["commit"], release_commit());
  EXPECT_GT(first["tokens_per_second"], 0);
  EXPECT_EQ(first["peer_tokens_per_second"], nullptr);
  EXPECT_THAT(column<std::string>(first["kernels"], "name"), Contains(testing::StartsWith("attention_backward")));
  EXPECT_GT(first["kernels"][0]["roofline_seconds"], 0);
  EXPECT_EQ(first["job"]["losses"].size(), 2);

  // A second visit, whose peer takes 0.5 s a step when eager, after a slow start, and otherwise fails.
  const Path python = python_that(
      R"(case "$*" in *eager*) echo '{"step_seconds": [9, 9, 0.5, 0.4, 0.6]}' ;; *) echo "$1 broke" >&2; exit 1 ;; esac)");
  EXPECT_TRUE(visit({"--only", "tuned,peer", "--python", python}).succeeded());
  EXPECT_EQ(report()["peer_tokens_per_second"], 128);
  EXPECT_DOUBLE_EQ(report()["ratio_to_peer"], report()["tokens_per_second"].get<double>() / 128);
  EXPECT_THAT(read_file(folder_ / "out/report.md"),
              AllOf(HasSubstr("did not finish and may be faster"), HasSubstr("KIT/share"),
                    Not(HasSubstr(folder_.path().string()))));
  EXPECT_EQ(Json::parse(read_file(folder_ / "out/report.1.json")), first);

  // One stage hangs and another fails.
  std::filesystem::remove(folder_ / "my kit/share/scoria/kit/job.toml");
  EXPECT_EQ(visit({"--only", "peer,job,rec", "--time-limit", "12", "--python", python_that("exec /bin/sleep 1000")})
                .exit_code,
            1);
  EXPECT_THAT(stages(), ElementsAre("machine passed", "peer failed", "job failed", testing::StartsWith("rec ")));
  EXPECT_THAT(report()["stages"][1]["reason"].get<std::string>(), HasSubstr("its time ran out"));

  const ProcessResult unknown = visit({"--only", "bench"});
  EXPECT_EQ(unknown.exit_code, 2);
  EXPECT_THAT(unknown.errors,
              HasSubstr("this kit's stages are machine, own, self-test, tuned, kernels, peer, job, rec"));
  EXPECT_EQ(visit({"--only", "own"}).exit_code, 1) << "nothing was checked";
}

TEST_F(Kit, BadInputIsRefusedBeforeAnythingIsCompiled) {
  for (const auto& [flags, cause] :
       std::vector<std::pair<Arguments, std::string>>{{{"rx9070"}, "expected cpu, an AMD target"},
                                                      {{"sm_90", "--job", "absent.toml"}, "absent.toml"},
                                                      {{"sm_90", "--batch-size", "3"}, "not a multiple"}}) {
    Arguments all{"kit", "make", "--out", folder_ / "made", "--data", folder_ / "data"};
    all.insert(all.end(), flags.begin(), flags.end());
    const ProcessResult result = run_scoria(all);
    EXPECT_EQ(result.exit_code, 2);
    EXPECT_THAT(result.errors, HasSubstr(cause));
  }
  EXPECT_THAT(run_scoria({"kit", "run", folder_ / "out"}).errors, HasSubstr("is in no kit"));
}

class GpuKit : public Kit, public testing::WithParamInterface<std::string> {
  void SetUp() override {
    if (!is_full_run() || kIsSanitized) GTEST_SKIP() << "for the release build of a full run";
    Kit::SetUp();
  }
};

TEST_P(GpuKit, PassesOnTheEmulator) {
  make(GetParam(), tiny(), emulating(GetParam()));
  const ProcessResult result = visit({}, emulating("gfx90a sm_89 " + GetParam()));
  EXPECT_TRUE(result.succeeded()) << result.errors;
  EXPECT_THAT(stages(), ElementsAre("machine passed", "own passed", "self-test passed", "tuned passed",
                                    "kernels passed", "peer skipped"));
  const Json told = report();
  EXPECT_EQ(told["card"], "Emulated " + GetParam());
  EXPECT_NEAR(told["gpt"]["own"]["losses"][1], told["gpt"]["tuned"]["losses"][1], 1e-2);
  EXPECT_THAT(column<bool>(told["methods"], "is_final"), AllOf(Not(testing::IsEmpty()), testing::Each(true)));
  EXPECT_THAT(read_file(folder_ / "out/report.md"), AllOf(HasSubstr("BLASLt 1\\: "), HasSubstr("tile 128x128x"),
                                                          HasSubstr(told["driver"].get<std::string>())));

  EXPECT_EQ(visit({"--only", "own"}, emulating("gfx90a sm_89")).exit_code, 1);
  EXPECT_THAT(report()["stages"][0]["reason"].get<std::string>(), HasSubstr("needs a GPU of the target " + GetParam()));
}

class RealKit : public GpuKit {};

// The real machine code at the published shape, on a GPU that computes nothing. Every check must fail, and not for want
// of a kernel.
TEST_P(RealKit, LacksNoKernel) {
  make(GetParam(), {}, {{"SCORIA_CXX", ""}});
  EXPECT_EQ(visit({}, emulating(GetParam() + ",megabytes=81920", "hollow")).exit_code, 1);
  EXPECT_THAT(stages(), ElementsAre("machine passed", "own failed", "self-test failed", "tuned failed",
                                    "kernels failed", "peer skipped"));
  EXPECT_THAT(column<bool>(report()["methods"], "is_final"),
              AllOf(testing::SizeIs(testing::Gt(20)), testing::Each(true)));
  EXPECT_THAT(
      read_file(folder_ / "out/report.json") + read_file(folder_ / "out/log.txt"),
      AllOf(Not(HasSubstr("must be compiled")), Not(HasSubstr("find a kernel")), Not(HasSubstr("load kernels"))));
}

INSTANTIATE_TEST_SUITE_P(Targets, GpuKit, testing::Values("sm_90", "gfx1201"),
                         [](const auto& test) { return test.param; });
INSTANTIATE_TEST_SUITE_P(Targets, RealKit, testing::Values("sm_90", "gfx942"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace scoria
