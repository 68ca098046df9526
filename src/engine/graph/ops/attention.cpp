#include <algorithm>
#include <cmath>

#include "engine/graph/rules.h"

namespace scoria {
namespace {

// The first key that each query may see, and the last query that may see each key.
std::vector<Tensor> document_bounds(Tensor starts, const Dims& queries, const Dims& keys) {
  const int64_t length = keys[1];
  if (starts.dtype() != DType::boolean || dims_of(starts) != Dims{keys[0], length} || queries[1] != length) {
    reject("attention: document_starts is {}{}, but must be bool[{}, {}], with as many queries as keys",
           name_of(starts.dtype()), to_string(dims_of(starts)), keys[0], length);
  }
  const Tensor other = arange(length), own = other.unsqueeze(1), is_start = starts.unsqueeze(1);
  return {where(is_start & (other <= own), other, 0).amax(-1),
          where(is_start & (other > own), other, length).amin(-1) - 1};
}

// Of either direction.
Array attend(const Node& node, const Arrays& in) {
  const ops::Attention& op = node.attention();
  const Array &q = *in[0], &k = *in[1], &v = *in[2];
  const int64_t queries = q.shape[1], keys = k.shape[1], window = op.window;
  const auto zeros_of = [](const Dims& shape) { return Array{shape, std::vector<double>(product(shape))}; };
  Array out = zeros_of({q.shape[0], queries, q.shape[2], v.shape[3]});
  Array log_sum = zeros_of({q.shape[0], q.shape[2], queries});
  Array dq = zeros_of(q.shape), dk = zeros_of(k.shape), dv = zeros_of(v.shape);
  // These take one head at one position of each array, and count those.
  const auto dot = [&](const Array& x, int64_t from, const Array& y, int64_t with) {
    const int64_t size = x.shape[3];
    double sum = 0;
    for (int64_t d = 0; d < size; ++d) sum += x.values[from * size + d] * y.values[with * size + d];
    return sum;
  };
  const auto add_scaled = [&](Array& x, int64_t to, double scale, const Array& y, int64_t from) {
    const int64_t size = x.shape[3];
    for (int64_t d = 0; d < size; ++d) x.values[to * size + d] += scale * y.values[from * size + d];
  };
  for_each_index(log_sum.shape, [&](const Dims& index) {
    const int64_t batch = index[0], head = index[1], position = index[2] + keys - queries;
    const int64_t row = (batch * queries + index[2]) * q.shape[2] + head;
    std::vector<std::pair<double, int64_t>> scores;  // With the key.
    const double first = in.size() > node.float_inputs() ? in[node.float_inputs()]->at({batch, index[2]}) : 0;
    for (auto j = static_cast<int64_t>(first); j < keys; ++j) {
      if (op.causal && (j > position || (window >= 0 && j < position - window))) continue;
      const int64_t key = (batch * keys + j) * k.shape[2] + head / (q.shape[2] / k.shape[2]);
      scores.emplace_back(op.scale * dot(q, row, k, key), key);
    }
    const double largest = std::ranges::max(scores).first;
    double sum = 0;
    for (const auto& [score, key] : scores) sum += std::exp(score - largest);
    log_sum.values[log_sum.offset(index)] = largest + std::log(sum);
    for (const auto& [score, key] : scores) add_scaled(out, row, std::exp(score - largest) / sum, v, key);
    if (node.is<ops::Attention>()) return;
    const Array& d_out = *in[5];
    const double d_log_sum = node.takes_log_sum_at(6) ? in[6]->at(index) : 0;
    for (const auto& [score, key] : scores) {
      const double weight = std::exp(score - largest) / sum;
      const double d_score = op.scale * weight * (dot(d_out, row, v, key) - dot(d_out, row, out, row) + d_log_sum);
      add_scaled(dq, row, d_score, k, key);
      add_scaled(dk, key, d_score, q, row);
      add_scaled(dv, key, weight, d_out, row);
    }
  });
  return node.is<ops::Attention>() ? Array{out.shape, out.values, {log_sum}} : Array{dq.shape, dq.values, {dk, dv}};
}

Tensor log_sum_of(Tensor attended) {
  return add_node(ops::Result{1}, DType::f32, {attended.size(0), attended.size(2), attended.size(1)}, {attended});
}

// What both directions share.
template <class Kind>
struct DirectionRules : RulesOf<Kind> {
  using RulesOf<Kind>::RulesOf;
  using RulesOf<Kind>::node, RulesOf<Kind>::in, RulesOf<Kind>::takes;

  // The values of a document mask's bounds are clamped by the kernels.
  bool fits() const override {
    const size_t floats = node.float_inputs();
    const bool has_documents = takes(floats + 2);
    if (!has_documents && !takes(floats)) return false;
    const Dims &q = in(0).shape, &k = in(1).shape, &v = in(2).shape;
    if (q.size() != 4 || k.size() != 4 || v.size() != 4 || q[0] != k[0] || q[2] % k[2] != 0 || q[3] != k[3])
      return false;
    const Dims out{q[0], q[1], q[2], v[3]}, log_sum{q[0], q[2], q[1]};
    const std::vector<Dims> shapes{q, k, {k[0], k[1], k[2], v[3]}, out, log_sum, out, log_sum};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (i < floats ? !has(in(i), DType::f32, shapes[i]) : !has(in(i), DType::i32, {k[0], k[1]})) return false;
    }
    const auto [causal, window, scale] = node.attention();
    const bool is_mask_valid = causal
                                   ? q[1] <= k[1] && window >= -1 && window < k[1] && (!has_documents || q[1] == k[1])
                                   : window == -1 && !has_documents;
    return is_mask_valid && has(node, DType::f32, std::is_same_v<Kind, ops::Attention> ? out : q);
  }

