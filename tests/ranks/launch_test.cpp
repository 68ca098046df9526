// How ranks start and end.
#include <csignal>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>

#include "base/text.h"
#include "fleet/ranks.h"
#include "ranks/members.h"
#include "support/hosts.h"
#include "support/machines.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

TEST(Launch, RanksKnowTheirPlacesAndShareOneTarget) {
  const ProcessResult result = run(members(3, "describe"));
  ASSERT_THAT(result, Passes());
  const int rows = 512 * static_cast<int>(ceil_div(std::max(usable_cpus() / 3, 1), 2));
  for (int rank = 0; rank < 3; ++rank)
    EXPECT_THAT(result.output, HasSubstr(fmt::format(
                                   "rank {0} of 3, local {0} of 3, ;b;cc; cpu rows {1}, child false\n", rank, rows)));
  EXPECT_EQ(result.errors, "");
}

TEST(Launch, ALoneProcessInABatchScriptIsOneRankWithoutMpi) {
  const ProcessResult result =
      run(member("describe"), {{"SLURM_NTASKS", "8"}, {"SLURM_PROCID", "0"}, {"LD_DEBUG", "files"}});
  EXPECT_THAT(result.output, StartsWith("rank 0 of 1, local 0 of 1"));
  EXPECT_THAT(result.errors, AllOf(HasSubstr("libc.so"), Not(HasSubstr("libmpi"))));
}

TEST(Launch, SlurmTasksThatMpiDoesNotConnectAreRefusedWithTheLineThatWorks) {
  const ProcessResult result = run(member("describe"), {{"SLURM_STEP_NUM_TASKS", "4"}, {"SLURM_PROCID", "0"}});
  EXPECT_EQ(result.exit_code, 2);
  EXPECT_THAT(result.errors, HasSubstr("Slurm started 4 tasks, but MPI connects 1"));
  EXPECT_THAT(result.errors,
              HasSubstr(fmt::format("\nsrun --mpi=pmix --ntasks=4 {} describe cpu\n", member("").arguments[0])));
}

TEST(Launch, MpirunInsideASlurmStepCountsForItself) {
  Command command = member("all-refuse");
  command.arguments.insert(command.arguments.begin(), {*find_mpirun(), "--allow-run-as-root", "--oversubscribe",
                                                       "--mca", "pml", "ob1", "--mca", "btl", "self,sm", "-n", "2"});
  const ProcessResult result = run(command, {{"SLURM_STEP_NUM_TASKS", "5"}});
  EXPECT_EQ(result.exit_code, 2);
  EXPECT_EQ(std::ranges::count(split(result.errors, '\n'), "error: the input is bad"), 1) << result.errors;
}

TEST(Launch, ARefusalOfAllRanksIsPrintedOnceAndAlone) {
  const ProcessResult joined = run(members(3, "all-refuse"));
  EXPECT_EQ(joined.exit_code, 2);
  EXPECT_EQ(joined.errors, "error: the input is bad\n");
  const ProcessResult early = run(members(3, "refuse-early"));
  EXPECT_EQ(early.exit_code, 2);
  EXPECT_EQ(early.errors, "error: the flag is bad\n");
}

TEST(Launch, AnErrorOnOneRankEndsTheJobAndNamesIt) {
  const ProcessResult result = run(members(3, "one-fails"));
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_EQ(result.errors, fmt::format("error: rank 2 on {}: the disk is full\n", host_name()));
}

TEST(Launch, ADeadRankIsNamed) {
  const ProcessResult result = run(members(3, "one-dies"));
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_EQ(result.errors, fmt::format("error: rank 2 on {} was ended by signal 9 (Killed)\n", host_name()));
}

TEST(Launch, AStoppedRankIsNamedAtTheTimeout) {
  const ProcessResult result = run(members(3, "one-stops"));
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.errors, StartsWith(fmt::format("error: no answer from rank 2 on {} after 0.30 s", host_name())));
}

TEST(Launch, ARankThatLeavesEarlyIsNamed) {
  if (!is_full_run()) GTEST_SKIP() << "only in a full run";
  EXPECT_THAT(run(members(3, "one-leaves")).errors, HasSubstr(fmt::format("rank 2 on {} has finished", host_name())));
}

