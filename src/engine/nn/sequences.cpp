#include <scoria/sequences.h>

#include <algorithm>
#include <cmath>

namespace scoria {
namespace {

// Its weight is exactly zero.
constexpr double kHiddenScore = -1e30;

bool broadcasts_to(const Shape& from, const Shape& to) {
  if (from.size() > to.size()) return false;
  const int64_t* last_axes = to.end() - from.size();
  return std::equal(from.begin(), from.end(), last_axes, [](int64_t a, int64_t b) { return a == 1 || a == b; });
}

}  // namespace

Tensor biased_attention(Scope name, Tensor q, Tensor k, Tensor v, const BiasedAttentionOptions& options, Site site) {
  const At at(site);
  require(options.dropout >= 0 && options.dropout < 1, "biased_attention: the dropout must be at least 0 and below 1");
  require(q.dim() == 4 && k.dim() == 4 && v.dim() == 4 && k.size(0) == v.size(0) && k.size(1) == v.size(1) &&
              k.size(2) == v.size(2) && q.size(0) == k.size(0) && q.size(2) == k.size(2) && q.size(3) == k.size(3),
          "biased_attention: q, k and v must be [batch, positions, heads, head size], and only q's positions and v's "
          "head size may differ");
  const int64_t queries = q.size(1), keys = k.size(1);
  require(!options.causal || keys >= queries, "biased_attention: causal needs a key for each query");
  if (!options.bias.defined() && (options.dropout == 0 || !training()))
    return attention(q, k, v, {.causal = options.causal, .scale = options.scale});

  const double scale = options.scale != 0 ? options.scale : 1 / std::sqrt(static_cast<double>(q.size(3)));
  Tensor scores = matmul(q.transpose(1, 2), k.permute({0, 2, 3, 1})) * scale;
  if (options.bias.defined()) {
    require(broadcasts_to(options.bias.shape(), scores.shape()),
            "biased_attention: the bias must broadcast to [batch, heads, queries, keys]");
    scores += options.bias;
  }
  if (options.causal)
    scores = where(arange(keys) <= arange(queries).unsqueeze(1) + (keys - queries), scores, kHiddenScore);
  return matmul(dropout(name, softmax(scores, -1), options.dropout), v.transpose(1, 2)).transpose(1, 2);
}

Tensor sorted_places(Tensor keys, Site site) { return argsort(argsort(keys, -1, false, site), -1, false, site); }

Tensor take_rows(Tensor x, Tensor index, Site site) {
  const At at(site);
  Shape lists = index.shape();
  require(
      index.dim() > 0 && x.dim() == index.dim() + 1 && std::equal(lists.begin(), lists.end() - 1, x.shape().begin()),
      "take_rows: x must be [..., rows, width] and the index [..., count], with the same leading axes");
  lists[lists.size() - 1] = 1;
  const int64_t rows = x.size(-2);
  const Tensor first_row = arange(lists.numel()).reshape(lists) * rows;
  return embedding(where((index >= 0) & (index < rows), first_row + index, -1), x.flatten(0, -2));
}

}  // namespace scoria
