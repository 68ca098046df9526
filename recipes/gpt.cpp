// The autoresearch GPT: network, optimizer and schedules. Copy it, edit it, and run `scoria train my.cpp`.
#include <scoria/recipe.h>
using namespace scoria;

// Name, default, and the range that a search may try. `--set depth=6` changes one for a run.
const Hyper<int> depth{"depth", sized(2, 8), {2, 16}};
const Hyper<int> aspect_ratio{"aspect_ratio", 64, {32, 128}};  // Width for each layer of depth.
const Hyper<int> head_dim{"head_dim", 128, {32, 128}};
const Hyper<int> kv_heads{"kv_heads", 0};                           // 0: as many as query heads.
const Hyper<const char*> window_pattern{"window_pattern", "SSSL"};  // S sees half the context, L all of it.
const Hyper<double> softcap{"softcap", 15, {5, 50}};

// The tokens in a step. The trainer reads it, and rounds it to whole rows.
const Hyper<int> total_batch_size{
    "total_batch_size", sized(4096, 1 << 19), {sized(512., 32768.), sized(32768., 2097152.)}};
const Hyper<double> embedding_lr{"embedding_lr", 0.6, {0.05, 2}};
const Hyper<double> unembedding_lr{"unembedding_lr", 0.004, {0.001, 0.02}};
const Hyper<double> matrix_lr{"matrix_lr", 0.04, {0.005, 0.2}};
const Hyper<double> scalar_lr{"scalar_lr", 0.5, {0.05, 2}};
const Hyper<double> weight_decay{"weight_decay", 0.2, {0, 0.5}};
const Hyper<double> adam_beta1{"adam_beta1", 0.8, {0.6, 0.95}};
const Hyper<double> adam_beta2{"adam_beta2", 0.95, {0.9, 0.999}};
const Hyper<double> warmup_ratio{"warmup_ratio", 0, {0, 0.2}};
const Hyper<double> warmdown_ratio{"warmdown_ratio", 0.5, {0.1, 1}};
const Hyper<double> final_lr_fraction{"final_lr_fraction", 0, {0, 0.2}};

// ---- Network ----

constexpr int kGateChannels = 32;

int query_heads() { return (depth * aspect_ratio + head_dim - 1) / head_dim; }
int key_heads() { return kv_heads > 0 ? kv_heads : query_heads(); }
int width() { return query_heads() * head_dim; }

// Every other layer, and always the last.
bool has_value_table(int layer) { return (depth - 1 - layer) % 2 == 0; }

int64_t window(int layer) {
  const int length = static_cast<int>(std::strlen(window_pattern));
  require(length > 0 && std::strspn(window_pattern, "SLsl") == static_cast<unsigned>(length),
          "window_pattern must be made of the letters S and L");
  const char letter = window_pattern[layer % length];
  const bool whole = layer == depth - 1 || letter == 'L' || letter == 'l';
  return whole ? context_length() : context_length() / 2;
}

// Rotary positions for x [batch, positions, heads, head_dim]. Channel j pairs with channel j + head_dim / 2.
Tensor rotate(Tensor x) {
  const Tensor frequency = 1 / pow(10000, 2 * arange(head_dim / 2) / head_dim);
  const Tensor angle = arange(x.size(1)).view({-1, 1, 1}) * frequency;
  const Tensor c = cos(angle).to(DType::bf16);
  const Tensor s = sin(angle).to(DType::bf16);
  const auto [low, high] = x.halves(-1);
  return cat({low * c + high * s, high * c - low * s}, -1);
}

Tensor split_heads(Tensor x) { return x.unflatten(-1, {-1, head_dim}); }

Tensor attend(Scope s, Tensor x, Tensor tokens, int vocab) {
  const int key_width = key_heads() * head_dim;
  const Tensor q = rms_norm(rotate(split_heads(linear(s / "q", x, width()))));
  const Tensor k = rms_norm(rotate(split_heads(linear(s / "k", x, key_width))));
  Tensor v = split_heads(linear(s / "v", x, key_width));
  if (has_value_table(s.index())) {
    const double bound = std::sqrt(3.0 / width());
    const Tensor values =
        embedding(s / "ve", tokens, vocab, key_width, {.init = uniform(-bound, bound), .dtype = compute_type()});
    // Starts at 1, since the gate's weights start at 0.
    const Tensor gate = 2 * sigmoid(linear(s / "gate", x.narrow(-1, 0, kGateChannels), key_heads(), {.init = zeros}));
    v += gate.unsqueeze(-1) * split_heads(values);
  }
  const Tensor mixed = attention(q, k, v, {.causal = true, .window = window(s.index())});
  return linear(s / "o", mixed.flatten(2), width(), {.init = zeros});
}

Tensor mlp(Scope s, Tensor x) {
  x = square(relu(linear(s / "up", x, 4 * width())));
  return linear(s / "down", x, width(), {.init = zeros});
}

Tensor forward(Scope s, Tensor tokens, int vocab) {
  require(depth > 0 && aspect_ratio > 0 && head_dim > 0, "depth, aspect_ratio and head_dim must be positive");
  const Tensor first = rms_norm(embedding(s / "wte", tokens, vocab, width(), {.dtype = compute_type()}));
  const Tensor residual_weight = param(s / "resid", {depth}, ones);
  const Tensor first_weight = param(s / "x0", {depth}, constant(0.1));
  Tensor x = first;
  for (const Scope block : s.blocks(depth)) {
    x = residual_weight[block.index()] * x + first_weight[block.index()] * first;
    x += attend(block, rms_norm(x), tokens, vocab);
    x += mlp(block, rms_norm(x));
  }
  const Tensor logits = linear(s / "head", rms_norm(x), vocab, {.init = normal(0, 0.001)});
  return softcap * tanh(logits / softcap);
}

