#pragma once

#include <scoria/recipe.h>

#include "engine/graph/recorder.h"

namespace scoria {

struct LanguageModelShape {
  int vocab = 0;
  int64_t batch = 1;             // Rows of a micro-batch.
  int64_t accumulation = 1;      // Micro-batches in a step.
  bool keeps_gradients = false;  // The update then copies each, as the optimizer sees it, to "applied.<parameter>".
};

// Records a recipe as these functions. Scalar inputs are i32, except `progress` (f32); outputs are f32.
//
//   init        seed                                            gives the parameters their first values
//   init_state  seed                                            then the optimizer's state, which may copy them
//   micro_step  tokens, targets [batch, context], seed, step,   "loss"; adds to the state "grad.<parameter>"
//               micro_batch, progress
//   update      seed, step, progress                            applies the gradient sums and clears them
//   evaluate    tokens, targets [batch, context], seed          "losses" [batch, context], in nats
//   next_token  tokens [1, context], position, seed             "logits" [vocab], of the token after `position`
//   decode      token [1, 1], position, seed                    "logits" [vocab]; only if the recipe has a decode
//   export                                                      sets the parameters to their eval_weight, if any
//
// Whatever the recipe reports is a further scalar output of the function that it was recording.
Program record_language_model(Recorder& recorder, const Recipe& recipe, const LanguageModelShape& shape);

constexpr std::string_view kGradientPrefix = "grad.", kAppliedPrefix = "applied.";

int count_blocks(const Program& program);
// The hyperparameter `depth`, or else the number of blocks.
int depth_of(const Program& program);
int64_t count_parameters(const Program& program);
// Six for each multiply-add of the forward matmuls, and attention over its whole window with no causal halving.
double flops_per_token(const Program& program);

}  // namespace scoria
