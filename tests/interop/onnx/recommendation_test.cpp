#include "interop/onnx/served.h"
#include "interop/paddlerec/fixture.h"

namespace scoria {
namespace {

class OnnxRecommendation : public RecRuns, public testing::WithParamInterface<std::string> {
 protected:
  static constexpr int kRows = 9;

  // Trains on those rows. Gives what `rec infer` predicts for them.
  Values predictions(const std::string& training, const std::string& test, const std::string& keys) const {
    put_config(training, GetParam());
    put(folder_ / "test.txt", test);
    const std::string words = fmt::format(" -m {}/config.yaml -o runner.test_data_dir=test.txt {}", GetParam(), keys);
    result_of(rec("train" + words));
    result_of(rec("infer" + words));
    result_of(scoria_command({"export", folder_ / "out", "--format", "onnx"}));
    Values all;
    for (const std::string& line : lines_of("out/predictions.txt")) {
      for (const std::string& cell : split(line, '\t')) all.push_back(std::stod(cell));
    }
    return all;
  }
};

TEST_P(OnnxRecommendation, GivesThePredictionsOfInfer) {
  std::string training = slot_rows(kRows), test, keys, output = "probabilities";
  NamedValues inputs;
  const auto add = [&](const char* name, const Values& row) {
    std::ranges::copy(row, std::back_inserter(inputs[name]));
  };
  if (GetParam() == "mmoe" || GetParam() == "mind") training.clear();
  for (int i = 0; i < kRows; ++i) {
    add("dense", {i / 10.0, 1});
    if (GetParam() == "mmoe") {
      training += fmt::format("{},{},0.{},1\n", i % 2, i % 3 / 2, i);
      keys = "H.feature_size=2";
    } else if (GetParam() == "mind") {
      for (int time = 0; time < 7; ++time) training += fmt::format("{},{},{}\n", i, 1 + i * 7 + time, time);
      test += fmt::format("hist_item:{} hist_item:{} eval_item:3\n", i + 1, 5 * i + 2);
      add("ids", {i + 1.0, 5.0 * i + 2, -1});
      keys = "H.item_count=70 H.maxlen=3 H.neg_samples=5 runner.batches_per_epoch=5";
      output = "items";
    } else {
      add("ids", {i % 3 * 1.0, 3.0 + i % 7, 10.0 + i});
    }
  }
  const Values expected = predictions(training, test.empty() ? training : test, keys);
  EXPECT_THAT(Served(folder_ / "out/onnx").run(inputs, kRows)[output], IsWithin(1e-5, expected));
}

INSTANTIATE_TEST_SUITE_P(Stock, OnnxRecommendation,
                         testing::Values("dnn", "wide_deep", "deepfm", "dcn_v2", "dlrm", "mmoe", "mind"));

// On the small rows that hold it to PaddleRec, as the trainer lays them out.
class OnnxCatalogue : public RecRuns, public testing::WithParamInterface<std::string> {};

TEST_P(OnnxCatalogue, GivesThePredictionsOfInfer) {
  if (!is_full_run() && GetParam() != "tabular" && GetParam() != "dien") GTEST_SKIP() << "for a full run";
  const Json catalogue = parse_json(read_file(source_directory() / "tests/interop/paddlerec/catalogue.json"));
  const Json& stored = catalogue.value(GetParam(), catalogue["dnn"]);
  std::string rows, words = " --precision fp32 -o runner.train_data_dir=rows runner.test_data_dir=rows";
  for (const std::string row : stored["rows"]) rows += row + "\n";
  for (const std::string key : stored["keys"]) words += " " + key;
  // Longer ones would be cut down for the trainer, and not for the export.
  const bool has_histories = GetParam() == "din" || GetParam() == "dien" || GetParam() == "bst";
  words += " runner.model=" + GetParam() + (has_histories ? " H.max_len=4" : "");
  put(folder_ / "rows", rows);
  result_of(rec("train --save-gradients g" + words));
  const int64_t count = result_of(rec("infer" + words))["epochs"][0]["samples"];
  result_of(scoria_command({"export", folder_ / "model_output", "--format", "onnx"}));
  NamedValues inputs = tensors_in(folder_ / "g/inputs/inputs.safetensors");
  if (GetParam() == "word2vec") {
    inputs["ids"].clear();
    for (const std::string row : stored["rows"]) {
      for (int i = 0; i < 3; ++i) inputs["ids"].push_back(std::stod(split(row, ' ')[i]));
    }
  }
  Values expected;
  for (const std::string& line : lines_of("model_output/predictions.txt")) {
    for (const std::string& cell : split(line, '\t')) expected.push_back(std::stod(cell));
  }
  EXPECT_THAT(
      Served(folder_ / "model_output/onnx").run(inputs, count)[GetParam() == "word2vec" ? "items" : "probabilities"],
      IsWithin(1e-5, expected));
}

INSTANTIATE_TEST_SUITE_P(Stock, OnnxCatalogue,
                         testing::Values("tabular", "finalmlp", "logistic_regression", "fm", "ffm", "dcn", "xdeepfm",
                                         "autoint", "difm", "gatenet", "deepfefm", "fat_deepffm", "flen", "din", "dien",
                                         "bst", "dmr", "ple", "share_bottom", "esmm", "escm2", "aitm", "ncf",
                                         "word2vec", "dssm", "multiview-simnet"));

}  // namespace
}  // namespace scoria
