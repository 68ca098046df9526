#pragma once

// The one header that a recipe includes. docs/recipes.md is its manual.

#include <scoria/model.h>
#include <scoria/nn.h>
// A recipe whose own names clash with these is compiled without them.
#ifndef SCORIA_FEWER_NAMES
#include <scoria/functions.h>
#endif

namespace scoria {

struct Clock {
  Tensor step;      // i32, from 0.
  Tensor progress;  // From 0 to 1, by the time budget or the step count.
};

// A language model. Tokens and targets are i32 [batch, positions]; logits are [batch, positions, vocab].
struct Recipe {
  Tensor (*forward)(Scope root, Tensor tokens, int vocab) = nullptr;
  // Runs once a step, with the gradients averaged over its micro-batches.
  void (*update)(Params params, Clock clock) = nullptr;

  // The scalar to differentiate, in place of the mean cross-entropy. The reported loss stays the cross-entropy.
  // It may give `{}` to keep that, as after an add_loss that needs the targets.
  Tensor (*loss)(Tensor logits, Tensor targets) = nullptr;
  // Replaces forward, loss and backward on each micro-batch, and changes the parameters itself. Gives the logits
  // that the reported loss comes from. `update` is then null.
  Tensor (*step)(Scope root, Tensor tokens, Tensor targets, int vocab, Clock clock) = nullptr;
  // What evaluation and sampling use in place of a parameter: its running average, say.
  Tensor (*eval_weight)(Param param) = nullptr;
  // Logits [1, 1, vocab] after one more token [1, 1] at the scalar `position`, with the past kept in caches.
  Tensor (*decode)(Scope root, Tensor token, Tensor position, int vocab) = nullptr;

  struct Phase {
    double until = 1;              // The progress at which the next begins.
    int64_t seq_len = 0;           // At most the run's, which 0 stands for.
    int64_t total_batch_size = 0;  // Tokens in a step, rounded to whole rows. 0: the run's.
  };
  // `forward`, `loss` and `update` are recorded for each, and may ask which by phase().
  std::vector<Phase> (*phases)() = nullptr;
  // A cheaper estimate of the mean cross-entropy, such as a sampled softmax, to train on and to report in its place.
  // In a phase where it gives `{}`, and in evaluation, `forward` is used.
  Tensor (*estimate)(Scope root, Tensor tokens, Tensor targets, int vocab) = nullptr;
};

}  // namespace scoria

// SCORIA_RECIPE(forward, update), then any optional fields in order: SCORIA_RECIPE(forward, update, .loss = my_loss).
#define SCORIA_RECIPE(forward_function, update_function, ...) \
  SCORIA_MODEL(text, ::scoria::Recipe, .forward = (forward_function), .update = (update_function), __VA_ARGS__)
