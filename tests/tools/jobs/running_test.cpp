// Slots, process trees, and runs that are cut short.
#include <csignal>
#include <set>

#include "base/text.h"
#include "fleet/system_files.h"
#include "support/text.h"
#include "tools/jobs/fixture.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

std::string numbers_to(int count) {
  std::string list;
  for (int number = 0; number < count; ++number) list += fmt::format("{},", number);
  return "[" + list + "]";
}

// A job fails if it finds another in one of its slots.
constexpr const char* kClaimSlots = R"(command = '''
  IFS=,
  for slot in $SCORIA_SLOTS; do mkdir busy-$slot; done
  echo "$SCORIA_JOB" >> started
  for slot in $SCORIA_SLOTS; do rmdir busy-$slot; done''')";

// One process in the job's group, and one that has left its group and its parent, and ignores SIGTERM.
constexpr const char* kTree =
    R"(sleep 900 & echo $! >> pids; (setsid sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 900' &); )";

class Running : public Jobs {
 protected:
  std::vector<std::string> lines_of(const std::string& file) const {
    return split(trimmed(read_tail(folder_ / file, 1 << 20)), '\n');
  }
  bool tree_is_gone() const {
    return std::ranges::all_of(lines_of("pids"), [](const std::string& id) { return has_ended(std::stoi(id)); });
  }
  std::vector<std::string> states() const {
    return column<std::string>(result_of(jobs({"slots"}), 0)["slots"], "state");
  }
};

TEST_F(Running, TwoRunnersNeverShareASlotAndLoseNoJob) {
  for (const bool has_gpus : {true, false}) {
    use_gpus(std::vector<SyntheticGpu>(has_gpus ? 8 : 0, {.hive = 7}));
    std::filesystem::remove(folder_ / "started");
    const int each = kIsSanitized ? 50 : 500;
    std::vector<Command> runners;
    for (const std::string name : {"a", "b"}) {
      put(folder_ / (name + ".toml"), fmt::format("[[job]]\nname = '{0}{{n}}'\nmatrix.n = {1}\n{2}\n[[job]]\nname = "
                                                  "'{0}-wide'\ngpus = 4\nneeds = '{0}20'\n{2}",
                                                  name, numbers_to(each), kClaimSlots));
      runners.push_back(jobs({"run", name + ".toml", "--slots", "8", "--json"}, name));
    }
    for (const ProcessResult& result : run_processes(runners, 800, 2)) {
      const Json report = Json::parse(result.output);
      EXPECT_EQ(by_name(report).size(), each + 1);
      EXPECT_THAT(column<std::string>(report["jobs"], "status"), Each("passed"));
    }
    const std::vector<std::string> started = lines_of("started");
    EXPECT_EQ(started.size(), 2 * each + 2);
    EXPECT_EQ(std::set(started.begin(), started.end()).size(), started.size());
  }
}

TEST_F(Running, AJobSeesOnlyItsGpusAndGetsTheCoresNearThem) {
  use_gpus({{.hive = 1}, {.hive = 2}, {.hive = 1}, {.hive = 2, .numa_node = 1}});
  const std::string near = std::to_string(allowed_cpus().back());
  for (int gpu = 0; gpu < 4; ++gpu) put(machine_->card(gpu) / "local_cpulist", near + ",9999\n");
  environment_ = {{"ROCR_VISIBLE_DEVICES", "3,2,1"}, {"HIP_VISIBLE_DEVICES", "0,1,2"}};
  const std::string show =
      "echo ${ROCR_VISIBLE_DEVICES-unset}/${HIP_VISIBLE_DEVICES-unset}/${CUDA_VISIBLE_DEVICES-unset}";
  auto results = run(
      fmt::format("job = [{{ name = 'two', gpus = 2, command = '{0}; grep Cpus_allowed_list /proc/self/status' }},\n"
                  "{{ name = 'none', gpus = 0, command = '{0}' }}]",
                  show),
      0);
  EXPECT_EQ(log_of(results["two"]), fmt::format("3,1/unset/unset\nCpus_allowed_list:\t{}\n", near));
  EXPECT_EQ(log_of(results["none"]), "/unset/\n");
}

TEST_F(Running, ASerialJobRunsAlone) {
  auto results = run(
      "job = [{ name = 'x', matrix.n = [1, 2, 3, 4], command = 'sleep 0.1' }, { name = 'early', command = 'true' },\n"
      "{ name = 'alone', serial = true, needs = 'early', command = 'sleep 0.1' }]",
      0, {"--slots", "8"});
  const double start = results["alone"]["tries"][0]["started"];
  for (const auto& [name, job] : results) {
    if (name != "alone")
      EXPECT_LE(job["tries"][0]["started"].get<double>() + job["seconds"].get<double>(), start + 1e-3) << name;
  }
}

TEST_F(Running, ATimeoutEndsTheWholeTreeEvenIfTheJobThenExitsWell) {
  environment_["SCORIA_TIMEOUT_SCALE"] = "1";
  auto results =
      run(fmt::format("[[job]]\nname = 'a'\ntimeout = 2\ncommand = '''trap 'exit 0' TERM; {}wait'''", kTree), 1);
  EXPECT_EQ(verdict(results["a"]), "failed new 1");
  EXPECT_EQ(results["a"]["reason"], "timed out");
  EXPECT_EQ(lines_of("pids").size(), 2);
  EXPECT_TRUE(tree_is_gone());
}

TEST_F(Running, AKilledOrInterruptedRunLeavesNothingBehindAndResumes) {
  use_gpus({{}});
  put(folder_ / "jobs.toml",
      fmt::format(
          "job = [{{ name = 'first', command = 'echo first >> started' }},\n"
          "{{ name = 'long', needs = 'first', command = '''test -e go && exit; trap 'exit 0' TERM; {}wait''' }}]",
          kTree));
  for (const int signal : {SIGKILL, SIGINT}) {
    std::filesystem::remove(folder_ / "pids");
    Process runner(jobs({"run", "jobs.toml", "--out", "out"}), 300);
    ASSERT_TRUE(eventually([&] { return lines_of("pids").size() == 2; }));
    EXPECT_THAT(states(), ElementsAre("leased"));
    EXPECT_THAT(run_process(jobs({"run", "jobs.toml", "--out", "out"}), 60).errors,
                HasSubstr("another runner is using it"));
    runner.send_signal(signal);
    EXPECT_FALSE(runner.wait().succeeded());
    EXPECT_TRUE(tree_is_gone());
    EXPECT_THAT(states(), ElementsAre("free"));
  }
  EXPECT_THAT(read_file(folder_ / "out/summary.md"), HasSubstr("1 passed, 1 not run yet"));
  append_to_file(folder_ / "out/journal.jsonl", R"({"name":"long","status":"pas)");
  put(folder_ / "go", "");
  EXPECT_THAT(column<std::string>(result_of(jobs({"run", "jobs.toml", "--out", "out"}), 0)["jobs"], "status"),
              ElementsAre("passed", "passed"));
  EXPECT_THAT(lines_of("started"), ElementsAre("first"));
  // A finished run is not resumed.
  result_of(jobs({"run", "jobs.toml", "--out", "out"}), 0);
  EXPECT_THAT(lines_of("started"), ElementsAre("first", "first"));
}

// Under a shell that outlives it, so that the test's own keeper cleans up nothing.
TEST_F(Running, AKilledRunnersOwnKeepersEndItsJobsAndLeases) {
  use_gpus({{}});
  put(folder_ / "jobs.toml", fmt::format("job = [{{ name = 'long', command = '''{}wait''' }}]", kTree));
  Command command = jobs({"run", "jobs.toml"});
  command.arguments.insert(command.arguments.begin(),
                           {"sh", "-c", R"(setsid "$@" & echo $! > runner; sleep 900)", "sh"});
  const Process shell(command, 300);
  ASSERT_TRUE(eventually([&] { return lines_of("pids").size() == 2 && !lines_of("runner").empty(); }));
  ASSERT_EQ(::kill(-std::stoi(lines_of("runner")[0]), SIGKILL), 0);
  // The lease must outlast the last of the tree.
  ASSERT_TRUE(eventually([&] { return states()[0] == "free"; }));
  EXPECT_TRUE(tree_is_gone());
}

TEST_F(Running, AnUnfinishedRunOfOtherJobsIsNotResumed) {
  const std::string text =
      "job = [{ name = 'a', command = 'echo a >> started' }, { name = 'b', needs = 'a', command = 'true' }]";
  run(text, 0);
  const std::string journal = read_file(folder_ / "out/journal.jsonl");
  put(folder_ / "out/journal.jsonl", journal.substr(0, journal.find(R"({"name":"b")")));
  run(replace_all(text, "echo a", "echo changed"), 0);
  EXPECT_THAT(lines_of("started"), ElementsAre("a", "changed"));
}

TEST_F(Running, ARunResumesOnlyWhileItsCodeIsUnchanged) {
  const std::string in_git = "git init -q .; echo built >.gitignore; git add check.sh; ";
  for (const auto& [before, change, resumes] : std::vector<std::tuple<std::string, std::string, bool>>{
           {"", "true", true},
           {"", "echo true >>check.sh", false},
           {"", "touch more.sh", false},
           {"", "echo true >>../tool.sh", false},
           {in_git + "touch built", "echo again >built; touch slurm-1.out", true},
           {in_git, "echo true >>check.sh", false},
           {in_git + "mkdir lib; touch lib/untracked", "rm lib/untracked", false}}) {
    std::filesystem::remove_all(folder_ / "project");
    const auto in_project = [&](Command command) {
      command.directory = folder_ / "project";
      return run_process(command, 60);
    };
    put(folder_ / "tool.sh", "");
    put(folder_ / "project/check.sh", "echo ran >>started\n");
    // The first time, the second job interrupts the runner, which is the parent of its keeper.
    put(folder_ / "project/jobs.toml",
        R"(job = [{ name = 'a', command = 'sh check.sh; sh ../tool.sh' }, { name = 'b', needs = 'a', command = """
      test -e cut && exit; touch cut; kill -INT $(sed -n 's/^PPid:[^0-9]*//p' /proc/$PPID/status); sleep 900""" }])");
    ASSERT_TRUE(in_project({{"sh", "-ec", before}}).succeeded());
    EXPECT_THAT(in_project(jobs({"run", "jobs.toml", "--out", "out"})).errors, HasSubstr("interrupted"));
    ASSERT_TRUE(in_project({{"sh", "-ec", change}}).succeeded());
    const ProcessResult again = in_project(jobs({"run", "jobs.toml", "--out", "out"}));
    EXPECT_TRUE(again.succeeded());
    EXPECT_EQ(lines_of("project/started").size(), resumes ? 1 : 2) << before << change << again.errors;
  }
}

TEST_F(Running, AJobThatPrintsAGigabyteDoesNotGrowTheRunner) {
  if (kIsSanitized) GTEST_SKIP() << "the sanitizers' own memory hides the runner's";
  // The runner is the parent of the job's keeper.
  const std::string peak = "grep VmHWM /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/status | tr -dc 0-9";
  auto results = run(fmt::format(R"(job = [{{ name = 'before', command = "{0}" }},
    {{ name = 'loud', needs = 'before', retries = 1, command = """if [ $SCORIA_ATTEMPT = 2 ]; then {0}; exit; fi
       yes 'an error, again and again, on line after line' | head -c 1073741824; false""" }}])",
                                 peak),
                     0);
  EXPECT_EQ(std::filesystem::file_size(folder_ / "out/logs/loud.1.log"), 1 << 30);
  EXPECT_LT(std::stoi(log_of(results["loud"])) - std::stoi(log_of(results["before"])), 20000) << "kilobytes";
  EXPECT_LT(std::filesystem::file_size(folder_ / "out/junit.xml"), 100000);
}

TEST_F(Running, ExecLeasesForOneCommandAndPassesItsArgumentsAndStatusOn) {
  use_gpus({{}, {}, {}});
  const ProcessResult result =
      run_process(jobs({"exec", "--gpus", "2", "--", "sh", "-c", R"(printf '%s|' "$ROCR_VISIBLE_DEVICES" "$@"; exit 7)",
                        "sh", "[a,b]", "", "--gpus", "--", "--help"}),
                  300);
  EXPECT_EQ(result.output, "0,1|[a,b]||--gpus|--|--help|");
  EXPECT_EQ(result.exit_code, 7);
  EXPECT_EQ(run_process(jobs({"exec", "--gpus", "4", "--", "true"}), 60).exit_code, 2);
  EXPECT_EQ(run_process(jobs({"exec", "--gpsu", "2", "--", "true"}), 60).exit_code, 2);
  EXPECT_EQ(run_process(jobs({"exec", "--timeout", "0.01", "--", "sleep", "900"}), 300).exit_code, 124);
}

TEST_F(Running, ALeaseIsSharedOutAgainInside) {
  use_gpus({{}, {}, {}});
  put(folder_ / "jobs.toml", fmt::format("[[job]]\nname = 'a'\nmatrix.n = {}\n{}", numbers_to(20), kClaimSlots));
  Command inner = jobs({"run", "jobs.toml", "--json"});
  inner.arguments.insert(inner.arguments.begin(), {inner.arguments[0], "jobs", "exec", "--gpus", "2", "--"});
  const ProcessResult result = run_process(inner, 300);
  EXPECT_TRUE(result.succeeded()) << result.errors;
  EXPECT_THAT(Json::parse(result.output)["slots"], ElementsAre(SyntheticMachine::key(0), SyntheticMachine::key(1)));
}

TEST_F(Running, SlotsHaveLabelsAndContainerFlagsAndKeepToThePod) {
  use_gpus(std::vector<SyntheticGpu>(8));
  const Json all = result_of(jobs({"slots"}), 0);
  EXPECT_THAT(all["labels"], ElementsAre("linux.rocm.gpu.gfx90a.1", "linux.rocm.gpu.gfx90a.2",
                                         "linux.rocm.gpu.gfx90a.4", "linux.rocm.gpu.gfx90a.8"));
  EXPECT_THAT(all["slots"][3]["container_flags"],
              testing::StartsWith("--device /dev/kfd --device /dev/dri/renderD131"));
  put(*machine_ / "etc/podinfo/gha-render-devices", "--device /dev/dri/renderD130 --device=/dev/dri/renderD135\r\n");
  EXPECT_THAT(column<std::string>(result_of(jobs({"slots"}), 0)["slots"], "name"),
              ElementsAre(SyntheticMachine::key(2), SyntheticMachine::key(7)));
  EXPECT_EQ(run_process(jobs({"exec", "--gpus", "2", "printenv", "ROCR_VISIBLE_DEVICES"}), 60).output, "2,7\n");
  EXPECT_EQ(machine_->json({"doctor", "--level", "0"})["gpus"].size(), 2);
}

TEST_F(Running, GpusOutOfReachAreNotSilentlyReplacedByCores) {
  use_gpus({{}});
  std::filesystem::remove(*machine_ / "dev/kfd");
  const ProcessResult refused = run_process(jobs({"exec", "true"}), 60);
  EXPECT_EQ(refused.exit_code, 2);
  EXPECT_THAT(refused.errors, AllOf(HasSubstr("none can be used"), HasSubstr("--device cpu")));
  EXPECT_TRUE(run_process(jobs({"exec", "--device", "cpu", "true"}), 60).succeeded());
}

}  // namespace
}  // namespace scoria
