// Whose fault a failure is.
#include "base/environment.h"
#include "tools/jobs/failures.h"
#include "tools/jobs/fixture.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST_F(Jobs, EveryFailureHasAClassAndOnlyNewOnesFailTheRun) {
  const std::string excused = R"(job = [
    { name = "clean", command = "true" },
    { name = "flaky", retries = 2, command = "test $SCORIA_ATTEMPT = 2" },
    { name = "marked", unstable = true, retries = 1, command = "false" },
    { name = "old", command = "echo error: 2 is not 3, after $$ ms; false" },
    { name = "blocked", needs = "marked", command = "true" },)";
  run(excused + R"({ name = "worse", command = "echo FAILED test_a; echo done; false" }])", 1,
      {"--out", "trunk/shard-1"});
  auto results = run(excused + "]", 0, {"--baseline", "trunk"});
  EXPECT_EQ(verdict(results["clean"]), "passed - 1");
  EXPECT_EQ(verdict(results["flaky"]), "passed flaky 2");
  EXPECT_EQ(verdict(results["marked"]), "failed unstable 2");
  EXPECT_EQ(verdict(results["old"]), "failed broken-trunk 1");
  EXPECT_EQ(verdict(results["blocked"]), "skipped - 0");
  EXPECT_THAT(read_file(folder_ / "out/junit.xml"),
              AllOf(HasSubstr(R"(failures="0" errors="0")"), HasSubstr("broken-trunk: exited")));
  results = run(excused + R"({ name = "worse", command = "echo FAILED test_a; echo FAILED test_b; echo done; false" },
                             { name = "typo", command = ["no-such-program"] }, { name = "lines", command = "false\ntrue" }])",
                1, {"--baseline", "trunk"});
  for (const char* name : {"worse", "typo", "lines"}) EXPECT_EQ(verdict(results[name]), "failed new 1") << name;
  EXPECT_THAT(results["typo"]["reason"], HasSubstr("cannot start no-such-program"));
}

TEST_F(Jobs, ARunThatLeftTheCodeUncheckedFails) {
  const std::string text = R"(job = [{ name = "lint", command = "true" },
    { name = "build", matrix.n = [1, 2], command = "echo error: no; test {n} = 1" },
    { name = "test", needs = "build", command = "true" }])";
  run(text, 1, {"--out", "trunk"});
  EXPECT_EQ(run(text, 1, {"--baseline", "trunk"})["test"]["reason"], "it needs 'build (2)', which failed");
  EXPECT_THAT(read_file(folder_ / "out/junit.xml"), HasSubstr(R"(failures="0" errors="1")"));
  EXPECT_THAT(read_file(folder_ / "out/summary.md"), testing::StartsWith("# jobs.toml failed"));
  run("job = [{ name = 'a', unstable = true, command = 'false' }, { name = 'b', needs = 'a', command = 'true' }]", 1);
  const std::string skipped = "[[job]]\nname = 'a'\nonly = 'gpu'\ncommand = 'true'\n";
  run(skipped, 1);
  run(skipped, 1, {"--shard", "1/2"});
  EXPECT_TRUE(run(skipped + "[[job]]\nname = 'b'\ncommand = 'true'", 0, {"--shard", "1/2"}).contains("a"));
}

TEST_F(Jobs, AHangIsExcusedOnlyIfItCameJustAsFar) {
  environment_["SCORIA_TIMEOUT_SCALE"] = "1";
  const auto hanging = [](const char* output) {
    return fmt::format(R"(defaults.timeout = 0.5
      job = [{{ name = "same", command = "echo Test 1; sleep 900" }}, {{ name = "silent", command = "sleep 900" }},
             {{ name = "earlier", command = "{}; sleep 900" }}])",
                       output);
  };
  run(hanging("echo Test 1; echo Test 2; echo Test 3"), 1, {"--out", "trunk", "--slots", "3"});
  auto results = run(hanging("echo Test 1"), 1, {"--baseline", "trunk", "--slots", "3"});
  EXPECT_EQ(verdict(results["same"]), "failed broken-trunk 1");
  for (const char* name : {"silent", "earlier"}) EXPECT_EQ(verdict(results[name]), "failed new 1") << name;
}

TEST_F(Jobs, AFullDiskIsNotTheJobsFault) {
  const std::vector<std::string> on_small_disk{
      "unshare", "-rm", "sh", "-c", R"(mount -t tmpfs -o size=1m none out && exec "$@")", "sh"};
  make_directories(folder_ / "out");
  if (!run_process({on_small_disk, {}, folder_.path()}, 60).succeeded())
    GTEST_SKIP() << "this user cannot mount a small disk";
  put(folder_ / "jobs.toml", "job = [{ name = 'a', command = 'head -c 2000000 /dev/zero' }]");
  Command command = jobs({"run", "jobs.toml", "--out", "out"});
  command.arguments.insert(command.arguments.begin(), on_small_disk.begin(), on_small_disk.end());
  EXPECT_EQ(verdict(by_name(result_of(command, 1))["a"]), "failed infrastructure 1");
}

