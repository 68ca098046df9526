#include <csignal>

#include "fleet/messages.h"
#include "support/support.h"

namespace scoria {
namespace {

using testing::HasSubstr;

TEST(Process, CapturesBothStreamsAndTheStatus) {
  const ProcessResult result = run_process(
      {.arguments = {"sh", "-c", "echo $WORD; pwd >&2; exit 3"}, .environment = {{"WORD", "a;b"}}, .directory = "/"},
      60);
  EXPECT_EQ(result.output, "a;b\n");
  EXPECT_EQ(result.errors, "/\n");
  EXPECT_EQ(result.ending(), "exited with status 3");
}

TEST(Process, CapturesAllThatSeveralChildrenWriteAtOnce) {
  const ProcessResult result = run_process(
      {{"sh", "-c", "for child in 1 2 3 4; do for n in $(seq 20000); do echo out; echo e >&2; done & done; wait"}}, 60);
  EXPECT_EQ(result.output.size(), 4 * 20000 * 4);
  EXPECT_EQ(result.errors.size(), 4 * 20000 * 2);
}

TEST(Process, IsKilledAtItsDeadline) {
  const ProcessResult result = run_process({.arguments = {"sleep", "600"}}, 0.05);
  EXPECT_TRUE(result.timed_out);
  EXPECT_EQ(result.signal, SIGKILL);
}

TEST(Process, TakesWhatItLeftBehindWithIt) {
  const ProcessResult result = run_process({{"sh", "-c", "setsid sleep 600 & echo $!"}}, 60);
  EXPECT_TRUE(result.succeeded());
  EXPECT_TRUE(has_ended(std::stoi(result.output)));
}

TEST(Process, GetsItsWholeGraceWhenItIsDestroyed) {
  const TemporaryDirectory folder;
  {
    const Process process(
        {.arguments = {"sh", "-c", "trap 'sleep 0.8; : > saved; exit' TERM; { : > ready; exec sleep 600; } & wait"},
         .directory = folder.path(),
         .grace_seconds = 30},
        60);
    ASSERT_TRUE(eventually([&] { return std::filesystem::exists(folder / "ready"); }));
  }
  EXPECT_TRUE(std::filesystem::exists(folder / "saved"));
}

TEST(Messages, AnErrorBeginsItsLine) {
  EXPECT_EQ(error_in("lib: runtime error: other\nerror: ours\nThe remedy.\n"), "ours\nThe remedy.\n");
  EXPECT_EQ(error_in("runtime error: other\n"), "");
}

TEST(Process, HasAKeeperThatIsNotMistakenForItsParent) {
  EXPECT_EQ(run_process({{"sh", "-c", R"(cat /proc/$PPID/comm /proc/$PPID/cmdline | tr -d '\0')"}}, 60).output,
            "keeper\nkeeper");
}

TEST(Process, StartsWithTheUsualSignals) {
  (void)std::signal(SIGPIPE, SIG_IGN);
  EXPECT_EQ(run_process({{"sh", "-c", "kill -PIPE $$"}}, 60).signal, SIGPIPE);
}

TEST(Process, NamesAMissingProgram) {
  EXPECT_THAT(error_of([] { run_process({.arguments = {"/no/such/program"}}, 60); }),
              HasSubstr("cannot start /no/such/program: No such file"));
}

}  // namespace
}  // namespace scoria
