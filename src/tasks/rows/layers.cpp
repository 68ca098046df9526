// The layers and losses of <scoria/rec.h>.
#include <scoria/ranking.h>

#include <cmath>

#include "base/text.h"
#include "engine/graph/build.h"

namespace scoria::rec {

Sizes::Sizes(const Hyper<const char*>& list, Site site) {
  const At at(site);
  for (const std::string& entry : split(list.get(), ',')) {
    const int64_t size = whole_number<int32_t>(trimmed(entry)).value_or(0);
    if (size < 1 || count_ == kMostLayers)
      reject("[{}] must list at most {} layers' sizes, each a whole number from 1", list.get(), kMostLayers);
    sizes_[count_++] = size;
  }
}

Init xavier_uniform(int64_t inputs, int64_t outputs) {
  const double bound = std::sqrt(6 / static_cast<double>(inputs + outputs));
  return uniform(-bound, bound);
}

double inverse_root(int64_t count) { return 1 / std::sqrt(static_cast<double>(count)); }

Tensor dense_layer(Scope name, Tensor x, int64_t outputs, Site site) {
  const At at(site);
  return linear(name, x, outputs, {.init = normal(0, inverse_root(x.size(-1))), .bias = true});
}

Tensor hidden_layers(Scope name, Tensor x, const Sizes& sizes, double dropout_rate, Site site) {
  const At at(site);
  for (int i = 0; i < sizes.size(); ++i)
    x = dropout(name / i / "dropout", relu(dense_layer(name / i, x, sizes[i])), dropout_rate);
  return x;
}

Tensor batch_norm(Scope name, Tensor x, Tensor weights, Site site) {
  return batch_norm(name, x, weights, 0.9, 1e-5, site);
}

Tensor batch_norm(Scope name, Tensor x, Tensor weights, double momentum, double epsilon, Site site) {
  const At at(site);
  const Shape channels{x.size(1)};
  Tensor mean = state(name / "mean", channels), variance = state(name / "variance", channels, ones);
  if (training()) {
    const Tensor shares = weights / weights.sum();
    const Tensor own_mean = (x * shares).sum(0), own_variance = (square(x - own_mean) * shares).sum(0);
    assign(std::exchange(mean, own_mean), lerp(own_mean, state(name / "mean", channels), momentum));
    assign(std::exchange(variance, own_variance), lerp(own_variance, state(name / "variance", channels), momentum));
  }
  return (x - mean) * rsqrt(variance + epsilon) * param(name / "weight", channels, ones) +
         param(name / "bias", channels, zeros);
}

Tensor log_loss(Tensor probabilities, Tensor labels, Site site) {
  const At at(site);
  return -log(where(labels > 0.5, probabilities, 1 - probabilities) + 1e-4);
}

Scores with_log_loss(Tensor probabilities, const Batch& batch, Site site) {
  const At at(site);
  if (!batch.columns.scales.empty()) reject("a label is a number, and this model gives only probabilities");
  return {probabilities, log_loss(probabilities, batch.labels).sum(1)};
}

Scores with_cross_entropy(Tensor logits, const Batch& batch, Site site) {
  const At at(site);
  if (logits.dim() != 2 || logits.size(1) != 2) reject("the last layer must have 2 outputs, not {}", logits.size(-1));
  const Tensor lead = lead_of(logits);
  if (!batch.columns.scales.empty() || batch.labels.size(1) > 1) return with_logits(lead, batch);
  const Tensor of_label = where(batch.labels > 0.5, logits.narrow(1, 1, 1), logits.narrow(1, 0, 1));
  return {sigmoid(lead), logsumexp(logits, 1) - of_label.squeeze(1)};
}

}  // namespace scoria::rec