  Label label(size_t /*input*/, int axis) const override { return only_if(axis == 0, 0); }

  void evaluate(const Arrays& x, Array& out) const override { out = attend(node, x); }
};

struct AttentionRules final : DirectionRules<ops::Attention> {
  using DirectionRules::DirectionRules;

  void differentiate(Backward& backward, Tensor y, Tensor dy) const override {
    std::vector<Tensor> inputs{operand(0), operand(1), operand(2), y, log_sum_of(y), dy};
    if (const Tensor d_log_sum = backward.of_further_result(y.node()); d_log_sum.defined()) inputs.push_back(d_log_sum);
    for (size_t i = node.float_inputs(); i < node.inputs.size(); ++i) inputs.push_back(operand(i));
    const Tensor dq = add_node(ops::AttentionBackward{op}, DType::f32, dims_of(operand(0)), inputs);
    backward.give(node, 0, [&] { return dq; });
    for (const int i : {1, 2})
      backward.give(node, i, [&] { return add_node(ops::Result{i}, DType::f32, dims_of(operand(i)), {dq}); });
  }
};

struct AttentionBackwardRules final : DirectionRules<ops::AttentionBackward> {
  using DirectionRules::DirectionRules;

  void differentiate(Backward& /*backward*/, Tensor /*y*/, Tensor /*dy*/) const override {
    reject("grad: attention has no second derivative; compose it from matmul and softmax");
  }
};

struct ResultRules final : RulesOf<ops::Result> {
  using RulesOf::RulesOf;

  bool fits() const override {
    if (!takes(1) || !in(0).is_attention()) return false;
    const Dims& q = input_behind(in(0), 0).shape;
    if (in(0).is<ops::Attention>()) return op.number == 1 && has(node, DType::f32, {q[0], q[2], q[1]});
    return (op.number == 1 || op.number == 2) && has(node, DType::f32, input_behind(in(0), op.number).shape);
  }

  Label label(size_t /*input*/, int axis) const override { return only_if(axis == 0, 0); }

  void differentiate(Backward& backward, Tensor /*y*/, Tensor dy) const override {
    backward.give_further_result(node.inputs[0], dy);
  }

  void evaluate(const Arrays& x, Array& out) const override { out = x[0]->further[op.number - 1]; }
};

}  // namespace

SCORIA_RULES(Attention, AttentionRules)
SCORIA_RULES(AttentionBackward, AttentionBackwardRules)
SCORIA_RULES(Result, ResultRules)

Tensor attention(Tensor q, Tensor k, Tensor v, const AttentionOptions& options, Site site) {
  const At at(site);
  const Dims queries = dims_of(q), keys = dims_of(k), values = dims_of(v);
  const std::string shapes = fmt::format("q {}, k {}, v {}", to_string(queries), to_string(keys), to_string(values));
  if (queries.size() != 4 || keys.size() != 4 || values.size() != 4 || queries[0] != keys[0])
    reject("attention: got {}; each must be [batch, positions, heads, head size]", shapes);
  if (queries[3] != keys[3]) reject("attention: got {}; q and k must have one head size", shapes);
  if (!std::equal(keys.begin(), keys.end() - 1, values.begin()))
    reject("attention: got {}; k and v may differ only in their head size", shapes);
  if (queries[2] % keys[2] != 0) reject("attention: got {}; the key heads must divide the query heads", shapes);
  if (options.causal && keys[1] < queries[1]) reject("attention: got {}; causal needs a key for each query", shapes);
  if (!options.causal && options.window >= 0) reject("attention: a window needs causal = true");
  const bool windowed = options.window >= 0 && options.window < keys[1] - 1;
  const double scale = options.scale != 0 ? options.scale : 1 / std::sqrt(static_cast<double>(keys[3]));
  std::vector<Tensor> inputs{q.to(DType::f32), k.to(DType::f32), v.to(DType::f32)};
  if (options.document_starts.defined()) {
    if (!options.causal) reject("attention: document_starts needs causal = true");
    for (const Tensor bound : document_bounds(options.document_starts, queries, keys)) inputs.push_back(bound);
  }
  return add_node(ops::Attention{options.causal, windowed ? options.window : -1, scale}, DType::f32,
                  {queries[0], queries[1], queries[2], values[3]}, inputs);
}

AttentionResult attention_with_logsumexp(Tensor q, Tensor k, Tensor v, const AttentionOptions& options, Site site) {
  const At at(site);
  const Tensor out = attention(q, k, v, options);
  return {out, log_sum_of(out)};
}

}  // namespace scoria
