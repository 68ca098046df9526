#include <scoria/nn.h>

#include <cmath>
#include <numbers>

#include "engine/graph/recorder.h"

#include "engine/nn/layers.h"

namespace scoria {
namespace {

bool is_default(const Init& init) { return init.kind == Init::Kind::custom && init.function == nullptr; }

// The shift keeps exp finite. It cancels in the result, so it needs no gradient.
Tensor shift_for_exp(Tensor x, int axis) { return clamp(x.detach().amax(axis, true), -3e38, 3e38).detach(); }

}  // namespace

Tensor silu(Tensor x, Site site) {
  const At at(site);
  return x * sigmoid(x);
}

Tensor gelu(Tensor x, Site site) {
  const At at(site);
  return 0.5 * x * (1 + erf(x * (1 / std::numbers::sqrt2)));
}

Tensor logsumexp(Tensor x, int axis, bool keepdim, Site site) {
  const At at(site);
  const Tensor shift = shift_for_exp(x, axis);
  const Tensor result = shift + log(exp(x - shift).sum(axis, true));
  return keepdim ? result : result.squeeze(axis);
}

Tensor softmax(Tensor x, int axis, Site site) {
  const At at(site);
  const Tensor weights = exp(x - shift_for_exp(x, axis));
  return weights * (1 / weights.sum(axis, true));
}

Tensor log_softmax(Tensor x, int axis, Site site) {
  const At at(site);
  return x - logsumexp(x, axis, true);
}

Tensor norm(Tensor x, const Axes& axes, bool keepdim, Site site) {
  const At at(site);
  // At zero the gradient is zero, as in PyTorch, and not infinity times zero.
  const Tensor squares = square(x).sum(axes, keepdim);
  return where(squares == 0, 0, sqrt(where(squares == 0, 1, squares)));
}

Tensor rms_norm(Tensor x, double epsilon, Site site) {
  const At at(site);
  x = x.to(DType::f32);
  return x * rsqrt(square(x).mean(-1, true) + epsilon);
}

Tensor layer_norm(Tensor x, double epsilon, Site site) {
  const At at(site);
  return rms_norm(x - x.mean(-1, true), epsilon);
}

Tensor rms_norm(Scope name, Tensor x, double epsilon, Site site) {
  const At at(site);
  return rms_norm(x, epsilon) * param(name / "weight", {x.size(-1)}, ones);
}

Tensor layer_norm(Scope name, Tensor x, double epsilon, Site site) {
  const At at(site);
  const Tensor scaled = layer_norm(x, epsilon) * param(name / "weight", {x.size(-1)}, ones);
  return scaled + param(name / "bias", {x.size(-1)}, zeros);
}

Tensor dropout(Scope name, Tensor x, double probability, Site site) {
  const At at(site);
  require(probability >= 0 && probability < 1, "dropout: the probability must be at least 0 and below 1");
  if (!training() || probability == 0) return x;
  return where(rand(name, x.shape()) < probability, 0, x / (1 - probability));
}

Tensor linear_weight(Scope name, const Shape& shape, const LayerOptions& options) {
  const double bound = std::sqrt(3.0 / static_cast<double>(shape[-1]));
  return param(name, shape, is_default(options.init) ? uniform(-bound, bound) : options.init, options.dtype);
}

Tensor linear(Tensor x, Tensor weight, Site site) {
  const At at(site);
  require(weight.dim() == 2, "linear: the weight must be [outputs, inputs]");
  const Tensor y = matmul(x, weight.t());
  Recorder& recorder = Recorder::current();
  const Adapters& adapters = recorder.options().adapters;
  if (adapters.rank == 0 || adapters.are_transposed != node_of(weight).is<ops::Permute>()) return y;
  const int frozen = recorder.parameter_of(adapters.are_transposed ? input_of(node_of(weight), 0) : weight);
  if (frozen == kNoState) return y;
  const std::string name = recorder.program().state[frozen].name, layer = layer_of(name);
  const int32_t block = recorder.origin().block;
  if (is_adapter(name) || !adapters.adapts(layer, block != kBeforeBlocks && block != kAfterBlocks)) return y;
  const double bound = 1 / std::sqrt(x.size(-1));
  const Tensor in = param(Scope() / (layer + std::string(kAdapterIn)), {adapters.rank, x.size(-1)},
                          uniform(-bound, bound)),
               out = param(Scope() / (layer + std::string(kAdapterOut)), {weight.size(0), adapters.rank}, zeros);
  return y + matmul(matmul(x, in.t()) * adapters.scale(), out.t());
}

Tensor linear(Scope name, Tensor x, int64_t outputs, const LayerOptions& options, Site site) {
  const At at(site);
  const Tensor y = linear(x, linear_weight(name, {outputs, x.size(-1)}, options));
  return options.bias ? y + param(name / "bias", {outputs}, zeros) : y;
}

Tensor embedding(Scope name, Tensor ids, int64_t rows, int64_t width, const LayerOptions& options, Site site) {
  const At at(site);
  const Init init = is_default(options.init) ? normal(0, 1) : options.init;
  const Tensor table = param(name, {rows, width}, init, options.dtype);
  if (options.sparse) Recorder::current().parameter_named(name.name()).is_sparse = true;
  return embedding(ids, table);
}

Tensor scaled_dot_product_attention(Tensor q, Tensor k, Tensor v, const AttentionOptions& options, Site site) {
  const At at(site);
  return attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), options).transpose(1, 2);
}

Tensor cross_entropy(Tensor logits, Tensor targets, Reduction reduction, Site site) {
  const At at(site);
  const Tensor counted = targets >= 0;
  const Tensor chosen = gather(logits, -1, targets.unsqueeze(-1)).squeeze(-1);
  const Tensor losses = where(counted, logsumexp(logits, -1) - chosen, 0);
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::sum ? losses.sum() : losses.sum() / counted.sum();
}

}  // namespace scoria
