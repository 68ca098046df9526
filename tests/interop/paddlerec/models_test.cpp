// The stock models: on PaddleRec's samples, on emulated GPUs, and compiled for real ones.
#include <fmt/ranges.h>

#include "interop/paddlerec/fixture.h"

namespace scoria {
namespace {

class EveryModel : public RecRuns, public testing::WithParamInterface<std::string> {
 protected:
  static std::string name() { return Path(GetParam()).filename(); }
  static std::optional<Path> config() { return test_data(Path("paddlerec/models") / GetParam() / "config.yaml"); }

  Command shipped(const std::string& words) const {
    Command command = rec(words);
    command.arguments.insert(command.arguments.begin() + 3, {"-m", *config()});
    return command;
  }

  static Environment first_methods(const std::string& target) {
    Environment environment = emulating(target);
    environment["SCORIA_GPU_METHOD"] = "0";
    return environment;
  }
};

TEST_P(EveryModel, ItsShippedConfigRunsOnAnEmulatedGpuAsOnTheCpu) {
  if (!config() || kIsSanitized || !is_full_run()) GTEST_SKIP() << "it needs SCORIA_TEST_DATA, and a full run";
  std::string words = " --precision fp32 -o runner.epochs=1 runner.infer_start_epoch=0 runner.batches_per_epoch=3";
  if (name() == "mind") {
    // Each user is scored against 367,983 items.
    std::vector<std::string> users = lines_of(config()->parent_path() / "data/valid/part-0");
    users.resize(16);
    put(folder_ / "users/part-0", fmt::format("{}\n", fmt::join(users, "\n")));
    words += " runner.infer_batch_size=16 runner.test_data_dir=" + (folder_ / "users").string();
  }
  words += " runner.use_gpu=";
  const Json expected = result_of(shipped("train" + words + "False"));
  const Json trained = result_of(with(shipped("train" + words + "True"), first_methods("gfx942")));
  EXPECT_EQ(trained["device"], "hip");
  EXPECT_NEAR(trained["losses"][0], expected["losses"][0], 1e-4);
  const char* metric = name() == "mind" ? "mean_best_score" : "loss";
  const double on_cpu = result_of(shipped("infer" + words + "False"))["epochs"][0][metric];
  EXPECT_NEAR(result_of(with(shipped("infer" + words + "True"), first_methods("gfx942")))["epochs"][0][metric], on_cpu,
              1e-4 * std::abs(on_cpu));
}

TEST_P(EveryModel, ASmallOneTrainsOnAnEmulatedGpuAsOnTheCpu) {
  // With the usual epsilon, Adam would turn the rounding of a gradient that cancels into a whole step.
  const std::string more =
      "runner.model=" + name() +
      " runner.epochs=1 runner.demo_rows=37 runner.batches_per_epoch=5 H.optimizer.learning_rate=0.2"
      " H.optimizer.epsilon=1"
      " H.sparse_inputs_slots=4 H.dense_input_dim=2 H.sparse_feature_dim=4 H.low_rank=4 H.bot_layer_sizes=[4]"
      " H.top_layer_sizes=[8,2] H.expert_num=2 H.item_count=100 H.neg_samples=5 H.maxlen=6 H.embedding_dim=8"
      " H.hidden_size=8 --top_n 3";
  const Json expected = result_of(small("train", "cpu", more));
  const Json frozen = result_of(small("train", "frozen", replace_all(more, "learning_rate=0.2", "learning_rate=0")));
  ASSERT_GT(std::abs(frozen["losses"][4].get<double>() - expected["losses"][4].get<double>()), 1e-3)
      << "the comparison could not see a missing update";
  const Json trained =
      result_of(with(small("train", "gpu", more + " --device auto"), first_methods(name() < "e" ? "gfx942" : "sm_80")));
  EXPECT_NE(trained["device"], "cpu");
  ASSERT_EQ(trained["losses"].size(), 5);
  for (int step = 0; step < 5; ++step) EXPECT_NEAR(trained["losses"][step], expected["losses"][step], 1e-4);
  const char* metric = name() == "mind" ? "mean_best_score" : "loss";
  EXPECT_NEAR(trained["epochs"][0]["validation"][metric], expected["epochs"][0]["validation"][metric], 1e-4);
}

TEST_P(EveryModel, ItsKernelsCompileForInstinctGpus) {
  if (!config() || kIsSanitized || (!is_full_run() && name() != "dnn"))
    GTEST_SKIP() << "it needs SCORIA_TEST_DATA, and a full run";
  for (const std::string target : {"gfx942", "gfx950", "gfx1250"}) {
    const Json plan = result_of(shipped("plan --target " + target));
    EXPECT_GT(plan["kernels"], 10);
    EXPECT_EQ(plan["scratch_bytes"], 0) << target;
    // No kernel of a step spills, or passes over a whole table.
    for (const Json& kernel : plan["kernel_list"]) {
      if (kernel["launches"] == 0) continue;
      EXPECT_EQ(kernel["spills"], 0) << kernel;
      EXPECT_THAT(kernel["name"].get<std::string>(), Not(testing::ContainsRegex("1[01]00001|367983")));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Rec, EveryModel,
                         testing::Values("rank/dnn", "rank/wide_deep", "rank/deepfm", "rank/dcn_v2", "rank/dlrm",
                                         "multitask/mmoe", "recall/mind"),
                         [](const auto& test) { return Path(test.param).filename().string(); });

// With the number of its test rows.
class ShippedConfig : public RecRuns, public testing::WithParamInterface<std::pair<std::string, size_t>> {};

TEST_P(ShippedConfig, TrainsAndInfersUnchanged) {
  const auto& [name, rows] = GetParam();
  const std::optional<Path> config = test_data(Path("paddlerec/models") / name / "config.yaml");
  if (!config || kIsSanitized) GTEST_SKIP() << "it needs SCORIA_TEST_DATA, and no sanitizer";
  if (!is_full_run() && (name.ends_with("ffm") || name == "rank/bst")) GTEST_SKIP() << "for a full run";
  const auto shipped = [&](const std::string& verb) {
    Command command = rec(verb + (name == "rank/autoint" ? " --device cpu -m" : " -m"));  // That one asks for a GPU.
    command.arguments.push_back(*config);
    return command;
  };
  const ProcessResult trained = attempt(shipped("train"));
  ASSERT_EQ(trained.exit_code, 0) << trained.errors;
  for (const std::string& line : split(trained.errors, '\n')) {
    if (line.starts_with("warning")) EXPECT_THAT(line, HasSubstr("other long lists"));
  }
  const Json scored = result_of(shipped("infer"));
  EXPECT_EQ(scored["epochs"].back()["samples"], rows);
  EXPECT_EQ(lines_of(scored["predictions"].get<std::string>()).size(), rows);
}

INSTANTIATE_TEST_SUITE_P(Rec, ShippedConfig,
                         testing::ValuesIn(std::vector<std::pair<std::string, size_t>>{
                             {"match/dssm", 100},      {"match/multiview-simnet", 109},
                             {"multitask/aitm", 50},   {"multitask/escm2", 10},
                             {"multitask/esmm", 10},   {"multitask/mmoe", 30},
                             {"multitask/ple", 30},    {"multitask/share_bottom", 30},
                             {"rank/autoint", 100},    {"rank/bst", 99},
                             {"rank/dcn", 80},         {"rank/dcn_v2", 80},
                             {"rank/deepfefm", 80},    {"rank/deepfm", 80},
                             {"rank/dien", 100},       {"rank/difm", 80},
                             {"rank/din", 100},        {"rank/dlrm", 80},
                             {"rank/dmr", 500},        {"rank/dnn", 80},
                             {"rank/fat_deepffm", 80}, {"rank/ffm", 80},
                             {"rank/flen", 90},        {"rank/fm", 80},
                             {"rank/gatenet", 80},     {"rank/logistic_regression", 100},
                             {"rank/wide_deep", 80},   {"rank/xdeepfm", 80},
                             {"recall/mind", 499},     {"recall/ncf", 100},
                             {"recall/word2vec", 200}}),
                         [](const auto& test) {
                           return replace_all(Path(test.param.first).filename().string(), "-", "_");
                         });

// The first rows have histories of up to 4 items, the next of up to 16, and the last one of 40.
TEST_F(RecRuns, ABatchIsOnlyAsLongAsItsHistoriesAndGivesTheSame) {
  std::string rows;
  for (int i = 0; i < 37; ++i) {
    std::string items;
    for (int left = i < 16 ? 1 + i % 4 : i < 36 ? 9 + i % 8 : 40; left > 0; --left)
      items += fmt::format("{} ", 1 + (i + left) % 9);
    rows += fmt::format("{0};{0};{1};{1};{2}\n", items, 1 + i % 5, i % 2);
  }
  put(folder_ / "rows.txt", rows);
  const std::string masking = read_file(source_directory() / "recipes/rec/din.cpp");
  put(folder_ / "whole.cpp", replace_all(masking, "masks_histories = true", "masks_histories = false"));
  const auto run = [&](const std::string& verb, const std::string& name, const std::string& more) {
    return rec(
        fmt::format("{} --precision fp32 -o runner.model_save_path={} runner.train_data_dir=rows.txt "
                    "runner.test_data_dir=rows.txt runner.train_batch_size=2 runner.infer_batch_size=2 "
                    "H.item_count=10 H.cat_count=10 H.item_emb_size=4 H.cat_emb_size=4 H.max_len=50 "
                    "H.optimizer.learning_rate=0.5 {}",
                    verb, name, more));
  };
  const std::vector<double> expected = result_of(run("train", "whole", "runner.model=whole.cpp"))["losses"];
  const ProcessResult traced = attempt(run("train --trace", "cut", "runner.model=din"));
  EXPECT_THAT(traced.errors, AllOf(testing::ContainsRegex("[^0-9](2, 16|32)[^0-9]"), Not(HasSubstr("2, 50"))));
  for (const char* verb : {"train --overwrite --ngpu 2", "train --overwrite"}) {
    EXPECT_THAT(result_of(run(verb, "cut", "runner.model=din"))["losses"].get<std::vector<double>>(),
                testing::Pointwise(testing::DoubleNear(1e-5), expected));
  }
  EXPECT_NEAR(result_of(run("infer", "cut", "runner.model=din"))["epochs"][0]["loss"],
              result_of(run("infer", "whole", "runner.model=whole.cpp"))["epochs"][0]["loss"], 1e-5);
  result_of(run("train --stop-after 9", "resumed", "runner.model=din"));
  result_of(run("train --resume", "resumed", "runner.model=din"));
  EXPECT_EQ(model_file("resumed", 0), model_file("cut", 0));
}

TEST_F(RecRuns, BstFollowsItsKeysOfDropoutAndRefusesANorm) {
  const auto bst = [&](const std::string& keys) {
    return small("train --overwrite --stop-after 1", "run",
                 "runner.model=bst H.max_len=3 H.user_count=9 H.item_emb_size=4 H.cat_emb_size=4 H.d_inner_hid=4 "
                 "H.position_emb_size=4 H.table_init_std=9 " +
                     keys);
  };
  const auto loss = [&](const std::string& keys) { return result_of(bst(keys))["losses"][0]; };
  const Json without = loss("H.postprocess_cmd=a");
  EXPECT_EQ(loss("H.prepostprocess_dropout=0"), without);
  EXPECT_NE(loss(""), without);
  EXPECT_THAT(refusal(bst("H.postprocess_cmd=dan")), HasSubstr("postprocess_cmd may have no n"));
}

// tests/peers/store_rec_twin.py has made the folder.
TEST_F(RecRuns, DeepFmHasTheLossesAndGradientsOfItsTwinInPyTorch) {
  std::filesystem::copy(source_directory() / "tests/interop/paddlerec/twin", folder_ / "twin");
  const Json result = result_of(rec("train -m twin/config.yaml --precision fp32 --save-gradients gradients"));
  const std::vector<double> losses = Json::parse(read_file(folder_ / "twin/losses.json"));
  ASSERT_EQ(losses.size(), 20);
  EXPECT_THAT(result["losses"].get<std::vector<double>>(), testing::Pointwise(testing::DoubleNear(1e-5), losses));
  for (const auto& [ours, theirs] : {std::pair{"gradients/gradients.safetensors", "twin/gradients.safetensors"},
                                     {"model_output/3/model.safetensors", "twin/trained.safetensors"}}) {
    const NamedValues found = tensors_in(folder_ / ours), expected = tensors_in(folder_ / theirs);
    ASSERT_EQ(found.size(), expected.size());
    for (const auto& [name, values] : expected)
      EXPECT_THAT(found.at(name), testing::Pointwise(testing::DoubleNear(1e-5), values)) << theirs << ": " << name;
  }
}

TEST_F(RecRuns, TheDnnMemorisesItsSampleInThreeEpochs) {
  const std::optional<Path> config = test_data("paddlerec/models/rank/dnn/config.yaml");
  if (!config || kIsSanitized) GTEST_SKIP() << "it needs SCORIA_TEST_DATA, and no sanitizer";
  std::vector<double> aucs;
  for (int seed = 0; seed < 10; ++seed) {
    Command command = rec(fmt::format("train --seed {} -m", seed));
    command.arguments.push_back(*config);
    aucs.push_back(result_of(command)["epochs"][2]["auc"]);
  }
  std::ranges::sort(aucs);
  EXPECT_GE((aucs[4] + aucs[5]) / 2, 0.99);
}

}  // namespace
}  // namespace scoria
