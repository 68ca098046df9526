#include "tasks/text/incremental.h"

#include <scoria/nn.h>

#include "engine/graph/build.h"

namespace scoria::text {
namespace {

constexpr Split kAlongPositions{1};

// `x` has `extent` positions, of which it keeps these.
Tensor at_positions(Tensor x, Split split, int64_t extent, Tensor positions) {
  Dims shape = dims_of(x);
  const int64_t before = product(shape, 0, split.axis) * split.outer;
  shape[split.axis] = split.outer * positions.numel() * split.inner;
  return slices_at(x.reshape({before, extent, -1}), 1, positions).reshape(to_shape(shape));
}

// [rows * key heads * positions, head size], for the keys or the values of one attention.
class Cache {
 public:
  Cache(NodeId attention, const char* part, IncrementalModel::CacheSize size, Tensor like)
      : positions_(size.positions),
        heads_(like.size(2)),
        state_(cache(Scope() / "cache" / attention / part, {size.rows * heads_ * positions_, like.size(3)},
                     Recorder::current().options().precision == DType::bf16 ? DType::bf16 : DType::f32)) {}

  // `x` is [1, entries, key heads, head size], and each entry has a row and a position. Gives the cache by head.
  Tensor write(Tensor x, Tensor rows, Tensor positions) const {
    const Tensor places = (rows.view({-1, 1}) * heads_ + arange(heads_)) * positions_ + positions.view({-1, 1});
    return assign(state_, copy_at(state_, 0, places.flatten(), x.flatten(0, 2))).unflatten(0, {-1, positions_});
  }

 private:
  int64_t positions_, heads_;
  Tensor state_;
};

}  // namespace

// Records nodes of the forward pass again, for a list of positions.
class IncrementalModel::Replay {
 public:
  struct Attended {
    Tensor out, log_sum;
  };
  // From the old node and its new operands.
  using Attend = std::function<Attended(NodeId, const ops::Attention&, const std::vector<Tensor>&)>;

  Replay(const IncrementalModel& model, ModelRecorder& recorder, Tensor tokens, Tensor positions, Attend attend)
      : model_(model), recorder_(recorder), tokens_(tokens), positions_(positions), attend_(std::move(attend)) {}

  // What comes after the last attention is then computed for one entry of the list alone.
  Tensor logits_at(Tensor entry) {
    Replay tail(model_, recorder_, {}, embedding(entry, positions_), {});
    for (NodeId id = 0; id <= model_.logits_; ++id) {
      if (const std::optional<Split> split = model_.splits_[id]; split && model_.is_before_attention_[id])
        tail.values_[id] = at_positions(value(id), *split, positions_.numel(), entry);
    }
    return tail.logits();
  }

  // In the order of recording, which keeps the recursion shallow.
  Tensor logits() {
    for (NodeId id = 0; id < model_.logits_; ++id) {
      if (model_.splits_[id]) value(id);
    }
    return value(model_.logits_).flatten(0, 1);
  }

 private:
  const Node& old(NodeId id) const { return model_.forward_.nodes[id]; }

  Tensor value(NodeId id) {
    if (const auto known = values_.find(id); known != values_.end()) return known->second;
    const Node& node = old(id);
    const std::optional<Split> split = model_.splits_[id];
    if (node.is<ops::State>()) return recorder_.read(node.state());
    if (node.is<ops::Input>()) {
      const InputInfo& input = model_.forward_.inputs[node.as<ops::Input>().index];
      return split ? tokens_ : recorder_.input(input.name, input.shape, input.dtype);
    }
    if (node.is<ops::Mark>()) return value(node.inputs[0]);
    if (!split || !node.is<ops::Attention>()) return values_[id] = made_again(node, split);
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const NodeId input : node.inputs) operands.push_back(part(input, kAlongPositions));
    recorder_.origin() = node.origin;
    const Attended attended = attend_(id, node.attention(), operands);
    log_sums_[id] = attended.log_sum;
    return values_[id] = attended.out;
  }

  Tensor made_again(const Node& node, std::optional<Split> split) {
    if (split && node.is<ops::Result>()) return log_sums_.at(node.inputs[0]);
    const SplitRules rules(model_.forward_, model_.context_);
    std::vector<Tensor> operands;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<Split> needed = split ? rules.of_input(node, i, *split) : std::nullopt;
      operands.push_back(needed ? part(node.inputs[i], *needed) : value(node.inputs[i]));
    }
    Dims shape = node.shape;
    if (split) shape[split->axis] = split->outer * positions_.numel() * split->inner;
    recorder_.origin() = node.origin;
    return add_node(node.op, node.dtype, shape, operands);
  }

  // A node that does not depend on the tokens is computed only at the positions, if its op allows that.
  Tensor part(NodeId id, Split split) {
    if (model_.splits_[id]) return value(id);
    const std::tuple key(id, split.axis, split.outer);
    if (const auto known = parts_.find(key); known != parts_.end()) return known->second;
    const Node& node = old(id);
    if (node.is<ops::Iota>() && split == Split{}) return positions_.to(node.dtype);
    const SplitRules rules(model_.forward_, model_.context_);
    bool passes = node.is<ops::Broadcast>();
    for (size_t i = 0; i < node.inputs.size() && !is_library(node.op); ++i)
      passes |= rules.of_input(node, i, split).has_value();
    return parts_[key] = passes ? made_again(node, split) : at_positions(value(id), split, model_.context_, positions_);
  }

  const IncrementalModel& model_;
  ModelRecorder& recorder_;
  Tensor tokens_, positions_;
  Attend attend_;
  std::map<NodeId, Tensor> values_, log_sums_;
  std::map<std::tuple<NodeId, int, int64_t>, Tensor> parts_;
};

