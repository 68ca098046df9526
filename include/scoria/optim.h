#pragma once

// Optimizers, as PyTorch's. They are ordinary graph code, so any model may call them, or write its own.
// Of a sparse table, only the rows that the step has read change, with their moments.

#include <scoria/state.h>

#pragma GCC visibility push(default)
namespace scoria {

struct SgdOptions {
  double momentum = 0;
  double weight_decay = 0;
};
void sgd(Params params, const Operand& rate, const SgdOptions& options = {}, Site site = {});

struct AdamOptions {
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
  double weight_decay = 0;
  bool decoupled = true;          // As in AdamW. Otherwise the decay is added to the gradient.
  const char* counter = nullptr;  // Names the state that counts the steps. By default, "<first parameter>.step".
  bool bf16_moments = false;      // Otherwise they have their parameter's type.
};
void adam(Params params, const Operand& rate, const AdamOptions& options = {}, Site site = {});

struct MuonOptions {
  double momentum = 0.95;
  double weight_decay = 0.1;
  bool matches_adamw = false;  // Makes a step as large as AdamW's at the same rate, as "match_rms_adamw" does.
};
// For matrices, and for stacks of them such as experts. The orthogonalization runs in compute_type().
void muon(Params params, const Operand& rate, const MuonOptions& options = {}, Site site = {});

// Updates each parameter as the first group that matches it says: "*norm* weight_decay=0, *_proj.weight name=Muon".
// `lr` and `options` hold for all that the groups leave open, and `schedule` multiplies every rate.
void update_groups(Params params, const char* groups, double lr, Tensor schedule, const AdamOptions& options = {},
                   Site site = {});

// Of all the gradients together.
Tensor grad_norm(Params params, Site site = {});
// The same parameters, with gradients whose joint norm is at most `most`. The second takes that norm as it is known.
Params clip_norm(Params params, double most, Site site = {});
Params clip_norm(Params params, double most, Tensor joint_norm, Site site = {});

}  // namespace scoria
#pragma GCC visibility pop
