#include "support/runs.h"
#include "tasks/text/language_model.h"

namespace scoria {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

class StoredRuns : public Runs {
 protected:
  // Of 40 tokens after the prompt, which go beyond the context.
  Values logits_of(const std::string& run) const {
    result_of(scoria_command(
        {"sample", folder_ / run, "--prompt", "She lost", "--tokens", "40", "--save-logits", folder_ / "logits"}));
    return tensors_in(folder_ / "logits")["logits"];
  }
  std::vector<std::string> sampled_with(const Path& recipe) const {
    const text::RunSettings settings{.hypers = {{"depth", "1"}}, .vocab = 300, .seq_len = 600, .batch_size = 1};
    return text::sampling_functions(
        text::record_sampling(BuiltRecipe(kTextModel, recipe), settings, text::sampling_sizes(settings.seq_len)));
  }
};

TEST_F(StoredRuns, TheGptsCachesGiveTheLogitsOfWholeRowsAndARecipeThatMixesPositionsHasNone) {
  const Path mixing = edited_recipe("Tensor x = first;", "Tensor x = first.flip({1}).flip({1});");
  EXPECT_THAT(sampled_with("gpt"), testing::ElementsAre("prefill.600", "decode.256", "decode.512", "decode.600"));
  EXPECT_THAT(sampled_with(mixing), testing::ElementsAre("next_token"));
  train("cached", tiny_gpt({"--steps", "5"}));
  Arguments arguments = tiny_gpt({"--steps", "5"});
  arguments.insert(arguments.begin(), mixing);
  train("whole", arguments);
  EXPECT_THAT(logits_of("cached"), Pointwise(DoubleNear(1e-4), logits_of("whole")));
}

TEST_F(StoredRuns, LoraTrainsAnyRecipeAndExportsItMerged) {
  const Json base = train("base", tiny_gpt({"--steps", "3"}));
  const Json tuned = train("tuned", tiny_gpt({"--steps", "6", "--init", checkpoint("base"), "--lora.rank", "4"}));
  EXPECT_LT(tuned["val_bpb"], base["val_bpb"]);
  EXPECT_THAT(try_train("other", tiny_gpt({"--steps", "1", "--init", checkpoint("tuned"), "--lora.rank", "4",
                                           "--lora.alpha", "1"}))
                  .errors,
              testing::HasSubstr("it was trained with the LoRA keys"));
  NamedValues before = tensors_in(checkpoint("base")), after = tensors_in(checkpoint("tuned"));
  for (const char* frozen : {"wte", "head", "0.up"}) EXPECT_EQ(after.at(frozen), before.at(frozen)) << frozen;
  result_of(scoria_command({"export", folder_ / "tuned", "--out", folder_ / "merged"}));
  const Json again = train("again", tiny_gpt({"--steps", "1", "--init", folder_ / "merged/model.safetensors",
                                              "--lora.rank", "4", "--set", "matrix_lr=0"}));
  EXPECT_NEAR(again["val_bpb"], tuned["val_bpb"], 1e-5);
}

}  // namespace
}  // namespace scoria
