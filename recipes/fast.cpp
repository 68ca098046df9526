// A GPT made for the lowest val_bpb in a fixed time. `scoria train fast` runs it, and docs/recipes.md describes it.
#include <scoria/recipe.h>
using namespace scoria;

// Name, default, and the range that a search may try. A 0 leaves a technique out.
const Hyper<int> depth{"depth", sized(2, 8), {1, 16}};
const Hyper<int> width{"width", sized(128, 512), {64, 1024}};
const Hyper<int> heads{"heads", sized(1, 4), {1, 16}};
const Hyper<int> key_size{"key_size", sized(64, 128), {16, 128}};
const Hyper<int> mlp_ratio{"mlp_ratio", 2, {1, 8}};
const Hyper<int> short_window{"short_window", sized(16, 256), {4, 1024}};
const Hyper<double> rotary_base{"rotary_base", 10000, {100, 1e6}};
const Hyper<double> softcap{"softcap", 15, {5, 30}};
const Hyper<int> bigram_bits{"bigram_bits", sized(18, 20), {0, 22}};
const Hyper<int> trigram_bits{"trigram_bits", sized(18, 20), {0, 22}};
const Hyper<int> smear_channels{"smear_channels", 0, {0, 64}};
const Hyper<int> key_offset{"key_offset", 1, {0, 1}};
const Hyper<int> value_tables{"value_tables", 1, {0, 1}};

const Hyper<int> total_batch_size{
    "total_batch_size", sized(8192, 1 << 18), {sized(1024., 32768.), sized(32768., 2097152.)}};
const Hyper<double> growth_until{"growth_until", 0.6, {0, 0.9}};
const Hyper<int> negatives{"negatives", sized(1024, 2048), {0, 4096}};
const Hyper<double> frequency_power{"frequency_power", 0.75, {0.3, 1}};
const Hyper<double> exact_from{"exact_from", 0.93, {0.7, 1}};

const Hyper<double> embedding_lr{"embedding_lr", 0.6, {0.02, 2}};
const Hyper<double> value_lr{"value_lr", 0.3, {0.02, 2}};
const Hyper<double> ngram_lr{"ngram_lr", 0.6, {0.02, 2}};
const Hyper<double> table_beta{"table_beta", 0.99, {0.9, 0.9999}};
const Hyper<double> unembedding_lr{"unembedding_lr", 0.008, {0.001, 0.03}};
const Hyper<double> matrix_lr{"matrix_lr", 0.015, {0.003, 0.1}};
const Hyper<double> scalar_lr{"scalar_lr", 0.01, {0.001, 0.1}};
const Hyper<double> weight_decay{"weight_decay", 0.2, {0, 0.5}};
const Hyper<double> head_decay{"head_decay", 0.1, {0, 0.5}};
const Hyper<double> momentum{"momentum", 0.95, {0.8, 0.98}};
const Hyper<double> adam_beta1{"adam_beta1", 0.8, {0.5, 0.95}};
const Hyper<double> adam_beta2{"adam_beta2", 0.99, {0.9, 0.999}};
const Hyper<double> warmdown_ratio{"warmdown_ratio", 0.7, {0.1, 1}};
const Hyper<double> final_lr_fraction{"final_lr_fraction", 0.1, {0, 0.5}};
const Hyper<double> averaged_share{"averaged_share", 0, {0, 0.2}};

// ---- Phases ----

// The batch and the longest window double twice. The last phase trains on the exact loss.
constexpr int kDoublings = 2, kExactPhase = kDoublings + 1;

std::vector<Recipe::Phase> phases() {
  return {{.until = growth_until / 2, .total_batch_size = total_batch_size / 4},
          {.until = growth_until, .total_batch_size = total_batch_size / 2},
          {.until = exact_from},
          {}};
}

bool sees_far(int layer) { return (depth - 1 - layer) % 4 == 0; }
int64_t window(int layer) {
  return sees_far(layer) ? context_length() >> std::max(kDoublings - phase(), 0) : short_window;
}

// ---- Network ----

// Each position gets what the one before it had, and the first gets zeros.
Tensor previous(Tensor x) { return cat({zeros_like(x.narrow(1, 0, 1)), x}, 1).narrow(1, 0, x.size(1)); }

// In a table with more rows than a step has tokens, only the rows that they name are changed: its size costs no time.
Tensor lookup(Scope name, Tensor ids, int64_t rows, Init init) {
  return embedding(name, ids, rows, width, {.init = init, .sparse = rows >= total_batch_size});
}

// Fibonacci hashing: the top bits of the key's product with 2^32 over the golden ratio. Integers wrap around.
Tensor hashed_lookup(Scope name, Tensor key, int bits) {
  return lookup(name, ((key * -1640531535) >> (32 - bits)) & ((1 << bits) - 1), int64_t{1} << bits, zeros);
}

