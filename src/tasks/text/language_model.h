#pragma once

#include "tasks/text/settings.h"

namespace scoria::text {

// Beside those of train/recording.h, a recipe is recorded as these functions, each only for the use that needs it.
// Tokens and targets are i32 [batch, positions], as micro_step has them too. Whatever the recipe reports is a further
// output.
//
//   evaluate    tokens, targets, seed             "losses" [batch, positions], in nats
//   export                                        sets the parameters to their eval_weight, if the recipe has that
//   prefill.N   tokens [1, N], position, row      "logits" [1, vocab] of the next token; fills that row's cache
//   decode.N    tokens [1, rows], position [rows] "logits" [rows, vocab], from the caches' first N positions
//
// In place of those two, a recipe that cannot be made incremental has one of these, which give the same for one row.
//
//   next_token  tokens [1, context], position, seed
//   decode      token [1, 1], position, seed      if the recipe has a decode
//
// With packed samples, micro_step and evaluate may also take `starts`. The loss is then a sum over `counted`, the f32
// number of the step's targets for each of its micro-batches.
enum class Use : uint8_t { training, scoring };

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

// There `evaluate` takes `input_ids`, and gives all their "logits".
Program record_logits(const BuiltRecipe& recipe, const RunSettings& settings, BatchShape shape);

// Each list rises.
struct SamplingSizes {
  int64_t rows = 1;
  std::vector<int64_t> prompts, spans;
};
constexpr int64_t kLeastSpan = 256;
// Those that serve any one prompt. The spans double, so that attention reads at most twice what is filled.
SamplingSizes sampling_sizes(int64_t context);
Program record_sampling(const BuiltRecipe& recipe, const RunSettings& settings, const SamplingSizes& sizes);
std::vector<std::string> sampling_functions(const Program& program);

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
