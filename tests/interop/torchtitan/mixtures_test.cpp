// Mixtures of experts that transformers made, with its own results. tests/peers/store_mixtures.py stores them.
#include "interop/huggingface/weight_names.h"
#include "interop/torchtitan/published.h"

namespace scoria {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;

class Mixture : public PublishedModel {
 protected:
  // In place of the Llama, with its tokenizer.
  Json use(const std::string& family) {
    const Path stored = source_directory() / "tests/interop/torchtitan/mixtures";
    std::filesystem::copy(stored / family, folder_ / "model",
                          std::filesystem::copy_options::overwrite_existing | std::filesystem::copy_options::recursive);
    gradients_ = stored / (family + ".gradients.safetensors");
    return parse_json(read_file(stored / "expected.json"))[family];
  }

  static void expect_curves(const Json& ours, const Json& theirs) {
    EXPECT_THAT(ours["losses"], IsWithin(1e-4, theirs["losses"]));
    EXPECT_THAT(ours["grad_norms"], IsWithin(1e-4, theirs["grad_norms"]));
  }

  Path gradients_;
};

class EveryMixture : public Mixture, public testing::WithParamInterface<const char*> {};

constexpr const char* kUnbalanced = "--checkpoint.no_enable --model.balance_loss 0 --model.balance_rate 0 ";

TEST_P(EveryMixture, HasTheLossesAndGradientsOfTransformers) {
  const Json expected = use(GetParam());
  expect_curves(result_of(tune(kUnbalanced + std::string("--save-gradients ours"))), expected);
  NamedValues ours = tensors_in(folder_ / "ours/gradients.safetensors");
  const NamedValues theirs = tensors_in(gradients_);
  EXPECT_GT(std::erase_if(ours, [](const auto& entry) { return entry.first.ends_with(".expert_load"); }), 0);
  ASSERT_EQ(ours.size(), theirs.size());
  for (const auto& [name, gradient] : theirs) EXPECT_THAT(ours[name], Pointwise(DoubleNear(1e-5), gradient)) << name;
}

TEST_P(EveryMixture, ExportsWhatItLoadedAndSamplesWithTheLogitsOfTransformers) {
  const Json expected = use(GetParam());
  result_of(command("export model --out copy"));
  EXPECT_EQ(tensors_in(folder_ / "copy/model.safetensors"), tensors_in(folder_ / "model/model.safetensors"));
  ASSERT_EQ(expected["logits"].size(), 2);
  for (const auto& [prompt, logits] : expected["logits"].items()) {
    Command sample = command("sample copy --precision fp32 --tokens 1 --save-logits logits --prompt");
    sample.arguments.push_back(prompt);
    result_of(sample);
    EXPECT_THAT(tensors_in(folder_ / "logits")["logits"], Pointwise(DoubleNear(1e-4), logits.get<Values>()));
  }
}

INSTANTIATE_TEST_SUITE_P(Families, EveryMixture, testing::Values("qwen3_moe", "deepseek_v3", "gpt_oss", "llama4"),
                         [](const auto& one) { return one.param; });

// Its chunks and its temperature follow the positions themselves, and not only their differences.
TEST_F(Mixture, TrainsOnEachDocumentAsIfItWereAlone) {
  const Json expected = use("llama4");
  expect_curves(result_of(tune(kUnbalanced + std::string("--model.mask_documents"))), expected["documents"]);
}

TEST_F(Mixture, BalancesByALossOverAllRanks) {
  const Json expected = use("qwen3_moe");
  expect_curves(result_of(tune("--model.balance_loss 0.05 --ngpu 2 --training.local_batch_size 1 "
                               "--parallelism.expert_parallel_degree 2")),
                expected["balanced"]);
}

TEST_F(Mixture, BalancesByABiasPredictsFurtherAndResumesUnderAnotherExpertDegree) {
  const Json expected = use("deepseek_v3")["balanced"];
  const std::string all =
      "--checkpoint.enable --model.balance_loss 0.05 --model.balance_rate 0.02 "
      "--model.num_mtp_layers 1 --training.global_batch_size 2 --training.local_batch_size 1 ";
  result_of(tune(all + "--training.steps 2 --ngpu 4 --parallelism.tensor_parallel_degree 2 "
                       "--parallelism.expert_parallel_degree 4"));
  const Json result = result_of(tune(all));
  EXPECT_EQ(result["first_step"], 3);
  expect_curves(result, expected);
  result_of(command("export run --out tuned"));
  EXPECT_THAT(tensors_in(folder_ / "tuned/model.safetensors")["model.layers.1.mlp.gate.e_score_correction_bias"],
              Pointwise(DoubleNear(1e-6), expected["bias"].get<Values>()));
  size_t steps = 0;
  for (const std::string& line : split(read_file(folder_ / "run/events.jsonl"), '\n')) {
    const Json event = try_parse_json(line);
    if (!event.contains("reported")) continue;
    const Json &reported = event["reported"], &loads = expected["loads"][steps++];
    EXPECT_NEAR(reported["model.layers.1.mlp.gate.most_load"], loads[0], 1e-6);
    EXPECT_NEAR(reported["model.layers.1.mlp.gate.least_load"], loads[1], 1e-6);
  }
  EXPECT_EQ(steps, 4);
}

TEST_F(Mixture, WidensPublishedCodesAsTransformersDoesWholeAndInParts) {
  use("qwen3_moe");
  const Path stored = gradients_.parent_path();
  write_file(folder_ / "model/model.safetensors", read_file(stored / "quantized.safetensors"), false);
  EXPECT_THAT(refusal(command("export model --out copy")),
              HasSubstr("_scale_inv' is [2, 3, 2], but its weights need [2, 1, 1]"));
  edit("model/config.json", "\"vocab_size\"",
       R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [4, 8]}, "vocab_size")");
  result_of(command("export model --out copy"));
  NamedValues widened = tensors_in(stored / "widened.safetensors");
  EXPECT_EQ(tensors_in(folder_ / "copy/model.safetensors"), widened);
  EXPECT_FALSE(parse_json(read_file(folder_ / "copy/config.json")).contains("quantization_config"));