// What the last two and the last three tokens say, whatever came before them.
Tensor ngrams(Scope s, Tensor tokens) {
  const Tensor pair = previous(tokens) * 1000003 + tokens, triple = previous(pair) * 1000003 + tokens;
  Tensor sum = zeros({width});
  if (bigram_bits > 0) sum += hashed_lookup(s / "bigrams", pair, bigram_bits);
  if (trigram_bits > 0) sum += hashed_lookup(s / "trigrams", triple, trigram_bits);
  return sum;
}

// Mixes in the token before, which would otherwise take up an attention head.
Tensor smear(Scope s, Tensor x) {
  if (smear_channels == 0) return x;
  const Tensor gate = (x.narrow(-1, 0, smear_channels) * param(s / "gate", {smear_channels}, zeros)).sum(-1, true);
  return x + param(s / "weight", {1}, zeros) * sigmoid(gate) * previous(x);
}

// A query or a key. Half of its channels turn with the position. In an offset key the other half is that of the token
// before, so that one layer can find where a token stood earlier, and copy what followed it.
Tensor address(Scope name, Tensor x, bool is_offset) {
  const int pairs = key_size / 4;
  const Tensor angle = arange(x.size(1)).view({-1, 1, 1}) / pow(rotary_base, arange(pairs) / pairs);
  const auto [turning, still] = linear(name, x, heads * key_size).unflatten(-1, {heads, key_size}).halves(-1);
  const auto [low, high] = turning.halves(-1);
  const Tensor c = cos(angle), s = sin(angle);
  return rms_norm(cat({low * c + high * s, high * c - low * s, is_offset ? previous(still) : still}, -1));
}

Tensor attend(Scope s, Tensor x, Tensor tokens, int vocab) {
  const Tensor q = address(s / "q", x, false), k = address(s / "k", x, key_offset > 0 && sees_far(s.index()));
  Tensor v = linear(s / "v", x, width);
  if (value_tables > 0) v += lookup(s / "values", tokens, vocab, zeros);
  const Tensor mixed = attention(q, k, v.unflatten(-1, {heads, -1}), {.causal = true, .window = window(s.index())});
  return linear(s / "o", mixed.flatten(2), width, {.init = zeros});
}

Tensor mlp(Scope s, Tensor x) {
  return linear(s / "down", square(relu(linear(s / "up", x, mlp_ratio * width))), width, {.init = zeros});
}

Tensor features(Scope s, Tensor tokens, int vocab) {
  require(depth > 0 && heads > 0 && width % heads == 0,
          "depth and heads must be positive, and heads must divide width");
  require(key_size > 0 && key_size % 4 == 0, "key_size must be a multiple of 4");
  const Tensor first = smear(s / "smear", rms_norm(lookup(s / "wte", tokens, vocab, normal(0, 1))));
  const Tensor recalled = ngrams(s, tokens);
  Tensor x = first;
  for (const Scope block : s.blocks(depth)) {
    const Tensor mix = param(block / "mix", {3}, zeros);
    x = (1 + mix[0]) * x + (0.1 + mix[1]) * first + (0.1 + mix[2]) * recalled;
    x += attend(block, rms_norm(x), tokens, vocab);
    x += mlp(block, rms_norm(x));
  }
  return rms_norm(x);
}

Tensor head(Scope s, int vocab) { return param(s / "head", {vocab, width}, normal(0, 0.001)); }
Tensor capped(Tensor logits) { return softcap * tanh(logits / softcap); }

Tensor forward(Scope s, Tensor tokens, int vocab) { return capped(linear(features(s, tokens, vocab), head(s, vocab))); }

// ---- Sampled softmax ----

// Each target is scored against a sample of the vocabulary, which holds token j with the chance c[j]. Given that set,
// Bayes' rule makes j the target in proportion to exp(logit[j]) / c[j], so training on those odds learns the true
// logits.
Tensor sampled_loss(Scope s, Tensor tokens, Tensor targets, int vocab) {
  if (phase() == kExactPhase || negatives == 0 || negatives >= vocab) return {};
  const Tensor counts = state(s / "counts", {vocab}, ones);
  const Tensor weights = pow(counts, frequency_power);
  assign(counts, counts + bincount(targets.flatten(), vocab));
  // Priority sampling (Duffield, Lund and Thorup, 2007): no token twice, and the first one left out gives the chances.
  const auto [priorities, ranked] = topk(weights / rand(s / "negatives", {vocab}), negatives + 1);
  const Tensor sample = ranked.narrow(0, 0, negatives), chances = minimum(weights / priorities[negatives.get()], 1);
  const Tensor x = features(s, tokens, vocab);
  const Tensor own = capped((x * head(s, vocab)[targets]).sum(-1));
  const Tensor odds = exp(capped(linear(x, head(s, vocab)[sample]))) / chances[sample];
  const Tensor rivals = where(sample == targets.unsqueeze(-1), 0, odds).sum(-1) * exp(-own);
  const Tensor trained = log1p(rivals * chances[targets]).mean();
  // Its gradient, with the value of the whole vocabulary's loss, as near as the sample tells.
  return trained + (log1p(rivals).mean() - trained).detach();
}

