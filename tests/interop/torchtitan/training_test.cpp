#include <set>

#include "data/token_stream.h"
#include "interop/torchtitan/fixture.h"
#include "report/tensorboard.h"
#include "support/hosts.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

// The values of one tag, from the only event file under the folder.
Values logged(const Path& folder, const std::string& tag) {
  Values values;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    const std::string bytes = entry.is_regular_file() ? read_file(entry) : "",
                      mark = "\n" + std::string(1, static_cast<char>(tag.size())) + tag + "\x15";
    for (size_t at = bytes.find(mark); at != std::string::npos; at = bytes.find(mark, at + 1))
      values.push_back(load_element(DType::f32, &bytes[at + mark.size()], 0));
  }
  return values;
}

TEST_F(JobRuns, ItLearnsAndShowsTorchtitansLinesAndTags) {
  const ProcessResult run =
      try_job("run", 1, "--metrics.enable_tensorboard --validation.enable --validation.seq_len 16 --json");
  ASSERT_TRUE(run.succeeded()) << run.errors;
  EXPECT_THAT(
      run.errors,
      AllOf(
          ContainsRegex(
              R"(step:  1  loss:  [0-9]\.[0-9]{4}  grad_norm:  [0-9]\.[0-9]{4}  memory:  0\.00GiB\([0-9.]+%\)  tps: [0-9,]+  tflops: [0-9.]+  mfu: [0-9.]+%)"),
          HasSubstr("validate step:  5  loss: ")));
  const Json result = Json::parse(run.output);
  EXPECT_LT(result["losses"][9], result["losses"][0].get<double>() - 0.3);
  EXPECT_LT(result["validation_losses"][2], result["validation_losses"][0]);
  EXPECT_THAT(logged(folder_ / "run/tb", "loss_metrics/global_avg_loss"), IsWithin(1e-7, result["losses"]));
  Values rates{0.5, 1, 1, 0.875, 0.75, 0.625, 0.5, 0.375, 0.25, 0.125};
  for (double& rate : rates) rate *= 0.01;
  EXPECT_THAT(logged(folder_ / "run/tb", "lr"), IsWithin(1e-6, rates));
  EXPECT_EQ(crc32c("123456789"), 0xe3069283);
}

TEST_F(JobRuns, TheStreamIsEveryDocumentInTurnFromAnyPlace) {
  const Corpus corpus(folder_ / "data");
  for (const Framing framing : {Framing{5, kNoToken}, {5, 7}, {kNoToken, 7}}) {
    std::vector<int32_t> expected;
    for (int64_t i = 0; i < 2 * corpus.train().documents(); ++i) {
      std::vector<int32_t> document(corpus.train().document_length(i % corpus.train().documents()));
      corpus.train().read(i % corpus.train().documents(), document);
      if (framing.bos != kNoToken) expected.push_back(framing.bos);
      expected.insert(expected.end(), document.begin() + 1, document.end());
      if (framing.eos != kNoToken) expected.push_back(framing.eos);
    }
    const TokenStream stream(corpus.train(), framing);
    ASSERT_EQ(2 * stream.tokens(), expected.size());
    std::vector<int32_t> read(300);
    for (int64_t position = 0; position < stream.tokens(); position += position < 1000 ? 1 : 97) {
      stream.read(position + 3 * stream.tokens(), read);
      ASSERT_TRUE(std::equal(read.begin(), read.end(), expected.begin() + position)) << position;
    }
  }
}

TEST_F(JobRuns, MissingTextOrTokenizersFallBackOnlyForDebugging) {
  const auto refusal = [](const Arguments& more) {
    Arguments all{"train", debug_job(), "--ngpu", "2"};
    all.insert(all.end(), more.begin(), more.end());
    const ProcessResult result = run_scoria(all);
    EXPECT_EQ(result.exit_code, 2);
    return result.errors;
  };
  EXPECT_THAT(refusal({"--training.dataset", "c4"}), HasSubstr("Name your copy with --training.dataset_path"));
  EXPECT_THAT(refusal({"--model.flavor", "8B"}), HasSubstr("there is no tokenizer.json"));
  EXPECT_THAT(refusal({"--training.dataset_path", "/nonexistent"}), HasSubstr("there is no such file or folder"));
  EXPECT_THAT(refusal({"--time-budget", "5"}), HasSubstr("a job has --training.steps"));
  const ProcessResult starter = try_job("run", 1, "--training.dataset_path= --training.steps 1");
  EXPECT_TRUE(starter.succeeded());
  EXPECT_THAT(starter.errors, AllOf(HasSubstr("stands in for c4_test"), HasSubstr("one is learnt from the text")));
  EXPECT_THAT(try_job("run", 1, "--training.steps 1 --training.dataset_path " + (folder_ / "text.txt").string()).errors,
              AllOf(HasSubstr("step:  1"), Not(HasSubstr("stands in"))));
}

