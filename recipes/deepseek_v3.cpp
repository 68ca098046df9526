// DeepSeek-V3 (DeepSeek-AI, 2024). A job file sets the values here, in scoria/decoder.h and in scoria/mixture.h.
#include <scoria/mixture.h>

using namespace scoria;
using namespace decoder;

// A head's query and key have head_dim plain channels, and then rotary_dim that carry the position.
const Hyper<int> rotary_dim{"rotary_dim", 8};
const Hyper<int> value_dim{"value_dim", 16};
const Hyper<int> query_rank{"query_rank", 0};  // 0: queries have no latent.
const Hyper<int> key_rank{"key_rank", 64};
const Hyper<bool> pairs_neighbours{"pairs_neighbours", true};
const Hyper<double> score_gain{"score_gain", 1};  // YaRN's, of whole queries and keys.

const Hyper<int> shared_experts{"shared_experts", 1};
const Hyper<bool> sigmoid_scores{"sigmoid_scores", true};
const Hyper<double> route_scale{"route_scale", 1};
const Hyper<int> expert_groups{"expert_groups", 1};
const Hyper<int> open_groups{"open_groups", 1};
const Hyper<double> balance_rate{"balance_rate", 0.001};

const Hyper<int> mtp_depth{"mtp_depth", 0};  // Further tokens that training predicts.
const Hyper<double> mtp_weight{"mtp_weight", 0.3};

// Keys and values come from one narrow latent, and all heads share one rotated key.
Tensor latent_attention(Scope s, Tensor x, const Sequence& sequence) {
  constexpr double kLatentEpsilon = 1e-6;  // transformers takes no other.
  const Rotary rotate = rotary(pairs_neighbours);
  const Tensor of_query =
      query_rank == 0 ? x : normed(s / "q_a_layernorm", project(s / "q_a_proj", x, query_rank, 0.02), kLatentEpsilon);
  const int64_t plain = head_dim, turned = rotary_dim, values = value_dim;
  const auto [q, q_turned] =
      project(s / (query_rank == 0 ? "q_proj" : "q_b_proj"), of_query, heads * (plain + turned), 0.02)
          .unflatten(-1, {heads, -1})
          .split({plain, turned}, -1);
  const auto [latent, k_turned] =
      project(s / "kv_a_proj_with_mqa", x, key_rank + turned, 0.02).split({key_rank, turned}, -1);
  const auto [k, v] =
      project(s / "kv_b_proj", normed(s / "kv_a_layernorm", latent, kLatentEpsilon), heads * (plain + values), 0.02)
          .unflatten(-1, {heads, -1})
          .split({plain, values}, -1);
  const Tensor shared_key = rotate(k_turned.unsqueeze(2), sequence.positions).expand_as(q_turned);
  const Tensor mixed = sequence.attend(cat({q, rotate(q_turned, sequence.positions)}, -1), cat({k, shared_key}, -1), v,
                                       {.scale = score_gain * score_gain / std::sqrt(plain + turned)});
  return project(s / "o_proj", mixed.flatten(2), dim, deviation_at(s.index()));
}

Tensor feed_forward(Scope s, Tensor x) {
  const double small = deviation_at(s.index());
  if (is_marked(feed_layers, std::min<int>(s.index(), layers - 1), 'D')) return swiglu(s, x, hidden_dim, small, small);
  const Routing to = route(s / "gate", x, experts, active_experts,
                           {.sigmoid = sigmoid_scores,
                            .normalizes = normalizes_weights,
                            .scale = route_scale,
                            .groups = expert_groups,
                            .open_groups = open_groups,
                            .balance_loss = balance_loss,
                            .balances_each_row = true,
                            .balance_rate = balance_rate,
                            .has_balance_bias = true,
                            .layer = drawn(small)});
  const Tensor routed = swiglu_experts(s / "experts", x, to, small, small);
  if (shared_experts == 0) return routed;
  return routed + swiglu(s / "shared_experts", x, int64_t{shared_experts} * expert_dim, small, small);
}

Tensor block(Scope layer, Tensor x, const Sequence& sequence) {
  x += latent_attention(layer / "self_attn", normed(layer / "input_layernorm", x), sequence);
  return x + feed_forward(layer / "mlp", normed(layer / "post_attention_layernorm", x));
}

// What the network leaves for the loss.
struct Trunk {
  Tensor tokens, table, hidden;
  Sequence sequence;
} trunk;

Tensor network(Scope s, Tensor tokens, const Sequence& sequence, int vocab) {
  const Tensor table = token_table(s, vocab, 1);
  Tensor x = embedding(tokens, table);
  for (const Scope layer : s.blocks("model.layers", layers)) x = block(layer, x, sequence);
  trunk = {tokens, table, x, sequence};
  return head(s, normed(s / "model.norm", x), table);
}

// Of [batch, positions]: at each position, what lies so many further on, and -1 past the row's end.
Tensor ahead(Tensor ids, int steps) {
  return cat({ids.narrow(1, steps, ids.size(1) - steps), full({ids.size(0), steps}, -1)}, 1);
}

// Multi-token prediction. Depth k joins the state at t with token t + k, and predicts the one after that.
Tensor add_further_tokens(Tensor /*logits*/, Tensor targets) {
  require(mtp_depth < targets.size(1), "mtp_depth must be below the context's length");
  const Scope s;
  Tensor x = trunk.hidden;
  for (int depth = 1; depth <= mtp_depth; ++depth) {
    const Scope layer = s / "model.layers" / (layers + depth - 1);
    const Tensor is_in_document = ahead(trunk.sequence.positions.expand_as(targets), depth) >= depth;
    const Tensor next = embedding(where(is_in_document, ahead(trunk.tokens, depth), 0), trunk.table);
    x = cat({normed(layer / "enorm", next), normed(layer / "hnorm", where(is_in_document.unsqueeze(-1), x, 0))}, -1);
    x = normed(layer / "shared_head.norm", block(layer, project(layer / "eh_proj", x, dim, 0.02), trunk.sequence));
    const Tensor losses = cross_entropy(transient(head(s, x, trunk.table)),
                                        where(is_in_document, ahead(targets, depth), -1), Reduction::none);
    add_loss("mtp_loss", mtp_weight / mtp_depth * losses.mean());
  }
  return {};
}

SCORIA_RECIPE(forward<network>, update, .loss = add_further_tokens);