IncrementalModel::IncrementalModel(Function forward, NodeId logits)
    : forward_(std::move(forward)),
      logits_(logits),
      context_(forward_.nodes[logits].shape[1]),
      splits_(logits + 1),
      is_before_attention_(logits + 1) {
  std::vector<bool> is_needed(logits + 1);
  is_needed[logits] = true;
  for (NodeId id = logits; id >= 0; --id) {
    const Node& node = forward_.nodes[id];
    if (!is_needed[id]) continue;
    if (node.is<ops::Attention>() || node.is<ops::Result>() || node.is<ops::Input>()) is_before_attention_[id] = true;
    for (const NodeId input : node.inputs) {
      is_needed[input] = true;
      is_before_attention_[input] = is_before_attention_[input] || is_before_attention_[id];
    }
  }
  is_possible_ = context_ > 1 && forward_.assignments.empty();
  for (NodeId id = 0; id <= logits && is_possible_; ++id) {
    const Node& node = forward_.nodes[id];
    if (node.is<ops::Input>() && forward_.inputs[node.as<ops::Input>().index].name == "tokens")
      splits_[id] = kAlongPositions;
    if (!is_needed[id] || std::ranges::none_of(node.inputs, [&](NodeId x) { return splits_[x].has_value(); })) continue;
    splits_[id] = split_of(node);
    is_possible_ = splits_[id].has_value();
  }
  is_possible_ &= splits_[logits] == kAlongPositions;
}

// Nothing if the node mixes positions.
std::optional<Split> IncrementalModel::split_of(const Node& node) const {
  if (node.is<ops::Result>())
    return forward_.nodes[node.inputs[0]].is<ops::Attention>() ? std::optional(Split{2}) : std::nullopt;
  if (node.is<ops::Attention>()) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (splits_[node.inputs[i]] != (i < 3 ? std::optional(kAlongPositions) : std::nullopt)) return std::nullopt;
    }
    return node.attention().causal && node.shape[0] == 1 ? std::optional(kAlongPositions) : std::nullopt;
  }
  if (node.is<ops::Loop>()) return std::nullopt;  // Its body has shapes of its own.
  const SplitRules rules(forward_, context_);
  std::optional<Split> split;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const std::optional<Split> given = splits_[node.inputs[i]];
    if (!given) continue;
    const std::optional<Split> passed = rules.of_result(node, i, *given);
    if (!passed || passed->is_partial() || split.value_or(*passed) != *passed) return std::nullopt;
    split = passed;
  }
  return split;
}

void IncrementalModel::prefill(ModelRecorder& recorder, CacheSize cache, int64_t length) const {
  const Tensor positions = arange(length), row = recorder.input("row", {}, DType::i32);
  const auto attend = [&](NodeId id, const ops::Attention& op, const std::vector<Tensor>& x) {
    Cache(id, "keys", cache, x[1]).write(x[1], row, positions);
    Cache(id, "values", cache, x[2]).write(x[2], row, positions);
    AttentionOptions options{/*causal=*/true, op.window, op.scale};
    if (x.size() > 3) options.document_starts = x[3] == positions;
    const auto [out, log_sum] = attention_with_logsumexp(x[0], x[1], x[2], options);
    return Replay::Attended{out, log_sum};
  };
  Replay replay(*this, recorder, recorder.input("tokens", {1, length}, DType::i32), positions, attend);
  recorder.output("logits", replay.logits_at(recorder.input("position", {1}, DType::i32)));
}

void IncrementalModel::decode(ModelRecorder& recorder, CacheSize cache, int64_t span) const {
  const Tensor positions = recorder.input("position", {cache.rows}, DType::i32);
  const auto attend = [&](NodeId id, const ops::Attention& op, const std::vector<Tensor>& x) {
    const auto remembered = [&](const char* part, Tensor fresh) {
      return Cache(id, part, cache, fresh).write(fresh, arange(cache.rows), positions).narrow(1, 0, span);
    };
    const Tensor keys = remembered("keys", x[1]), values = remembered("values", x[2]);
    const Tensor slots = arange(span), own = positions.view({-1, 1, 1});
    Tensor is_seen = slots <= own;
    if (op.window >= 0) is_seen = is_seen & (slots >= own - op.window);
    if (x.size() > 3) is_seen = is_seen & (slots >= x[3].view({-1, 1, 1}));
    // The queries that share a key head are the rows of one product.
    const Tensor products = matmul(x[0].reshape({keys.size(0), -1, keys.size(2)}), keys.t());
    const Tensor scores = where(is_seen, products.reshape({cache.rows, -1, span}) * op.scale, -1e30);
    const Tensor out = matmul(softmax(scores, -1).reshape(products.shape()), values);
    return Replay::Attended{out.reshape({1, cache.rows, -1, values.size(2)}), logsumexp(scores, -1).t().unsqueeze(0)};
  };
  Replay replay(*this, recorder, recorder.input("tokens", {1, cache.rows}, DType::i32), positions, attend);
  recorder.output("logits", replay.logits());
}

}  // namespace scoria::text
