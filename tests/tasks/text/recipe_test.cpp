#include "support/programs.h"
#include "support/runs.h"

namespace scoria {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class Recipes : public Runs {
 protected:
  static Path example(const std::string& name) { return source_directory() / "recipes/examples" / name; }

  static Arguments tiny(const Path& recipe, const Arguments& more = {"--steps", "3"}) {
    Arguments arguments = tiny_gpt(more);
    arguments.insert(arguments.begin(), recipe);
    return arguments;
  }

  // The last thing printed, by a run that must be refused without leaving a folder.
  std::string refusal(const Arguments& arguments) const {
    const ProcessResult result = try_train("refused", arguments);
    EXPECT_EQ(result.exit_code, 2) << result.errors;
    EXPECT_EQ(result.output, "");
    EXPECT_FALSE(std::filesystem::exists(folder_ / "refused"));
    const std::string message = result.errors.substr(result.errors.find("error: "));
    EXPECT_LE(std::ranges::count(message, '\n'), 2) << message;
    return message;
  }
};

TEST_F(Recipes, ACopyGivesTheSameLossesAndAnEditChangesThem) {
  const Json stock = train("stock", tiny_gpt({"--steps", "3"}));
  std::string as_utf16 = "\xff\xfe";
  for (const char letter : read_file(edited_recipe("\n", "\r\n"))) as_utf16 += {letter, '\0'};
  write_file(folder_ / "copy.cpp", as_utf16);
  EXPECT_EQ(train("copy", tiny(folder_ / "copy.cpp"))["losses"], stock["losses"]);
  write_file(folder_ / "my header.h", "inline Tensor activation(Tensor x) { return silu(x); }\n");
  const Path recipe = edited_recipe("Tensor mlp(Scope s, Tensor x) {\n  x = square(relu(",
                                    "#include \"my header.h\"\nTensor mlp(Scope s, Tensor x) {\n  x = (activation(");
  const Json edited = train("edited", tiny(recipe));
  EXPECT_NE(edited["losses"][2], stock["losses"][2]);
  // The run holds its recipe.
  std::filesystem::remove(recipe);
  std::filesystem::remove(folder_ / "my header.h");
  EXPECT_EQ(result_of(scoria_command({"eval", folder_ / "edited"}))["val_bpb"], edited["val_bpb"]);
  result_of(scoria_command({"export", folder_ / "edited"}));
  EXPECT_THAT(read_file(folder_ / "edited/export/my header.h"), HasSubstr("return silu(x);"));
}

TEST_F(Recipes, ALossOfItsOwnIsTrainedOnButNotReported) {
  const Json stock = train("stock", tiny_gpt({"--steps", "3"}));
  const Json reversed =
      train("reversed",
            tiny(edited_recipe("(forward, update)",
                               "(forward, update, .loss = [](Tensor z, Tensor y) { return -cross_entropy(z, y); })")));
  EXPECT_EQ(reversed["losses"][0], stock["losses"][0]);
  EXPECT_GT(reversed["losses"][2], reversed["losses"][0]);
}

TEST_F(Recipes, WeightAveraging) {
  train("run", {example("weight_averaging.cpp"), "--steps", "2", "--stop-after", "1"});
  Values mean = tensors_in(checkpoint("run"))["head"];
  const Json averaged = train("run", {"--resume"});
  const Values last = tensors_in(checkpoint("run"))["head"];
  for (size_t i = 0; i < mean.size(); ++i) mean[i] = (mean[i] + last[i]) / 2;
  result_of(scoria_command({"export", folder_ / "run", "--out", folder_ / "export"}));
  EXPECT_LT(relative_error(tensors_in(folder_ / "export/model.safetensors")["head"], mean), 1e-6);
  EXPECT_GT(relative_error(last, mean), 1e-2);
  const Json frozen = train("frozen", {example("weight_averaging.cpp"), "--steps", "1", "--set", "lr=0", "--init",
                                       folder_ / "export/model.safetensors"});
  EXPECT_EQ(frozen["val_bpb"], averaged["val_bpb"]);
}

TEST_F(Recipes, ACachedDecodeSamplesAsTheWholeForwardPassDoes) {
  write_file(folder_ / "uncached.cpp", replace_all(read_file(example("cached_decode.cpp")), ", .decode = decode", ""));
  write_file(folder_ / "forgetful.cpp",
             replace_all(read_file(example("cached_decode.cpp")), "slots <= position", "slots == position"));
  const auto sample = [&](const Path& recipe) {
    train(recipe.stem(), {recipe, "--steps", "5"});
    return result_of(scoria_command(
        {"sample", folder_ / recipe.stem(), "--prompt", "She lost", "--tokens", "60", "--temperature", "0"}))["ids"];
  };
  const Json cached = sample(example("cached_decode.cpp"));
  EXPECT_EQ(cached, sample(folder_ / "uncached.cpp"));
  EXPECT_NE(cached, sample(folder_ / "forgetful.cpp"));
}

TEST_F(Recipes, TwoUpdatesOnABatchEqualTwoStepsOnIt) {
  prepare("data", replace_all(std::string(20, 'x'), "x", replace_all(std::string(24, 'y'), "y", "abcdefg ") + "\n\n"),
          "260");  // Every batch is the same.
  const Json twice = train("twice", {example("two_updates.cpp"), "--steps", "2"});
  const Json once = train("once", {example("two_updates.cpp"), "--steps", "4", "--set", "updates=1"});
  EXPECT_NEAR(twice["losses"][1], once["losses"][2], 1e-5);
  EXPECT_LT(twice["losses"][1], once["losses"][1].get<double>() - 0.01);
  EXPECT_LT(relative_error(tensors_in(checkpoint("twice"))["head"], tensors_in(checkpoint("once"))["head"]), 1e-6);
}

TEST_F(Recipes, AMixtureLearnsRepeatsItsBitsAndTakesAnExpertDegree) {
  const auto mixture = [&](const std::string& run, Arguments more) {
    more.insert(more.begin(),
                {example("experts.cpp"), "--steps", "8", "--seq-len", "16", "--batch-size", "4", "--eval-tokens", "64",
                 "--precision", "fp32", "--set", "depth=1", "width=32", "experts=6", "active=2"});
    return train(run, more)["losses"].get<Values>();
  };
  const Values alone = mixture("alone", {"--audit"});
  EXPECT_LT(alone.back(), alone.front() - 0.2);
  EXPECT_EQ(mixture("again", {}), alone);
  EXPECT_THAT(
      mixture("shared", {"--ngpu", "2", "--data-parallel", "shard", "--parallelism.expert_parallel_degree", "2"}),
      testing::Pointwise(testing::DoubleNear(1e-5), alone));
}

TEST_F(Recipes, AFaultNamesItsLine) {
  const auto at = [](const std::string& text) {
    return HasSubstr(fmt::format("my recipe.cpp:{}:", line_in_recipe(text)));
  };
  EXPECT_THAT(refusal(tiny(edited_recipe("square(relu(", "square(rellu("))),
              AllOf(at("square(relu("), HasSubstr("undeclared identifier 'rellu'")));
  EXPECT_THAT(refusal(tiny(edited_recipe("\"down\", x, width()", "\"down\", x, 7"))),
              AllOf(at("x += mlp("), HasSubstr("[4, 32, 64] and [4, 32, 7] do not broadcast")));
  EXPECT_THAT(refusal(tiny(edited_recipe("rms_norm(x), vocab,", "rms_norm(x), vocab + 1,"))),
              HasSubstr("must give logits of shape [4, 32, 300], not [4, 32, 301]"));
  EXPECT_THAT(refusal(tiny(edited_recipe("Tensor x = first;", "__builtin_trap(); Tensor x = first;"))),
              HasSubstr("my recipe.cpp: the recipe was ended by signal"));
  EXPECT_THAT(refusal(tiny(edited_recipe("SCORIA_RECIPE(forward, update);", ""))), HasSubstr("lacks its last line"));
  EXPECT_THAT(refusal({folder_ / "absent.cpp"}), HasSubstr("absent.cpp: cannot read"));
}

TEST_F(Recipes, BadSettingsAreRefused) {
  EXPECT_THAT(refusal({"--set", "matrix_rl=1"}),
              AllOf(HasSubstr("did you mean 'matrix_lr'?"), HasSubstr("depth, aspect_ratio")));
  EXPECT_THAT(refusal({"--set", "depth=deep"}), HasSubstr("must be a whole number"));
  EXPECT_THAT(refusal({"--set", "depth"}), HasSubstr("expected NAME=VALUE"));
  EXPECT_THAT(refusal({"--set", "window_pattern=SX"}), HasSubstr("the letters S and L"));
  EXPECT_THAT(refusal({"--set", "aspect_ratio=1000000"}),
              testing::ContainsRegex("needs [0-9.]+ [TP]B of memory.* but [0-9.]+ .B is available"));
  EXPECT_THAT(refusal(tiny_gpt({"--batch-size", "16000000", "--seq-len", "4096"})), HasSubstr("is available"));
  EXPECT_THAT(refusal({"--total-batch-size", "200"}), HasSubstr("not a multiple"));
  EXPECT_THAT(refusal({"--steps", "0"}), HasSubstr("--steps 0: it must be from 1"));
  EXPECT_THAT(refusal({"--steps", "1", "--time-budget", "1"}), HasSubstr("not both"));
  EXPECT_THAT(refusal({"--seq-len", "1000000"}), HasSubstr("the corpus is too small"));
  EXPECT_THAT(refusal({"--data", folder_.path()}), HasSubstr("there is no corpus here"));
  EXPECT_THAT(refusal(tiny_gpt({"--init", folder_ / "text.txt"})), HasSubstr("not a safetensors file"));
}

TEST_F(Recipes, ANanLossPrintsFailAndExitsOne) {
  const ProcessResult result = try_train("run", tiny_gpt({"matrix_lr=inf", "--steps", "5"}));
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_EQ(result.output, "FAIL\n");
  EXPECT_THAT(result.errors, HasSubstr("nan at step 1"));
  EXPECT_EQ(Json::parse(try_train("last", tiny_gpt({"matrix_lr=inf", "--steps", "1", "--json"})).output)["status"],
            "failed");
  train("my run", tiny_gpt({"matrix_lr=inf", "--steps", "5", "--stop-after", "0"}));
  EXPECT_THAT(try_train("my run", {"--resume", "--stop-after", "0"}).errors, HasSubstr("/my run'"));
  // With a folder in its place, the result cannot be written.
  std::filesystem::remove(folder_ / "my run/result.json");
  make_directories(folder_ / "my run/result.json");
  EXPECT_THAT(try_train("my run", {"--resume"}).errors,
              AllOf(HasSubstr("nan at step 1"), HasSubstr("result.json"), HasSubstr("holds step 0.")));
}

}  // namespace
}  // namespace scoria
