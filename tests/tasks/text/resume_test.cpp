#include <csignal>
#include <thread>

#include "base/environment.h"
#include "base/host.h"
#include "support/runs.h"

namespace scoria {
namespace {

using testing::HasSubstr;

class Resuming : public Runs {
 protected:
  void wait_for_steps(const std::string& run, size_t count) const {
    for (const Stopwatch clock; events(run, "step").size() < count;
         std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
      ASSERT_LT(clock.seconds(), scaled_timeout(200));
    }
  }

  void expect_same_bits(const std::string& a, const std::string& b) const {
    const Json first = Json::parse(read_file(folder_ / a / "result.json")),
               second = Json::parse(read_file(folder_ / b / "result.json"));
    EXPECT_EQ(first["losses"], second["losses"]);
    EXPECT_EQ(first.value("val_bpb", 0.0), second.value("val_bpb", 0.0));  // A stopped run has none.
    EXPECT_TRUE(tensors_in(checkpoint(a)) == tensors_in(checkpoint(b)));
  }

  // Interrupts a run that would take days, and compares with an unbroken run of as many steps.
  void check_interruptions(const std::vector<int>& signals, const Arguments& flags) {
    const auto with = [&](Arguments more) {
      more.insert(more.end(), flags.begin(), flags.end());
      more.insert(more.end(), {"--steps", "100000000"});
      return tiny_gpt(more);
    };
    for (size_t i = 0; i < signals.size(); ++i) {
      const size_t before = events("broken", "step").size();
      Process process(train_command("broken", with({"--resume"})), 300);
      wait_for_steps("broken", before + 2);
      std::this_thread::sleep_for(std::chrono::microseconds(1700 * i));
      process.send_signal(signals[i]);
      const ProcessResult result = process.wait();
      if (signals[i] == SIGKILL) continue;
      EXPECT_EQ(result.exit_code, 1);
      EXPECT_THAT(result.errors, HasSubstr("continue with: scoria train --resume"));
      EXPECT_EQ(events("broken", "checkpoint").back()["step"], events("broken", "step").size());
    }
    const std::string last = std::to_string(events("broken", "step").back()["step"].get<int>() + 3);
    train("broken", with({"--resume", "--stop-after", last}));
    train("whole", with({"--stop-after", last}));
    expect_same_bits("broken", "whole");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_ / "broken"), {}), 5);
  }
};

TEST_F(Resuming, TwoRunsGiveTheSameBitsAndTenPlusTenEqualTwenty) {
  // Large enough for several threads to share each kernel.
  const auto flags = [](Arguments more) {
    more.insert(more.end(), {"--seq-len", "256", "--threads", "3", "--steps", "20"});
    return tiny_gpt(more);
  };
  const Json first = train("first", flags({}));
  train("second", flags({}));
  expect_same_bits("first", "second");
  EXPECT_EQ(train("halves", flags({"--stop-after", "10"}))["status"], "stopped");
  result_of(scoria_command({"train", "--resume", "--out", folder_ / "halves", "--threads", "3"}));
  expect_same_bits("first", "halves");
  EXPECT_NE(train("seeded", flags({"--seed", "1", "--stop-after", "1"}))["losses"][0], first["losses"][0]);
}

TEST_F(Resuming, SignalsSaveTheLastWholeStep) {
  check_interruptions({SIGINT, SIGTERM, SIGHUP, SIGUSR1}, {"--total-batch-size", "512"});
}

TEST_F(Resuming, AKillAtAnyMomentLeavesACheckpointThatResumes) {
  check_interruptions(std::vector(6, SIGKILL), {"--checkpoint-every", "0"});
}

TEST_F(Resuming, AKillBeforeTheFirstSavedStepStillResumes) { check_interruptions({SIGKILL}, {}); }

