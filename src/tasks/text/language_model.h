#pragma once

#include "tasks/text/settings.h"

namespace scoria::text {

// Beside those of train/recording.h, a recipe is recorded as these functions, each only for the use that needs it.
// Tokens and targets are i32 [batch, positions], as micro_step has them too. Whatever the recipe reports is a further
// output.
//
//   evaluate    tokens, targets, seed             "losses" [batch, positions], in nats
//   export                                        sets the parameters to their eval_weight, if the recipe has that
//   next_token  tokens [1, positions], position,  "logits" [vocab], of the token after `position`
//               seed
//   decode      token [1, 1], position, seed      the same, in place of that if the recipe has a decode
enum class Use : uint8_t { training, scoring, sampling };

struct BatchShape {
  int64_t rows = 0, length = 0;
};

// What a layout needs a phase's sizes to be multiples of.
struct BatchUnits {
  int64_t rows = 1, positions = 1, micro_batches = 1;
};

// `evaluate` has the training's shape, unless `scored` is given.
Program record(const BuiltRecipe& recipe, const RunSettings& settings, Use use = Use::training,
               bool keeps_gradients = false, std::optional<BatchShape> scored = {}, BatchUnits units = {});
// In its child process.
std::string record_here(ModelRecorder& recorder, const void* definition, std::string_view sizes);

const std::vector<std::string>& training_functions();

// The hyperparameter `depth`, or else the number of blocks.
int depth_of(const Program& program);
// Six for each multiply-add of the forward matmuls, and attention over its whole window with no causal halving.
double flops_per_token(const Program& program);

struct StepSize {
  BatchShape micro_batch;
  int64_t tokens;
  double flops_per_token;
};
// One for each phase.
std::vector<StepSize> step_sizes(const Program& program, const RunSettings& settings);

}  // namespace scoria::text