// ---- Optimizer ----

// RMSProp on the rows that were read, with one variance a row.
void update_rows(Param p, Tensor lr) {
  const auto [ids, g] = p.is_sparse() ? p.sparse_grad() : Param::Rows{arange(p.shape()[0]), p.grad()};
  const Tensor variances = p.state("variance", {p.shape()[0], 1});
  const Tensor old_variance = embedding(ids, variances), size = square(g).mean(-1, true);
  const Tensor change = where(size > 0, (1 - table_beta) * (size - old_variance), 0);
  assign(variances, index_add(variances, ids, change));
  p.assign(index_add(p.value(), ids, g * (-lr * rsqrt(old_variance + change + 1e-30))));
}

void adamw(Param p, Clock clock, Tensor lr, double decay) {
  const Tensor m = assign(p.state("mean"), lerp(p.state("mean"), p.grad(), 1 - adam_beta1));
  const Tensor v = assign(p.state("variance"), lerp(p.state("variance"), square(p.grad()), 1 - adam_beta2));
  const Tensor t = clock.step + 1, step_size = lr * sqrt(1 - pow(adam_beta2, t)) / (1 - pow(adam_beta1, t));
  p.assign(p.value() * (1 - lr * decay) - step_size * m * rsqrt(v + 1e-20));
}

// Pushes every singular value of x towards 1, with five rounds of the Polar Express polynomials.
Tensor orthogonalize(Tensor x) {
  constexpr double kRounds[5][3] = {{8.1566, -22.4833, 15.8788},
                                    {4.0429, -2.8089, 0.5000},
                                    {3.8917, -2.7725, 0.5061},
                                    {3.2858, -2.3681, 0.4645},
                                    {2.3465, -1.7098, 0.4232}};
  if (x.size(0) > x.size(1)) return orthogonalize(x.t()).t();  // The Gram matrix is taken on the short side.
  x = (x * (1 / (1.02 * norm(x) + 1e-12))).to(compute_type());
  for (const auto& [a, b, c] : kRounds) {
    const Tensor gram = matmul(x, x.t());
    x = matmul(a * eye(x.size(0)) + b * gram + c * matmul(gram, gram), x).to(compute_type());
  }
  return x;
}

void muon(Param p, Tensor lr, Tensor beta) {
  const Tensor velocity = assign(p.state("momentum"), lerp(p.state("momentum"), p.grad(), 1 - beta));
  const double aspect = static_cast<double>(p.shape()[0]) / static_cast<double>(p.shape()[1]);
  p.assign(p.value() * (1 - lr * weight_decay) -
           lr * std::sqrt(std::max(aspect, 1.0)) * orthogonalize(lerp(p.grad(), velocity, beta)));
}

// What evaluation uses: the mean of about the last `averaged_share` of the steps.
Tensor averaged(Param p) {
  return averaged_share == 0 || p.is_sparse() ? p.value() : p.state("average", copy_of_param);
}

void update(Params params, Clock clock) {
  const Tensor lrm = final_lr_fraction + (1 - final_lr_fraction) * minimum((1 - clock.progress) / warmdown_ratio, 1);
  report("lrm", lrm);
  for (const Param p : params.matching("wte")) update_rows(p, lrm * embedding_lr);
  for (const Param p : params.matching("*.values")) update_rows(p, lrm * value_lr);
  for (const Param p : params.matching("*grams")) update_rows(p, lrm * ngram_lr);
  for (const Param p : params.matching("head")) adamw(p, clock, lrm * unembedding_lr, head_decay);
  for (const Param p : params.rest()) {
    if (p.shape().size() == 2) {
      muon(p, lrm * matrix_lr, momentum - 0.1 * maximum(1 - clock.step / 300, 0));
    } else {
      adamw(p, clock, lrm * scalar_lr, 0);
    }
  }
  for (const Param p : params) {
    if (averaged_share > 0 && !p.is_sparse())
      assign(averaged(p), lerp(averaged(p), p.value(), 1 / (1 + averaged_share * clock.step)));
  }
}

SCORIA_RECIPE(forward, update, .eval_weight = averaged, .phases = phases, .estimate = sampled_loss);