TEST(Launch, AnInterruptReachesEveryRankInTimeToSave) {
  for (const int signal : is_full_run() ? std::vector{SIGINT, SIGTERM} : std::vector{SIGINT}) {
    const TemporaryDirectory folder;
    Process job(with(members(2, "interrupted"), {{"READY_FILE", folder / "ready"}}), 120);
    ASSERT_TRUE(eventually([&] { return std::filesystem::exists(folder / "ready"); }));
    job.send_signal(signal);
    const ProcessResult result = job.wait();
    EXPECT_THAT(result, Passes());
    for (const int rank : {0, 1})
      EXPECT_THAT(result.output, HasSubstr(fmt::format("rank {} saved after signal {}", rank, signal)));
  }
}

// The addresses, as the kernel spells them, at which processes with READY_FILE=`mark` listen.
std::vector<std::string> listening_addresses(const std::string& mark) {
  std::set<std::string> sockets;
  std::error_code error;
  for (const auto& process : std::filesystem::directory_iterator("/proc")) {
    std::stringstream environment;
    environment << std::ifstream(process.path() / "environ").rdbuf();
    if (environment.str().find("READY_FILE=" + mark) == std::string::npos) continue;
    for (const auto& file : std::filesystem::directory_iterator(process.path() / "fd", error))
      sockets.insert(std::filesystem::read_symlink(file, error));
  }
  std::vector<std::string> addresses;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream lines(table);
    for (std::string line; std::getline(lines, line);) {
      std::istringstream words(line);
      const std::vector<std::string> fields(std::istream_iterator<std::string>(words), {});
      if (fields.at(3) == "0A" && sockets.contains("socket:[" + fields.at(9) + "]"))
        addresses.push_back(split(fields[1], ':')[0]);
    }
  }
  return addresses;
}

TEST(Launch, LocalRanksListenOnlyOnTheLoopback) {
  const TemporaryDirectory folder;
  Process job(with(members(2, "interrupted"), {{"READY_FILE", folder / "ready"}}), 120);
  ASSERT_TRUE(eventually([&] { return std::filesystem::exists(folder / "ready"); }));
  EXPECT_THAT(
      listening_addresses(folder / "ready"),
      AllOf(Not(testing::IsEmpty()), testing::Each(testing::AnyOf("0100007F", "00000000000000000000000001000000"))));
  job.send_signal(SIGINT);
  EXPECT_THAT(job.wait(), Passes());
}

TEST(Launch, ListedGpusAreLeasedAndTooManyAreRefused) {
  const SyntheticMachine machine({{}, {}, {}});
  Environment environment = emulating("gfx90a gfx90a gfx90a", "masks");
  environment.insert({{"SCORIA_SYSROOT", machine.root()}, {"SCORIA_LOCK_DIR", machine / "locks"}});
  EXPECT_THAT(run(members(2, "slots", "auto"), environment).output,
              testing::MatchesRegex("hip on 0000:1.:00.0,0000:1.:00.0\n"));
  const ProcessResult greedy = run(members(4, "slots", "auto"), environment);
  EXPECT_EQ(greedy.exit_code, 2);
  EXPECT_THAT(greedy.errors, HasSubstr("4 ranks need as many GPUs of one kind, but this machine has 3 GPUs"));
}

TEST(Launch, AJobSpansTwoHosts) {
  if (const std::string obstacle = obstacle_to_hosts(); !obstacle.empty()) GTEST_SKIP() << obstacle;
  const ProcessResult result = run_on_two_hosts(member("every-kind"), 2, 120);
  EXPECT_THAT(result, Passes());
  EXPECT_EQ(result.output, "all are right\n");
  if (!is_full_run()) return;
  EXPECT_THAT(run_on_two_hosts(member("describe"), 2, 120).output, HasSubstr("rank 3 of 4, local 1 of 2"));
  EXPECT_THAT(run_on_two_hosts(member("one-stops"), 1, 120).errors, HasSubstr("no answer from rank 1 on node1"));
}

}  // namespace
}  // namespace scoria