TEST_F(Resuming, ARunIsNeverOverwrittenOrChanged) {
  train("run", tiny_gpt({"--steps", "4", "--stop-after", "2"}));
  const std::string saved = read_file(checkpoint("run"));
  prepare("other", sample_text(400, 2));
  const std::vector<std::pair<Arguments, std::string>> cases{
      {{}, "already holds a run"},
      {{"--resume", "--seq-len", "16"}, "the run has --seq-len 32, not 16"},
      {{"--resume", "--set", "depth=3"}, "--set depth 2, not 3"},
      {{"--resume", "--data", folder_ / "other"}, "not the corpus that the run began on"},
      {{"--resume", "--init", checkpoint("run")}, "the run did not begin from --init"},
      {{edited_recipe("relu(", "silu("), "--resume"}, "not the recipe that the run began with"}};
  for (const auto& [arguments, message] : cases) {
    const ProcessResult result = try_train("run", arguments);
    EXPECT_EQ(result.exit_code, 2);
    EXPECT_THAT(result.errors, HasSubstr(message));
  }
  EXPECT_THAT(run_scoria({"train", "--resume", "--out", folder_ / "rum"}).errors,
              HasSubstr("rum: there is no checkpoint to resume; check --out"));
  const FileLock lock(folder_ / "run/.lock");
  EXPECT_THAT(try_train("run", {"--resume"}).errors, HasSubstr("another run is saving here"));
  EXPECT_EQ(read_file(checkpoint("run")), saved);
}

TEST_F(Resuming, TakesOnlyTheFirstWeightsThatTheRunBeganFrom) {
  train("first", tiny_gpt({"--steps", "1"}));
  train("run", tiny_gpt({"--steps", "3", "--stop-after", "1", "--init", checkpoint("first")}));
  EXPECT_THAT(try_train("run", {"--resume", "--init", checkpoint("run")}).errors, HasSubstr("did not begin from"));
  EXPECT_EQ(train("run", {"--resume", "--init", checkpoint("run/../first")})["num_steps"], 3);
}

TEST_F(Resuming, TheSameCommandResumesARunWhoseStepWasRounded) {
  const auto with = [](const std::string& tokens, const std::string& last) {
    return tiny_gpt({"total_batch_size=" + tokens, "--steps", "3", "--resume", "--stop-after", last});
  };
  EXPECT_EQ(train("run", with("390", "1"))["total_batch_size"], 384);
  const Json resumed = train("run", with("390", "2"));
  EXPECT_EQ(resumed["num_steps"], 2);
  EXPECT_EQ(resumed["total_batch_size"], 384);
  EXPECT_THAT(try_train("run", with("512", "3")).errors, HasSubstr("--set total_batch_size 384, not 512"));
}

TEST_F(Resuming, ADamagedCheckpointIsRefusedAndKept) {
  train("run", tiny_gpt({"--steps", "2"}));
  const std::string whole = read_file(checkpoint("run"));
  for (const size_t at :
       {size_t{0}, size_t{6}, size_t{30}, size_t{50}, size_t{3000}, whole.size() / 2, whole.size() - 1}) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& bytes : {flipped, whole.substr(0, at)}) {
      write_file(checkpoint("run"), bytes, false);
      for (const ProcessResult& result : {try_train("run", {"--resume"}), run_scoria({"eval", folder_ / "run"})}) {
        EXPECT_EQ(result.exit_code, 2) << at;
        EXPECT_THAT(result.errors, HasSubstr("checkpoint.safetensors: damaged")) << at;
      }
      EXPECT_EQ(read_file(checkpoint("run")), bytes);
    }
  }
}

TEST_F(Resuming, AFullDiskKeepsTheEarlierCheckpointAndTheResult) {
  const Json whole = train("whole", tiny_gpt({"--steps", "4"}));
  train("run", tiny_gpt({"--steps", "4", "--stop-after", "2"}));
  const ProcessResult result = run_process(with_little_disk(train_command("run", {"--resume", "--json"}), 1000), 300);
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.errors,
              HasSubstr("checkpoint.safetensors: cannot write: File too large\nThe checkpoint holds step 2."));
  EXPECT_EQ(Json::parse(result.output)["val_bpb"], whole["val_bpb"]);
  train("run", {"--resume"});
  expect_same_bits("run", "whole");
}

TEST_F(Resuming, TwoRunsShareAnEmptyCache) {
  std::vector<std::unique_ptr<Process>> processes;
  for (const char* run : {"a", "b"}) {
    Command command = train_command(run, tiny_gpt({"--steps", "3"}));
    command.environment["SCORIA_HOME"] = folder_ / "home";
    processes.push_back(std::make_unique<Process>(command, 300));
  }
  for (const auto& process : processes) EXPECT_EQ(process->wait().exit_code, 0);
  expect_same_bits("a", "b");
}

}  // namespace
}  // namespace scoria
