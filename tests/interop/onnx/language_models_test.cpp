#include "engine/runtime/reference.h"
#include "interop/huggingface/saved_model.h"
#include "interop/onnx/served.h"
#include "support/emulation.h"
#include "support/runs.h"
#include "tasks/text/trained_model.h"

namespace scoria {
namespace {

class OnnxLanguageModels : public Runs {
 protected:
  Json export_from(const Path& model) const {
    return result_of(scoria_command({"export", model, "--format", "onnx", "--out", folder_ / "onnx"}))["signature"];
  }

  void expect_our_logits(const text::StoredModel& model, text::BatchShape shape) const {
    Session session = model.load(text::record_logits(*model.recipe, model.settings, shape), {"evaluate"}, *device_);
    NamedValues inputs;
    for (int i = 0; i < shape.rows * shape.length; ++i) inputs["input_ids"].push_back((i * 37 + 5) % 250);
    EXPECT_THAT(Served(folder_ / "onnx").run(inputs, shape.rows)["logits"],
                IsWithin(1e-5, run_function(session, "evaluate", inputs)["logits"]));
  }

  const std::unique_ptr<Device> device_ = open_device("cpu", 1);
};

TEST_F(OnnxLanguageModels, TheGptTakesAnyRowsAndPositionsAndKeepsOtherFiles) {
  train("run", tiny_gpt({"--steps", "5"}));
  EXPECT_EQ(export_from(folder_ / "run"),
            Json({"input  input_ids: int64[batch, positions]", "output logits: float[batch, positions, 300]"}));
  const text::StoredModel model = text::TrainedModel(folder_ / "run", "fp32", *device_).stored();
  for (const text::BatchShape shape : {text::BatchShape{1, 1}, {3, model.settings.seq_len}})
    expect_our_logits(model, shape);
  export_from(folder_ / "run");
  write_file(folder_ / "onnx/model.onnx", "another model", false);
  EXPECT_EQ(run_scoria({"export", folder_ / "run", "--format", "onnx", "--out", folder_ / "onnx"}).exit_code, 2);
  EXPECT_EQ(read_file(folder_ / "onnx/model.onnx"), "another model");
}

TEST_F(OnnxLanguageModels, OtherRecipes) {
  if (!is_full_run()) GTEST_SKIP() << "it compiles eight recipes";
  std::vector<Path> recipes(std::filesystem::directory_iterator(source_directory() / "recipes/examples"), {});
  recipes.emplace_back("fast");
  for (const Path& recipe : recipes) {
    SCOPED_TRACE(recipe);
    train(recipe.stem(), {recipe, "--steps", "3"});
    std::filesystem::remove_all(folder_ / "onnx");
    export_from(folder_ / recipe.stem());
    const text::StoredModel model = text::TrainedModel(folder_ / recipe.stem(), "fp32", *device_).stored();
    expect_our_logits(model, {2, model.settings.seq_len});
  }
}

class OnnxFamily : public OnnxLanguageModels, public testing::WithParamInterface<const char*> {
  void SetUp() override {}
};

TEST_P(OnnxFamily, GivesOurLogits) {
  const Path stored = source_directory() / "tests/interop/torchtitan", model = folder_ / "model";
  std::filesystem::copy(stored / GetParam(), model);
  std::filesystem::copy(stored / "llama/model/tokenizer.json", model, std::filesystem::copy_options::skip_existing);
  EXPECT_EQ(export_from(model)[0], "input  input_ids: int64[batch, positions]");
  expect_our_logits(huggingface::open_saved_model(model, "fp32", device_->target()), {2, 19});
}

INSTANTIATE_TEST_SUITE_P(Published, OnnxFamily,
                         testing::Values("llama/model", "families/gemma3", "families/gpt2", "families/mistral",
                                         "mixtures/qwen3_moe", "mixtures/deepseek_v3", "mixtures/gpt_oss",
                                         "mixtures/llama4"));

}  // namespace
}  // namespace scoria