// ---- Optimizer ----

void adamw(Param p, Clock clock, Tensor lr, double beta1, double beta2, double decay = 0) {
  const DType storage = p.value().dtype();
  const Tensor g = p.grad();
  const Tensor old_mean = p.state("mean", zeros, storage);
  const Tensor old_variance = p.state("variance", zeros, storage);
  const Tensor m = lerp(old_mean, g, 1 - beta1);
  const Tensor v = lerp(old_variance, square(g), 1 - beta2);
  const Tensor t = clock.step + 1;
  const Tensor step_size = lr / (1 - pow(beta1, t));
  const Tensor variance_scale = 1 / (1 - pow(beta2, t));
  p.assign(p.value() * (1 - lr * decay) - step_size * m / (sqrt(v * variance_scale) + 1e-10));
  assign(old_mean, m);
  assign(old_variance, v);
}

// Pushes every singular value of x towards 1, with five rounds of the Polar Express polynomials.
Tensor orthogonalize(Tensor x) {
  constexpr double kRounds[5][3] = {{8.156554524902461, -22.48329292557795, 15.878769915207462},
                                    {4.042929935166739, -2.808917465908714, 0.5000178451051316},
                                    {3.8916678022926607, -2.772484153217685, 0.5060648178503393},
                                    {3.285753657755655, -2.3681294933425376, 0.46449024233003106},
                                    {2.3465413258596377, -1.7097828382687081, 0.42323551169305323}};
  const bool tall = x.size(0) > x.size(1);  // The Gram matrix is taken on the short side.
  x = x.to(compute_type());
  x = (x * (1 / (1.02 * norm(x) + 1e-6))).to(compute_type());
  for (const auto& [a, b, c] : kRounds) {
    const Tensor gram = tall ? matmul(x.t(), x) : matmul(x, x.t());
    const Tensor polynomial = b * gram + c * matmul(gram, gram);
    x = (a * x + (tall ? matmul(x, polynomial) : matmul(polynomial, x))).to(compute_type());
  }
  return x;
}

// NorMuon: evens out the running size of each line along the long side, and keeps the update's norm.
Tensor even_out_lines(Param p, Tensor x) {
  const Tensor size = square(x).mean(x.size(0) >= x.size(1) ? 1 : 0, true);
  const Tensor old_average = p.state("variance", size.shape());
  const Tensor average = assign(old_average, lerp(old_average, size, 1 - 0.95));
  const Tensor scale = rsqrt(maximum(average, 1e-10));
  const int64_t length = x.numel() / size.numel();
  const Tensor norm_before = sqrt(length * size.sum());
  const Tensor norm_after = sqrt(length * (size * square(scale)).sum());
  return x * (scale * (norm_before / maximum(norm_after, 1e-10)));
}

void muon(Param p, Tensor lr, Tensor momentum, Tensor decay) {
  const Tensor g = p.grad();
  const Tensor old_velocity = p.state("momentum");
  const Tensor velocity = assign(old_velocity, lerp(old_velocity, g, 1 - momentum));
  const Tensor direction = even_out_lines(p, orthogonalize(lerp(g, velocity, momentum)));
  const Tensor w = p.value();
  const double aspect = static_cast<double>(w.size(0)) / static_cast<double>(w.size(1));
  lr *= std::sqrt(aspect > 1 ? aspect : 1);
  // Cautious decay: only where it pulls the same way as the update.
  p.assign(w - lr * direction - where(direction * w >= 0, lr * decay * w, 0));
}

// ---- Schedules ----

// Up over the warm-up, flat, then down in a line to the final fraction.
Tensor lr_multiplier(Tensor progress) {
  const Tensor left = (1 - progress) / warmdown_ratio;
  const Tensor after_warmup = where(progress > 1 - warmdown_ratio, left + (1 - left) * final_lr_fraction, 1);
  return where(progress < warmup_ratio, progress / warmup_ratio, after_warmup);
}

void update(Params params, Clock clock) {
  const Tensor lrm = lr_multiplier(clock.progress);
  report("lrm", lrm);
  const double width_scale = std::sqrt(768.0 / width());  // The rates were tuned at width 768.
  for (const Param p : params.matching("wte|*.ve")) {
    adamw(p, clock, lrm * (embedding_lr * width_scale), adam_beta1, adam_beta2);
  }
  for (const Param p : params.matching("head")) {
    adamw(p, clock, lrm * (unembedding_lr * width_scale), adam_beta1, adam_beta2);
  }
  for (const Param p : params.matching("resid")) adamw(p, clock, lrm * (0.01 * scalar_lr), adam_beta1, adam_beta2);
  for (const Param p : params.matching("x0")) adamw(p, clock, lrm * scalar_lr, 0.96, 0.95);

  const Tensor momentum = 0.85 + 0.1 * minimum(clock.step / 300, 1);
  for (const Param p : params.rest()) {
    if (p.shape().size() == 2) {
      muon(p, lrm * matrix_lr, momentum, weight_decay * (1 - clock.progress));
    } else {  // Gains and biases, should you add any.
      adamw(p, clock, lrm * (0.01 * scalar_lr), adam_beta1, adam_beta2);
    }
  }
}

SCORIA_RECIPE(forward, update);
