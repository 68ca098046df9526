#pragma once

// The one header that a benchmark's workload includes. docs/workloads.md is its manual.

#include <scoria/optim.h>
#include <scoria/recipe.h>

#pragma GCC visibility push(default)
namespace scoria::bench {

constexpr int kApiVersion = kRecipeApiVersion;

// A lambda, borrowed for the length of a call.
template <class Result, class... Arguments>
class Callback {
 public:
  template <class Body>
  Callback(const Body& body)
      : body_(&body), call_([](const void* erased, Arguments... arguments) -> Result {
          return (*static_cast<const Body*>(erased))(arguments...);
        }) {}
  Result operator()(Arguments... arguments) const { return call_(body_, arguments...); }

 private:
  const void* body_;
  Result (*call_)(const void*, Arguments...);
};

// ---- A step: these parts, in the order of their calls. Tensors pass from one to another only as state. ----

// The examples of a micro-batch, on all devices together. The arguments are one device's, at each size; --batch-size
// replaces them, and they shrink until the plan fits the memory.
int64_t batch_size(int64_t tiny, int64_t full_size);
// What a whole step adds to the rate.
void count_items(double items, const char* units);
// A part that runs `repeats` times. `body` gets the number of the repeat, and the random numbers differ in each.
void stage(const char* name, int64_t repeats, Callback<void, Tensor> body);
// The last part: the gradients of `accumulation` micro-batches are averaged, and `update` gets the parameters that
// have one, so a detached parameter is frozen. In an fp16 run the loss is scaled.
void train(Callback<Tensor> loss, Callback<void, Params> update, int accumulation = 1);

// ---- Inside a part ----

// Synthetic inputs, the same in every step. The first axis is the batch.
Tensor random_normal(const char* name, const Shape& shape, Site site = {});
Tensor random_uniform(const char* name, const Shape& shape, Site site = {});             // From 0 to 1.
Tensor random_ids(const char* name, const Shape& shape, int64_t count, Site site = {});  // Below `count`.
// Where the items vary: the share of count_items' number that this step really had.
void count_share(Tensor share, Site site = {});
// The steps that are done, as i32.
Tensor step_number();
// Names a result for --evaluate. Other runs ignore it.
void expose(const char* name, Tensor value, Site site = {});

using scoria::adam, scoria::AdamOptions, scoria::clip_norm, scoria::sgd, scoria::SgdOptions;

struct Workload {
  void (*describe)(Scope root) = nullptr;
};

}  // namespace scoria::bench
#pragma GCC visibility pop

#define SCORIA_WORKLOAD(function) SCORIA_MODEL(synthetic, ::scoria::bench::Workload, .describe = (function))
