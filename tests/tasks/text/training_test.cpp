#include <cmath>

#include "support/emulation.h"
#include "support/programs.h"
#include "support/runs.h"

namespace scoria {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::MatchesRegex;
using Training = Runs;

TEST_F(Training, ARecipeSetsItsBatchUnlessAFlagDoes) {
  using Sizes = std::array<int, 3>;
  const auto sizes = [&](Arguments arguments) {
    const TemporaryDirectory out;
    arguments.insert(arguments.end(), {"--data", folder_ / "data", "--seq-len", "32", "--eval-tokens", "32", "--steps",
                                       "1", "--out", out.path()});
    arguments = tiny_gpt(arguments);
    arguments.insert(arguments.begin(), "train");
    const Json result = result_of(scoria_command(arguments));
    return Sizes{result["batch_size"], result["total_batch_size"], result["hyperparameters"]["total_batch_size"]};
  };
  EXPECT_EQ(sizes({"total_batch_size=390"}), (Sizes{6, 384, 384}));
  EXPECT_EQ(sizes({"total_batch_size=390", "--batch-size", "8"}), (Sizes{8, 512, 512}));
  EXPECT_EQ(sizes({"total_batch_size=390", "--total-batch-size", "256"}), (Sizes{8, 256, 256}));
  EXPECT_EQ(sizes({"--batch-size", "4"}), (Sizes{4, 128, 128}));
}

TEST_F(Training, LearnsAndPrintsAutoresearchsLines) {
  const ProcessResult result = try_train("run", tiny_gpt({"--steps", "60", "--trace"}));
  ASSERT_EQ(result.exit_code, 0) << result.errors;
  EXPECT_THAT(
      result.output,
      MatchesRegex(
          "---\nval_bpb:          [0-9]\\.[0-9]{6}\ntraining_seconds: [0-9]+\\.[0-9]\ntotal_seconds:    "
          "[0-9]+\\.[0-9]\n"
          "peak_vram_mb:     [1-9][0-9]*\\.[0-9]\nmfu_percent:      [0-9]+\\.[0-9]{2}\ntotal_tokens_M:   0\\.0\n"
          "num_steps:        60\nnum_params_M:     0\\.2\ndepth:            2\n"));
  EXPECT_THAT(
      result.errors,
      ContainsRegex(
          "step 00059 \\(98\\.3%\\) \\| loss: [0-9]\\.[0-9]{6} \\| lrm: 0\\.03 \\| dt: [0-9]+ms \\| tok/sec: [0-9,]+ "
          "\\| mfu: [0-9]+\\.[0-9]% \\| epoch: [0-9]+ \\| remaining: 0s\n"));
  const Json saved = Json::parse(read_file(folder_ / "run/result.json"));
  EXPECT_NEAR(saved["losses"][0], std::log(300), 0.01);
  EXPECT_LT(saved["losses"][59], 1.5);
  EXPECT_EQ(events("run", "step").size(), 60);
  EXPECT_EQ(result_of(scoria_command({"eval", folder_ / "run"}))["val_bpb"], saved["val_bpb"]);
  EXPECT_THAT(result.errors, HasSubstr("attention_backward [4, 32, 2, 32]"));
  EXPECT_GT(Json::parse(read_file(folder_ / "run/trace.json"))["traceEvents"].size(), 100);
}

// tests/peers/store_gpt_twin.py stores these. The model has a window, shared key heads and a table of values.
TEST_F(Training, HasTheLossesAndGradientsOfPyTorch) {
  const Path twin = source_directory() / "tests/tasks/text/twin";
  result_of(scoria_command({"prepare", twin / "text.jsonl", "--vocab-size", "260", "--out", folder_ / "bytes"}));
  const Json result = train("run", {"--set", "depth=2", "aspect_ratio=16", "head_dim=16", "kv_heads=1", "--seq-len",
                                    "16", "--steps", "6", "--eval-tokens", "16", "--data", folder_ / "bytes", "--init",
                                    twin / "start.safetensors", "--save-gradients", folder_ / "gradients"});
  const Values losses = parse_json(read_file(twin / "losses.json"));
  EXPECT_THAT(Values(result["losses"]), testing::Pointwise(testing::DoubleNear(1e-4), losses));
  NamedValues ours = tensors_in(folder_ / "gradients");
  const NamedValues theirs = tensors_in(twin / "gradients.safetensors");
  ASSERT_EQ(theirs.size(), 18);
  for (const auto& [name, gradient] : theirs)
    EXPECT_THAT(ours[name], testing::Pointwise(testing::DoubleNear(1e-6), gradient)) << name;
}

TEST_F(Training, Bf16FollowsFp32) {
  const Json wide = train("wide", tiny_gpt({"--steps", "10"})),
             narrow = train("narrow", tiny_gpt({"--steps", "10", "--precision", "bf16"}));
  EXPECT_NE(narrow["losses"], wide["losses"]);
  EXPECT_LT(relative_error(narrow["losses"], wide["losses"]), 1e-2);
}

TEST_F(Training, BytesAreCountedTrulyUnlessTheProfileIsUpstream) {
  // With no merges and a head that stays near zero, every byte costs log2(260) bits.
  prepare("data", replace_all(std::string(3000, 'x'), "x", "é"), "260");
  const auto untrained = [&](const std::string& profile) {
    return train(profile,
                 tiny_gpt({"unembedding_lr=0", "--steps", "13", "--total-batch-size", "128", "--profile", profile}));
  };
  const Json plain = untrained("default"), upstream = untrained("upstream");
  EXPECT_NEAR(plain["val_bpb"], std::log2(260), 0.3);
  EXPECT_NEAR(3 * upstream["val_bpb"].get<double>(), plain["val_bpb"], 1e-9);
  const auto seconds_from = [&](const std::string& run, int first) {
    double seconds = 0;
    for (const Json& step : events(run, "step")) seconds += step["step"] >= first ? step["seconds"].get<double>() : 0;
    return seconds;
  };
  EXPECT_DOUBLE_EQ(plain["training_seconds"], seconds_from("default", 0));
  EXPECT_DOUBLE_EQ(upstream["training_seconds"], seconds_from("upstream", 11));
  EXPECT_NE(plain["conditions"]["key"], upstream["conditions"]["key"]);
}

TEST_F(Training, ATimeBudgetEndsAfterTheStepThatSpendsIt) {
  const Json result = train("run", tiny_gpt({"--time-budget", "0.2"}));
  EXPECT_GE(result["training_seconds"], 0.2);
  EXPECT_LT(result["training_seconds"].get<double>() - events("run", "step").back()["seconds"].get<double>(), 0.2);
  EXPECT_EQ(result["conditions"]["budget"]["seconds"], 0.2);
}

TEST_F(Training, AccumulationEqualsOneLargerBatch) {
  train("start", tiny_gpt({"--steps", "5"}));  // At the first weights, most gradients are zero.
  const auto step_with = [&](const std::string& rows) {
    const Path file = folder_ / (rows + ".safetensors");
    const Json result = train(rows, tiny_gpt({"--steps", "1", "--init", checkpoint("start"), "--batch-size", rows,
                                              "--total-batch-size", "128", "--save-gradients", file}));
    NamedValues values = tensors_in(file);
    values["loss"] = result["losses"].get<Values>();
    return values;
  };
  const NamedValues whole = step_with("4"), parts = step_with("1");
  EXPECT_EQ(whole.size(), 19);
  for (const auto& [name, values] : whole) EXPECT_LT(relative_error(parts.at(name), values), 1e-5) << name;
}

TEST_F(Training, ReplacesOnlyWhatItWroteUnlessToldTo) {
  train("first", tiny_gpt({"--steps", "1"}));
  train("second", tiny_gpt({"--steps", "2"}));
  const Path model = folder_ / "model", weights = model / "model.safetensors";
  for (int time = 0; time < 2; ++time) result_of(scoria_command({"export", folder_ / "first", "--out", model}));
  const std::string exported = read_file(weights);
  EXPECT_THAT(run_scoria({"export", folder_ / "second", "--out", model}).errors, HasSubstr("--overwrite"));
  write_file(model / "recipe.cpp", "// Edited.");
  EXPECT_THAT(run_scoria({"export", folder_ / "first", "--out", model}).errors, HasSubstr("recipe.cpp: it is there"));
  EXPECT_THAT(run_scoria({"train", "--data", folder_ / "data", "--init", weights, "--save-gradients", weights, "--out",
                          folder_ / "third"})
                  .errors,
              HasSubstr("this command reads that file"));
  write_file(model / "result.json", "mine");
  EXPECT_THAT(run_scoria({"train", "--data", folder_ / "data", "--out", model}).errors,
              HasSubstr("result.json: it is there"));
  EXPECT_EQ(read_file(weights), exported);
  EXPECT_EQ(read_file(model / "result.json"), "mine");
  result_of(scoria_command({"export", folder_ / "second", "--out", model, "--overwrite"}));
  EXPECT_NE(read_file(weights), exported);
}

TEST_F(Training, ExportedWeightsAndTokenizerStartANewRun) {
  const Json first = train("first", tiny_gpt({"--steps", "20"}));
  EXPECT_EQ(result_of(scoria_command({"export", folder_ / "first"}))["files"].size(), 5);
  const Path weights = folder_ / "first/export/model.safetensors";
  std::string names;
  for (const auto& [name, values] : tensors_in(weights)) names += name + " ";
  EXPECT_EQ(names, "0.down 0.k 0.o 0.q 0.up 0.v 1.down 1.gate 1.k 1.o 1.q 1.up 1.v 1.ve head resid wte x0 ");
  const Json frozen = train("second", tiny_gpt({"embedding_lr=0", "unembedding_lr=0", "matrix_lr=0", "scalar_lr=0",
                                                "--steps", "1", "--init", weights}));
  EXPECT_EQ(frozen["val_bpb"], first["val_bpb"]);
  EXPECT_EQ(frozen["kernels_compiled"], 0);

  const Path tokenizer = folder_ / "first/export/tokenizer.json", text = folder_ / "text.txt";
  EXPECT_EQ(result_of(scoria_command({"tokenize", text, "--tokenizer", tokenizer})),
            result_of(scoria_command({"tokenize", text, "--data", folder_ / "data"})));
  result_of(scoria_command(
      {"prepare", text, "--tokenizer", tokenizer, "--out", folder_ / "again", "--document-bytes", "200"}));
  EXPECT_EQ(result_of(scoria_command({"eval", folder_ / "first", "--data", folder_ / "again"}))["val_bpb"],
            first["val_bpb"]);
  prepare("other", sample_text(400), "280");
  EXPECT_THAT(run_scoria({"eval", folder_ / "first", "--data", folder_ / "other"}).errors,
              HasSubstr("another tokenizer"));
  EXPECT_THAT(try_train("third", tiny_gpt({"aspect_ratio=16", "--init", weights})).errors,
              HasSubstr("'wte' is [300, 64], but the model needs [300, 32]"));
  EXPECT_THAT(try_train("third", tiny_gpt({"depth=1", "aspect_ratio=64", "--init", weights})).errors,
              HasSubstr("error: " + weights.string() + ": the model has no '1.down'"));
  prepare("alike", sample_text(400, 2));
  std::filesystem::copy(weights, folder_ / "alone.safetensors");
  for (const Path& start : {folder_ / "alone.safetensors", checkpoint("first")}) {
    EXPECT_THAT(try_train("third", tiny_gpt({"--data", folder_ / "alike", "--init", start})).errors,
                HasSubstr("trained with another tokenizer"));
  }
}

TEST_F(Training, SamplesContinueThePromptBeyondTheContext) {
  train("run", tiny_gpt({"--steps", "150"}));
  const auto sample = [&](const std::string& temperature, const std::string& seed) {
    return result_of(scoria_command({"sample", folder_ / "run", "--prompt", "The mil", "--tokens", "70",
                                     "--temperature", temperature, "--seed", seed}));
  };
  const Json greedy = sample("0", "1");
  EXPECT_THAT(greedy["text"].get<std::string>(), testing::StartsWith("The miller "));
  EXPECT_EQ(greedy["ids"].size(), 70);
  EXPECT_EQ(sample("1", "1"), sample("1", "1"));
  EXPECT_NE(sample("1", "1"), sample("1", "2"));
}

Json plan(Arguments arguments) {
  arguments.insert(arguments.begin(), {"plan", "--json"});
  return Json::parse(run_scoria(arguments).output);
}

TEST_F(Training, APlanIsEmittedOverItselfButNotOverAnEdit) {
  Arguments arguments = tiny_gpt({"--emit", folder_ / "emitted"});
  arguments.insert(arguments.begin(), "plan");
  for (int time = 0; time < 2; ++time) result_of(scoria_command(arguments));
  write_file(folder_ / "emitted/kernels.cpp", "// Edited.");
  EXPECT_THAT(run_scoria(arguments).errors, HasSubstr("--overwrite"));
  EXPECT_EQ(read_file(folder_ / "emitted/kernels.cpp"), "// Edited.");
}

TEST_F(Training, OtherLaunchersRanksAreRefused) {
  for (const auto& [size, rank] : {std::pair{"WORLD_SIZE", "RANK"}, {"PMI_SIZE", "PMI_RANK"}}) {
    for (const char* ranks : {"1", "2"}) {
      Command command = train_command("run", tiny_gpt({"--steps", "1", "--ngpu", ranks}));
      command.environment.insert({{size, "4"}, {rank, "1"}});
      const ProcessResult result = run_process(command, 300);
      EXPECT_EQ(result.exit_code, 2);
      EXPECT_THAT(result.errors, HasSubstr(fmt::format("{}=4 says", size)));
    }
  }
}

TEST(Planning, TheUpstreamModelHasTheSpecifiedSize) {
  const Json result = plan({"--profile", "upstream", "--batch-size", "2"});
  EXPECT_EQ(result["parameters"], 50'332'176);
  EXPECT_EQ(result["flops_per_token"], 239'078'400);
}

TEST(Planning, ARecipesBatchNeedNotDivideTheUsualOne) {
  EXPECT_EQ(plan(tiny_gpt({"total_batch_size=1000", "--profile", "upstream", "--seq-len", "96"}))["batch_size"], 10);
}

TEST(Planning, DepthAddsNoKernels) {
  if (kIsSanitized) GTEST_SKIP() << "it takes minutes with sanitizers, and other tests plan the same model";
  for (const char* precision : {"fp32", "bf16"}) {
    const Json shallow = plan({"--precision", precision, "--set", "depth=8", "aspect_ratio=32"});
    const Json deep = plan({"--precision", precision, "--set", "depth=48", "aspect_ratio=5"});
    EXPECT_GT(deep["launches"], 5 * shallow["launches"].get<int>());
    EXPECT_LE(deep["kernels"], shallow["kernels"]) << precision;
  }
}

}  // namespace
}  // namespace scoria
