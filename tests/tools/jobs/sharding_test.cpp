#include "tools/jobs/sharding.h"

#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "support/emulation.h"
#include "tools/jobs/fixture.h"

namespace scoria {
namespace {

using jobs::Task;
using testing::ElementsAre;
using testing::HasSubstr;

// Pareto times of shape 1.5, from 5 s on. One in ten is serial.
std::vector<Task> heavy_tailed(int count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<Task> tasks(count);
  for (Task& task : tasks)
    task = {5 * std::pow((static_cast<double>(random()) + 1) * 0x1p-32, -1 / 1.5), 1, random() % 10 == 0};
  return tasks;
}

TEST(Sharding, SixShardsFinishWithinTwoPercentOfTheLowerBound) {
  for (unsigned seed = 0; seed < (kIsSanitized ? 1 : 30); ++seed) {
    for (const int lanes : {1, 2, 8}) {
      const std::vector<Task> tasks = heavy_tailed(600, seed);
      double last = 0, work = 0, longest = 0;
      for (const std::vector<int>& shard : jobs::make_shards(tasks, 6, lanes))
        last = std::max(last, jobs::finish_time(jobs::tasks_among(tasks, shard), lanes));
      for (const Task& task : tasks) {
        work += task.is_serial ? task.seconds : task.seconds / lanes;
        longest = std::max(longest, task.seconds);
      }
      EXPECT_THAT(last / std::max(work / 6, longest), testing::AllOf(testing::Ge(1 - 1e-9), testing::Le(1.02)))
          << "seed " << seed << ", lanes " << lanes;
    }
  }
}

TEST(Sharding, EveryTaskIsInOneShardWithThoseThatItNeeds) {
  std::vector<Task> tasks = heavy_tailed(300, 1);
  for (int task = 3; task < 300; task += 7)
    tasks[task] = {tasks[task].seconds, 1 + task % 4, false, {task - 1, task / 2}};
  std::vector<int> all, expected(300);
  for (const std::vector<int>& shard : jobs::make_shards(tasks, 7, 4)) {
    for (const int task : shard)
      EXPECT_THAT(shard, testing::IsSupersetOf(std::set(tasks[task].after.begin(), tasks[task].after.end())));
    all.insert(all.end(), shard.begin(), shard.end());
  }
  std::ranges::sort(all);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(all, expected);
}

TEST(Schedule, CountsLanesSerialTasksAndChains) {
  EXPECT_EQ(jobs::finish_time({{4}, {3}, {3}, {5, 1, true}}, 1), 15);
  EXPECT_EQ(jobs::finish_time({{4}, {3}, {3}, {5, 1, true}}, 2), 11);
  EXPECT_EQ(jobs::finish_time({{5}, {5}, {1}, {9, 1, false, {2}}}, 2), 10);
  EXPECT_EQ(jobs::finish_time({{2, 2}, {2, 2}, {4}}, 3), 6);
}

constexpr const char* kNine =
    "[[job]]\nname = 't{n}'\nmatrix.n = [1, 2, 3, 4, 5, 6, 7, 8, 9]\ncommand = 'test {n} != 4 || sleep 0.5'";

TEST_F(Jobs, ShardsAreDisjointAndCompleteOnMachinesThatDiffer) {
  put(folder_ / "times.json", R"({"t1": 100, "t2": 40, "t3": 30, "t5": 20, "t6": 10, "t7": 5})");
  run(kNine, 0);
  for (const Arguments& more : {Arguments{}, {"--times", "times.json"}}) {
    std::vector<std::string> names;
    for (int shard = 1; shard <= 3; ++shard) {
      use_gpus(std::vector<SyntheticGpu>(shard * shard));
      Command command =
          jobs({"run", "jobs.toml", "--shard", fmt::format("{}/3", shard)}, shard == 1 ? "home" : "other");
      command.arguments.insert(command.arguments.end(), more.begin(), more.end());
      for (const auto& [name, job] : by_name(result_of(command, 0))) names.push_back(name);
    }
    EXPECT_THAT(names, testing::UnorderedElementsAre("t1", "t2", "t3", "t4", "t5", "t6", "t7", "t8", "t9"));
  }
  for (const char* bad : {"0/3", "4/3", "1", "a/b"})
    EXPECT_EQ(run_process(jobs({"run", "jobs.toml", "--shard", bad}), 60).exit_code, 2);
}

TEST_F(Jobs, TheHistoryGivesTimesThatOtherMachinesCanUse) {
  run(kNine, 0);
  const Json plan =
      result_of(jobs({"shard", "jobs.toml", "--num-shards", "2", "--slots", "1", "--save-times", "times.json"}), 0);
  EXPECT_EQ(plan["timed_jobs"], 9);
  EXPECT_GE(Json::parse(read_file(folder_ / "times.json"))["t4"], 0.5);
  const Json second =
      result_of(jobs({"run", "jobs.toml", "--shard", "2/2", "--slots", "1", "--times", "times.json"}, "other"), 0);
  EXPECT_EQ(Json(column<std::string>(second["jobs"], "name")), plan["shards"][1]["jobs"]);
  put(folder_ / "home/history.sqlite", "not a database, but it must not stop a run");
  const ProcessResult damaged = run_process(jobs({"run", "jobs.toml"}), 300);
  EXPECT_TRUE(damaged.succeeded());
  EXPECT_THAT(damaged.errors, HasSubstr("this run is not in the history"));
}

// What befell PyTorch's 1-GPU runners: shards that were planned for two lanes ran on one.
TEST_F(Jobs, AShardThatWillPassItsLimitIsWarnedOfByTheRealLanes) {
  put(folder_ / "jobs.toml",
      "time_limit = '4h'\n[[job]]\nname = 'test_{n}'\nmatrix.n = [1, 2, 3, 4]\ntimeout = '3h'\ncommand = 'true'");
  put(folder_ / "test-times.json",
      "\xef\xbb\xbf"
      R"({"default": {"default": {"test_1": 1}},
    "rocm": {"default": {"test_1": 9000, "test_2": 9000, "test_3": {"A": 4000, "B": 5000}, "test_4": 9000}}})");
  const Arguments times{"jobs.toml", "--times", "test-times.json", "--times-key", "rocm/default"};
  const auto with_times = [&](Arguments arguments) {
    arguments.insert(arguments.end(), times.begin(), times.end());
    return jobs(arguments);
  };
  use_gpus({{}, {}});
  const Json on_two = result_of(with_times({"shard", "--num-shards", "2"}), 0);
  EXPECT_THAT(column<double>(on_two["shards"], "seconds"), ElementsAre(9000, 9000));
  EXPECT_THAT(on_two["warnings"], testing::IsEmpty());
  use_gpus({{}});
  EXPECT_THAT(
      run_process(with_times({"run", "--shard", "2/2"}), 60).errors,
      HasSubstr("warning: shard 2/2 will take about 5 h 0 min on 1 lane, past its time limit of 4 h 0 min\n2 jobs on"));
  EXPECT_THAT(
      run_process(jobs({"shard", "test-times.json", "--num-shards", "2", "--times-key", "rocm/defualt"}), 60).errors,
      HasSubstr("such as rocm/default"));
}

}  // namespace
}  // namespace scoria