TEST_F(JobRuns, TextIsHeldOutOnlyForValidationAndStaysSo) {
  const std::string text =
      "--checkpoint.enable --validation.seq_len 16 --training.dataset_path " + (folder_ / "text.txt").string();
  run_job("all", 1, text + " --training.steps 1");
  EXPECT_THAT(try_job("all", 1, text + " --validation.enable").errors, HasSubstr("was trained on all of the text"));
  run_job("part", 1, text + " --training.steps 1 --validation.enable");
  EXPECT_EQ(run_job("part", 1, text + " --training.steps 2")["first_step"], 2);
}

TEST_F(JobRuns, DivergenceFailsAndIsNotSaved) {
  const ProcessResult run = try_job("run", 2, "--optimizer.lr 1e30 --checkpoint.enable");
  EXPECT_EQ(run.exit_code, 1);
  EXPECT_THAT(run.errors, HasSubstr("error: FAIL: at step"));
  EXPECT_TRUE(saved("run").empty());
}

// pytorch/torchtitan#2318, and the like of pytorch/pytorch#160285. Adam would hide a wrong scale in the losses.
TEST_F(JobRuns, GradientsHaveOneScaleUnderEveryKindOfDataParallelism) {
  const auto gradients_in = [&](const std::string& run) {
    NamedValues whole;
    const std::set<Path> files(std::filesystem::directory_iterator(folder_ / run), {});
    for (const Path& file : files) {
      if (file.filename() == "inputs") continue;
      for (const auto& [name, rows] : tensors_in(file)) whole[name].insert(whole[name].end(), rows.begin(), rows.end());
    }
    return whole;
  };
  const std::string more = "--optimizer.lr 0 --training.steps 2 --save-gradients " + folder_.path().string();
  const Json alone = run_job("run", 1, more + "/alone");
  for (const char* replicas : {"1", "2", "4"}) {
    const Json spread = run_job(
        "run", 4, fmt::format("{}/{} --parallelism.data_parallel_replicate_degree {}", more, replicas, replicas));
    EXPECT_EQ(spread["world_size"], 4);
    EXPECT_THAT(spread["grad_norms"], IsWithin(1e-5, alone["grad_norms"]));
    NamedValues gradients = gradients_in(replicas);
    ASSERT_EQ(gradients.size(), 21);
    for (const auto& [name, expected] : gradients_in("alone"))
      EXPECT_THAT(gradients[name], testing::Pointwise(testing::DoubleNear(1e-6), expected)) << name;
  }
}

TEST_F(JobRuns, AJobSpansTwoHosts) {
  if (const std::string obstacle = obstacle_to_hosts(); !obstacle.empty()) GTEST_SKIP() << obstacle;
  const ProcessResult run =
      run_on_two_hosts(job("run", 4, "--parallelism.data_parallel_replicate_degree 2 --checkpoint.enable --json"), 2);
  ASSERT_TRUE(run.succeeded()) << run.errors;
  EXPECT_THAT(Json::parse(run.output)["losses"], IsWithin(1e-4, run_job("alone", 1)["losses"]));
  EXPECT_TRUE(std::filesystem::exists(step("run", 10) / "rank-00003-of-00004.safetensors"));
}

TEST_F(Runs, TheGptWithMuonTrainsAlikeOnSeveralRanksAndResumesOnOne) {
  // At first the scalars' gradients are only rounding errors, which Adam would turn into whole steps.
  const Json alone = train("alone", tiny_gpt({"scalar_lr=0", "--steps", "6"}));
  for (const std::string mode : {"replicate", "shard"}) {
    const Json spread = train(
        mode, tiny_gpt({"scalar_lr=0", "--steps", "6", "--stop-after", "4", "--ngpu", "2", "--data-parallel", mode}));
    EXPECT_EQ(spread["world_size"], 2);
    EXPECT_EQ(events(mode, "step").size(), 4);
    const Json resumed = train(mode, {"--resume", "--ngpu", mode == "shard" ? "1" : "4", "--data-parallel", "shard"});
    EXPECT_THAT(resumed["losses"], IsWithin(1e-4, alone["losses"])) << mode;
    EXPECT_NEAR(resumed["val_bpb"], alone["val_bpb"], 1e-3);
  }
  EXPECT_THAT(try_train("odd", tiny_gpt({"--ngpu", "3"})).errors,
              HasSubstr("These would work: --batch-size 6 --total-batch-size 192"));
}

}  // namespace
}  // namespace scoria
