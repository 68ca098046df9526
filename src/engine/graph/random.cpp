#include <numbers>

#include "base/hash.h"
#include "engine/graph/build.h"

namespace scoria {

Tensor rand(Scope name, const Shape& shape, Site site) {
  const At at(site);
  const auto mixed = [&](const Operand& key, const Operand& counter) {
    return apply(ScalarOp::hash, {key, counter}, site);
  };
  const auto counter = [](const char* input) { return Recorder::current().input(input, {}, DType::i32); };
  Tensor key = mixed(static_cast<int>(hash64(name.name()) >> 33), Recorder::current().count_draw(name.name()));
  for (const char* input : {"seed", "step"}) key = mixed(key, counter(input));
  key = mixed(key, Recorder::current().micro_batch());
  for (const Tensor index : Recorder::current().loop_indices()) key = mixed(key, index);
  // An index has 32 bits, so a larger tensor takes a key for each of its rows.
  const int64_t rows = shape.numel() > INT32_MAX ? shape[0] : 1;
  if (rows > 1) key = mixed(key, arange(rows).unsqueeze(1));
  return apply(ScalarOp::unit, {mixed(key, arange(shape.numel() / rows)).reshape(shape)}, site);
}

Tensor randn(Scope name, const Shape& shape, Site site) {
  const At at(site);
  const Tensor radius = sqrt(-2 * log(rand(name, shape)));  // Box and Muller's transform.
  return radius * cos(2 * std::numbers::pi * rand(name, shape));
}

}  // namespace scoria