TEST(Signature, IgnoresAccidentsButNotValuesOrTheEnding) {
  const auto signature = [](const std::string& log, const char* directory = "/a",
                            const char* ending = "exited with status 1") {
    jobs::Attempt attempt{.ending = ending};
    jobs::describe_failure(log, directory, attempt);
    return attempt.signature;
  };
  EXPECT_EQ(
      signature("2026-01-02 10:00:01 ==12==ERROR at 0x7f12345678 in /one/x.cpp, /tmp/ab/y (12 ms)\n1 failed in 3.1s",
                "/one"),
      signature("noise\n2026-03-04 9:30:59 ==987==ERROR at 0x55aaaaaaaa in /two/x.cpp, /tmp/cd/y (7 ms)\n1 failed in "
                "10.25s\n",
                "/two"));
  EXPECT_NE(signature("expected 3, got 4\nend"), signature("expected 3, got 5\nend"));
  EXPECT_NE(signature("FAILED test_1"), signature("FAILED test_2"));
  EXPECT_NE(signature(""), signature("", "/a", "timed out"));
}

class SickGpu : public Jobs {
 protected:
  // The job fails on the first GPU, as it would if that were sick.
  static constexpr const char* kJob = "job = [{ name = 'a', command = 'test $ROCR_VISIBLE_DEVICES != 0' }]";

  void emulate(const std::vector<std::string>& gpus) {
    use_gpus(std::vector<SyntheticGpu>(gpus.size()));
    environment_ = emulating(gpus.size() == 1 ? gpus[0] : gpus[0] + " " + gpus[1], "masks");
    environment_["SCORIA_HOME"] = scoria_home();
  }
  Json slots(const Arguments& more = {}) const {
    Arguments arguments{"slots"};
    arguments.insert(arguments.end(), more.begin(), more.end());
    return result_of(jobs(arguments), 0)["slots"];
  }
};

TEST_F(SickGpu, IsQuarantinedItsJobMovesAndItCanBeReleased) {
  emulate({"gfx90a,miscounts", "gfx90a"});
  const Json job = run(kJob, 0)["a"];
  EXPECT_EQ(verdict(job), "passed infrastructure 2");
  EXPECT_THAT(job["tries"][1]["slots"], ElementsAre(SyntheticMachine::key(1)));
  EXPECT_THAT(column<std::string>(slots(), "state"), ElementsAre("quarantined", "free"));
  EXPECT_THAT(slots()[0]["quarantine"], AllOf(HasSubstr("matmul_wrong"), HasSubstr("after the job 'a'")));
  EXPECT_THAT(problem_codes(machine_->json({"doctor", "--level", "0"})), ElementsAre("gpu_quarantined"));
  EXPECT_EQ(verdict(run(kJob, 0)["a"]), "passed - 1");
  EXPECT_THAT(column<std::string>(slots({"--release", "0"}), "state"), ElementsAre("free", "free"));
}

TEST_F(SickGpu, ThatIsTheLastOneLeavesJobsThatCouldNotRun) {
  emulate({"gfx90a,miscounts"});
  EXPECT_EQ(verdict(run(kJob, 1)["a"]), "failed infrastructure 1");
  EXPECT_THAT(read_file(folder_ / "out/junit.xml"), HasSubstr(R"(<error type="infrastructure")"));
  EXPECT_THAT(run_process(jobs({"exec", "true"}), 60).errors, HasSubstr("quarantined"));
}

TEST_F(SickGpu, ThatHasFallenOffTheBusIsQuarantinedToo) {
  emulate({""});
  run_process(jobs({"exec", "sh", "-c", R"(mv "$0" "$0.gone"; false)", machine_->node(2)}), 300);
  std::filesystem::rename(machine_->node(2) += ".gone", machine_->node(2));
  EXPECT_THAT(slots()[0]["quarantine"], HasSubstr("it has vanished"));
}

TEST_F(SickGpu, IsFoundAfterExecToo) {
  emulate({"gfx90a,miscounts", "gfx90a"});
  EXPECT_EQ(run_process(jobs({"exec", "--gpus", "2", "false"}), 300).exit_code, 1);
  EXPECT_THAT(column<std::string>(slots(), "state"), ElementsAre("quarantined", "free"));
}

TEST_F(SickGpu, IsNotMadeOfASoundOneOrOfOneThatCannotBeChecked) {
  emulate({"gfx90a", "gfx90a"});
  EXPECT_EQ(verdict(run(kJob, 1)["a"]), "failed new 1");
  environment_.erase("SCORIA_GPU_LIBRARIES");
  EXPECT_THAT(run_process(jobs({"run", "jobs.toml"}), 300).errors, HasSubstr("could not be checked after a failure"));
  EXPECT_THAT(column<std::string>(slots(), "state"), ElementsAre("free", "free"));
}

}  // namespace
}  // namespace scoria