  const StoredTensors tensors =
      huggingface::open_weights(huggingface::architecture_in(folder_ / "model/config.json"), folder_ / "model");
  for (const std::string name :
       {"model.layers.0.mlp.experts.up_proj.weight", "model.layers.0.mlp.experts.gate_up_proj"}) {
    const Dims& shape = tensors.shape_of(name);
    const std::string all = bytes_of(tensors.source(name, DType::f32)),
                      part = tensors.read({name, DType::f32, {1, 6, 2}}, {1, 5, 1});
    for (int64_t i = 0; i < 12; ++i)
      EXPECT_EQ(load_element(DType::f32, part.data(), i),
                load_element(DType::f32, all.data(), (shape[1] + 5 + i / 2) * shape[2] + 1 + i % 2));
  }
  edit("model/config.json", "\"fp8\"", "\"gptq\"");
  EXPECT_THAT(refusal(command("export model --out copy")), HasSubstr("only fp8 and mxfp4"));
}

TEST_F(Mixture, RefusesWhatWouldGiveAnotherModel) {
  use("qwen3_moe");
  EXPECT_THAT(refusal(tune("--model.balance_rate 0.1")), HasSubstr("has no place for the bias"));
  EXPECT_THAT(refusal(tune("--model.top_k 9")), HasSubstr("cannot use 9 of its 8 experts"));
  EXPECT_THAT(refusal(tune("--model.top_k 2")), HasSubstr("active_experts 3, not 2"));
  EXPECT_THAT(refusal(tune("--model.num_mtp_layers 1")), HasSubstr("has no such size"));
  EXPECT_THAT(refusal(tune("--ngpu 3 --parallelism.expert_parallel_degree 3")), HasSubstr("the model's 8 experts"));
  EXPECT_THAT(refusal(tune("--ngpu 2 --parallelism.expert_parallel_degree 4")), HasSubstr("These would work: 1, 2"));
  use("deepseek_v3");
  edit("model/config.json", "\"n_group\": 4", "\"n_group\": 4, \"scoring_func\": \"softmax\"");
  EXPECT_THAT(refusal(command("export model --out copy")), HasSubstr("would take a sigmoid"));
  edit("model/config.json", "\"n_group\": 4", "\"n_group\": 5");
  EXPECT_THAT(refusal(tune()), HasSubstr("do not form 5 equal groups"));
}

}  // namespace
}  // namespace scoria
