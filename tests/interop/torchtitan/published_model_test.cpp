// A whole Llama that transformers made, with its own results. tests/peers/store_llama.py stores them.
#include "interop/torchtitan/published.h"

namespace scoria {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

TEST_F(PublishedModel, HasTheLossesAndGradientsOfTransformers) {
  const Json result = result_of(tune("--save-gradients ours"));
  EXPECT_THAT(result["losses"], IsWithin(1e-4, expected_["losses"]));
  EXPECT_THAT(result["grad_norms"], IsWithin(1e-4, expected_["grad_norms"]));
  NamedValues ours = tensors_in(folder_ / "ours/gradients.safetensors");
  const NamedValues theirs = tensors_in(folder_ / "gradients.safetensors");
  ASSERT_EQ(theirs.size(), 21);
  for (const auto& [name, gradient] : theirs)
    EXPECT_THAT(ours[name], testing::Pointwise(testing::DoubleNear(1e-5), gradient)) << name;
}

TEST_F(PublishedModel, TrainsSamplesAndExportsWithYarn) {
  Json config = parse_json(read_file(folder_ / "model/config.json"));
  const auto scale = [&](const Json& rope) {
    config["rope_parameters"] = rope;
    write_file(folder_ / "model/config.json", config.dump(), false);
  };
  ASSERT_EQ(expected_["yarn"].size(), 4);
  for (const Json& theirs : expected_["yarn"]) {
    SCOPED_TRACE(theirs["rope_parameters"].dump());
    scale(theirs["rope_parameters"]);
    const Json result = result_of(tune("--checkpoint.no_enable"));
    EXPECT_THAT(result["losses"], IsWithin(1e-4, theirs["losses"]));
    EXPECT_THAT(result["grad_norms"], IsWithin(1e-4, theirs["grad_norms"]));
    result_of(command("export model --out copy --overwrite"));
    Command sample = command("sample copy --precision fp32 --tokens 30 --prompt");
    sample.arguments.push_back(expected_["prompt"]);
    EXPECT_EQ(result_of(sample)["ids"], theirs["ids"]);
  }
  scale({{"rope_type", "yarn"}, {"factor", -2}});
  EXPECT_THAT(refusal(tune()), HasSubstr("factor and original context positive"));
  scale({{"rope_type", "yarn"}, {"factor", 2}, {"beta_slow", 40}});
  EXPECT_THAT(refusal(tune()), HasSubstr("beta_slow must lie between 0 and beta_fast"));
}

TEST_F(PublishedModel, FollowsPyTorchWithGroupsOfAdamAndMuon) {
  edit("job.toml", "lr = 0.01",
       "lr = 0.01, param_groups = ['*norm* name=Adam lr=0.03 beta1=0.5 beta2=0.8 eps=1e-3 weight_decay=0.2', "
       "'*.mlp.* name=Muon lr=0.05 momentum=0.8 weight_decay=0.5 adjust_lr_fn=original', '*_proj.weight name=Muon']");
  for (const char* layout : {"", "--ngpu 4 --training.local_batch_size 1 --parallelism.tensor_parallel_degree 2"}) {
    const Json result = result_of(tune(std::string("--checkpoint.no_enable ") + layout));
    EXPECT_THAT(result["losses"], IsWithin(1e-4, expected_["groups"]["losses"])) << layout;
    EXPECT_THAT(result["grad_norms"], IsWithin(1e-4, expected_["groups"]["grad_norms"])) << layout;
  }
}

TEST_F(PublishedModel, RefusesAGroupThatItCannotFollow) {
  for (const auto& [groups, cause] : {std::pair{"*.router.* lr=1", "matches no parameter"},
                                      {"* lr=1, *norm* lr=2", "that an earlier group has left"},
                                      {"*norm* name=Muon", "Muon is for dense matrices"},
                                      {"*norm* name=SGD", "name must be one of AdamW, Adam, Muon"},
                                      {"*norm* momentum=0.5", "AdamW has no momentum"},
                                      {"*norm* beta1=1", "beta1 must be a number from 0"},
                                      {"*norm* lr=nan", "lr must be a number from 0"},
                                      {"*norm*", "it needs a pattern and then settings"}}) {
    Command tuning = tune("--optimizer.param_groups");
    tuning.arguments.emplace_back(groups);
    EXPECT_THAT(refusal(tuning), HasSubstr(cause));
  }
}

TEST_F(PublishedModel, KeepsItsMomentsInBf16AndResumesFromThem) {
  const std::string narrow = "--optimizer.implementation fused_opt_states_bf16 --checkpoint.enable";
  result_of(tune(narrow + " --training.steps 2"));
  const Json result = result_of(tune(narrow));
  EXPECT_EQ(result["first_step"], 3);
  EXPECT_THAT(result["losses"], IsWithin(1e-5, expected_["bf16_moments"]["losses"]));
  EXPECT_THAT(result["grad_norms"], IsWithin(1e-5, expected_["bf16_moments"]["grad_norms"]));
  EXPECT_THAT(result["grad_norms"], testing::Not(IsWithin(1e-5, expected_["grad_norms"])));
}

TEST_F(PublishedModel, ScoresAValidationFileToItsLastToken) {
  fs::copy(folder_ / "text.jsonl", folder_ / "scored.jsonl");
  const std::string scoring =
      "--checkpoint.no_enable --training.steps 1 --optimizer.lr 0 --validation.enable --validation.seq_len 24 "
      "--validation.local_batch_size 4 --validation.dataset_path scored.jsonl ";
  for (const char* layout : {"", "--ngpu 2 --parallelism.context_parallel_degree 2"})
    EXPECT_NEAR(result_of(tune(scoring + layout))["validation_losses"][0], expected_["validation_loss"], 1e-5)
        << layout;
}

TEST_F(PublishedModel, LendsOnlyItsTokenIdsToAnotherModel) {
  edit("model/config.json", "\"model_type\": \"llama\"", "\"model_type\": \"other\", \"num_experts\": 8");
  result_of(
      command("train job.toml --model.hf_assets_path model --model.dim 16 --model.n_layers 1 --data text.jsonl "
              "--steps 1 --checkpoint.enable --out run"));
  const Json config = parse_json(read_file(step("run", 1) / "config.json"));
  EXPECT_TRUE(config.contains("pad_token_id"));
  EXPECT_FALSE(config.contains("num_experts"));
}

TEST_F(PublishedModel, IsFramedAndStoppedAsByTransformers) {
  Command sample = command("sample model --precision fp32 --save-logits logits --prompt");
  sample.arguments.push_back(expected_["prompt"]);
  for (int run = 0; run < 2; ++run) {
    const Json result = result_of(sample);
    EXPECT_EQ(result["prompt_ids"], expected_["prompt_ids"]);
    EXPECT_EQ(result["ids"], expected_["ids"]);
  }
  sample.arguments.insert(sample.arguments.end(), {"--temperature", "5", "--top-p", "0"});
  EXPECT_EQ(result_of(sample)["ids"], expected_["ids"]);
  edit("model/generation_config.json", "{", R"({"repetition_penalty": 1.5,)");
  sample.arguments.insert(sample.arguments.end(), {"--tokens", "30"});
  EXPECT_EQ(result_of(sample)["ids"], expected_["penalized_ids"]);
  EXPECT_THAT(refusal(command("sample model --save-logits model/model.safetensors")), HasSubstr("--overwrite"));
}

TEST_F(PublishedModel, KeepsItsOwnFilesThroughTrainingAndExport) {
  edit("model/config.json", "\"pad_token_id\": null", "\"pad_token_id\": 2");
  result_of(tune());
  result_of(command("export run --out tuned"));
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json"})
    EXPECT_EQ(read_file(folder_ / "tuned" / name), read_file(folder_ / "model" / name)) << name;
  const Json config = parse_json(read_file(folder_ / "tuned/config.json"));
  EXPECT_THAT((std::array<int, 3>{config["bos_token_id"], config["eos_token_id"], config["pad_token_id"]}),
              testing::ElementsAre(1, 2, 2));

  result_of(command("export run --out tuned"));
  EXPECT_THAT(refusal(command("export model --out tuned")), HasSubstr("--overwrite"));
  EXPECT_THAT(refusal(command("export model --out model")), HasSubstr("reads that file"));
  edit("tuned/chat_template.jinja", "turn", "said");
  EXPECT_THAT(refusal(command("export run --out tuned")), HasSubstr("chat_template.jinja"));
  result_of(command("export run --out tuned --overwrite"));
}

TEST_F(PublishedModel, IsSavedWholeUnaskedAndNeverResumedUnasked) {
  result_of(tune());
  EXPECT_EQ(parse_json(read_file(step("run", 4) / "checkpoint.json"))["model_only"], false);
  EXPECT_THAT(refusal(tune()), HasSubstr("already holds step 4"));
  EXPECT_EQ(result_of(tune("--checkpoint.enable --training.steps 5"))["first_step"], 5);
  EXPECT_THAT(refusal(tune("--checkpoint.enable --init run/checkpoint/step-4")), HasSubstr("it began from"));
}

TEST_F(PublishedModel, FramesACorpusOfItsTokenizerAlone) {
  fs::copy(folder_ / "model/tokenizer.json", folder_ / "alone.json");
  write_file(folder_ / "other.txt", "the tide", false);
  result_of(command("prepare text.jsonl --val other.txt --tokenizer alone.json --out corpus"));
  EXPECT_THAT(result_of(tune("--training.dataset_path corpus"))["losses"], IsWithin(1e-4, expected_["losses"]));
}

TEST_F(PublishedModel, RefusesAnotherTokenizerOrOneThatCannotBeRead) {
  fs::copy(folder_ / "model", folder_ / "other");
  edit("other/tokenizer.json", "\"q\"", "\"Q\"");
  EXPECT_THAT(refusal(tune("--model.hf_assets_path other")), HasSubstr("whose token 20 is 'q', not 'Q'"));
  make_directories(folder_ / "pieces");
  write_file(folder_ / "pieces/tokenizer.model", "\n\x0e\n\x05<unk>", false);
  EXPECT_THAT(refusal(command("train job.toml --model.hf_assets_path pieces")), HasSubstr("SentencePiece"));
}

TEST_F(PublishedModel, TrainsOnTheTrainSplitAndScoresAllOfTheValidationSplit) {
  make_directories(folder_ / "c4/en");
  make_directories(folder_ / "c4/de");
  fs::copy(folder_ / "text.jsonl", folder_ / "c4/en/c4-train.0.jsonl");
  write_file(folder_ / "c4/de/c4-train.0.jsonl", "\"die flut\"\n", false);
  write_file(folder_ / "c4/en/c4-validation.0.jsonl", "\"abc\"\n\"de\"\n", false);
  const std::string c4 = "--checkpoint.no_enable --training.dataset c4 --training.dataset_path c4 ";
  EXPECT_THAT(result_of(tune(c4))["losses"], IsWithin(1e-4, expected_["losses"]));
  const std::string too_long = c4 + "--validation.enable --validation.seq_len 9999 ";
  for (const char* path : {"", "--validation.dataset_path c4"})
    EXPECT_THAT(refusal(tune(too_long + path)), HasSubstr("the 9 validation tokens"));
  EXPECT_THAT(refusal(tune(too_long + "--validation.dataset_path text.jsonl")),
              HasSubstr(fmt::format("the {} validation tokens", expected_["tokens"].get<int>())));
  // Two paragraphs of 3,599 tokens are one document. The tokenizer has nothing for their line ends.
  std::string book = "aaaaa";
  for (int word = 1; word < 600; ++word) book += " aaaaa";
  write_file(folder_ / "book.txt", book + "\n\n" + book, false);
  EXPECT_THAT(refusal(tune(too_long + "--validation.dataset_path book.txt")), HasSubstr("the 7200 validation tokens"));
}

}  // namespace
}  // namespace scoria
