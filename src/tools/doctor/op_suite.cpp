#include "tools/doctor/op_suite.h"

#include <scoria/convolution.h>
#include <scoria/experts.h>
#include <scoria/functions.h>

#include "engine/compiler/float8.h"
#include "engine/compiler/passes.h"
#include "engine/graph/recorder.h"

namespace scoria::inline doctor {
namespace {

Tensor input(const std::string& name, const Dims& shape, DType dtype = DType::f32) {
  return Recorder::current().input(name, shape, dtype);
}
void output(const std::string& name, Tensor value) { Recorder::current().output(name, value); }

// Exact in bf16, so that rounding operands changes nothing.
Tensor narrow(const std::string& name, const Dims& shape) { return input(name, shape, DType::bf16).to(DType::f32); }
Tensor sum_so_far(const Shape& shape) { return state(Scope() / "sum", shape); }

Program bf16_products() {
  Recorder recorder({.precision = DType::bf16});
  recorder.record("whole tiles with an epilogue", [] {
    const Tensor y = linear(narrow("a", {256, 128}), narrow("w", {128, 128}));
    output("y", (relu(y) * input("gain", {128}) + narrow("c", {256, 128})).to(DType::bf16));
  });
  recorder.record("ragged tiles", [] { output("y", matmul(narrow("a", {264, 168}), narrow("b", {168, 136}))); });
  recorder.record("transposed batch", [] {
    output("y", matmul(narrow("a", {3, 200, 64}).transpose(1, 2), narrow("b", {3, 200, 320})).to(DType::bf16));
  });
  recorder.record("odd batch", [] {
    output("y",
           matmul(narrow("a", {3, 45, 20}).narrow(2, 1, 19).transpose(1, 2), narrow("b", {3, 37, 45}).transpose(1, 2)));
  });
  return recorder.program();
}

// Operands that are stored in 16 bits go to the matrix unit as they are, and the result is as good as f32.
Program exact_products() {
  Recorder recorder({});
  recorder.record("split sum", [] {
    const Tensor sum = sum_so_far({40, 24});
    assign(sum, sum + matmul(narrow("a", {1088, 40}).t(), narrow("b", {1088, 24})));
  });
  recorder.record("sum into whole blocks", [] {
    const Tensor sum = state(Scope() / "blocks", {64, 192});
    assign(sum, sum + matmul(narrow("a", {520, 64}).t(), narrow("b", {520, 192})));
  });
  recorder.record("f16 rows",
                  [] { output("y", linear(input("a", {70, 96}, DType::f16), input("w", {40, 96}, DType::f16))); });
  recorder.record("f16",
                  [] { output("y", matmul(input("a", {70, 96}, DType::f16), input("b", {96, 36}, DType::f16))); });
  return recorder.program();
}

Program f32_products() {
  Recorder recorder({});
  recorder.record("ragged tiles", [] { output("y", linear(input("a", {130, 52}), input("w", {132, 52}))); });
  recorder.record("split, with an epilogue",
                  [] { output("y", tanh(matmul(input("a", {601, 12}).t(), input("b", {601, 7})) / 8)); });
  return recorder.program();
}

void record_convolution(Recorder& recorder, const Dims& x_shape, const Dims& weight_shape, ConvolutionOptions options) {
  recorder.record(to_string(x_shape), [&] {
    const Tensor x = narrow("x", x_shape).detach(), weight = narrow("weight", weight_shape).detach();
    const Tensor y = conv2d(x, weight, options);
    const Shape shape = y.shape();
    const Tensor loss = (y * narrow("d_y", {shape.begin(), shape.end()})).sum();
    output("y", y);
    output("d_x", grad(loss, x));
    output("d_weight", grad(loss, weight));
  });
}

Program bf16_convolutions() {
  Recorder recorder({.precision = DType::bf16});
  record_convolution(recorder, {2, 17, 16, 32}, {24, 32, 3, 3}, {.padding = 1});
  record_convolution(recorder, {2, 6, 11, 12}, {12, 1, 7, 7}, {.padding = 3, .groups = 12});
  return recorder.program();
}

// With one row, the input gradient has only two correlations.
Program f32_convolution() {
  Recorder recorder({});
  record_convolution(recorder, {3, 1, 25, 6}, {10, 3, 3, 3}, {.stride = 2, .padding = 1, .groups = 2});
  return recorder.program();
}

struct AttentionExtras {
  int64_t value_size = 0;  // 0: the keys'.
  bool has_documents = false, uses_logsumexp = false;
};

void record_attention(Recorder& recorder, const Dims& queries, const Dims& keys, AttentionOptions options,
                      const AttentionExtras& extras = {}) {
  recorder.record(to_string(queries), [&] {
    if (extras.has_documents) options.document_starts = narrow("starts", {keys[0], keys[1]}) > 0.95;
    const int64_t value_size = extras.value_size > 0 ? extras.value_size : keys[3];
    const Tensor q = narrow("q", queries).detach(), k = narrow("k", keys).detach();
    const Tensor v = narrow("v", {keys[0], keys[2], keys[1], value_size}).detach();
    // The factor spreads the scores, so that the running maximum has to rise.
    const auto [y, logsumexp] = attention_with_logsumexp(16 * q, k, v.transpose(1, 2), options);
    Tensor loss = (y * narrow("weights", {queries[0], queries[1], queries[2], value_size})).sum();
    output("y", y);
    if (extras.uses_logsumexp) {
      loss += (logsumexp * narrow("d_logsumexp", {queries[0], queries[2], queries[1]})).sum();
      output("logsumexp", logsumexp);
    }
    for (const auto& [name, x] : {std::pair{"d_q", q}, {"d_k", k}, {"d_v", v}}) output(name, grad(loss, x));
  });
}

Program bf16_attention() {
  Recorder recorder({.precision = DType::bf16});
  record_attention(recorder, {1, 256, 1, 128}, {1, 256, 1, 128}, {.causal = true, .window = 100});
  record_attention(recorder, {2, 37, 4, 16}, {2, 70, 2, 16}, {.scale = -0.3});
  record_attention(recorder, {1, 21, 2, 60}, {1, 200, 1, 60}, {.causal = true, .window = 30},
                   {.value_size = 40, .uses_logsumexp = true});
  return recorder.program();
}

Program f32_attention() {
  Recorder recorder({});
  record_attention(recorder, {1, 133, 2, 23}, {1, 133, 1, 23}, {.causal = true, .window = 50});
  return recorder.program();
}

Program masked_attention() {
  Recorder recorder({.precision = DType::bf16});
  record_attention(recorder, {2, 200, 2, 64}, {2, 200, 1, 64}, {.causal = true}, {.has_documents = true});
  return recorder.program();
}

Program wide_attention() {
  Recorder recorder({.precision = DType::bf16});
  record_attention(recorder, {1, 100, 1, 192}, {1, 100, 1, 192}, {.causal = true}, {.value_size = 128});
  return recorder.program();
}

Program embedding_gradients() {
  Recorder recorder({});
  for (const Dims& size : {Dims{2100, 4, 8}, {7, 50, 131}}) {
    recorder.record(to_string(size), [&] {
      // One id in five is outside the table.
      const Tensor ids = input("ids", {size[0]}, DType::i32) - 1;
      output("table", index_add(input("table", {size[1], size[2]}), ids, input("rows", {size[0], size[2]})));
    });
  }
  return recorder.program();
}

// As an optimizer changes a table: in place, once for each id, from the rows that it has read.
Program table_updates() {
  Recorder recorder({});
  for (const int64_t count : {2100, 7}) {
    recorder.record(std::to_string(count), [&] {
      const Tensor table = state(Scope() / "table", {1200, 9}), position = arange(count);
      const Tensor ids = input("ids", {count}, DType::i32) + 5 * floor_divide(position, 9) - 1;
      const Tensor first = first_occurrence(ids), owners = where(first == position, ids, -1);
      output("first", first);
      assign(table, index_add(table, owners, embedding(owners, table) * input("rows", {count, 9})));
    });
  }
  return recorder.program();
}

// Rows of up to 64 keys, of one chunk and of several; lines that lie side by side, and apart; a loop with its gradient.
Program sequences() {
  Recorder recorder({});
  recorder.record("sort", [] {
    output("few", topk(input("scores", {70, 6}), 2).indices);
    output("ties", argsort(input("ids", {3, 100}, DType::i32)));
    output("many", topk(input("logits", {2, 2100}), 20).indices);
  });
  recorder.record("scan", [] {
    const Tensor a = input("a", {2, 37, 5}), h = linear_scan(a, input("b", {2, 37, 5}), 1);
    output("d_a", grad(square(h).sum(), a));
    output("counts", cumsum(input("ids", {3, 300}, DType::i32), 1));
    output("records", cummax(h, 1).values);
  });
  recorder.record("write", [] {
    const Tensor past = state(Scope() / "past", {3, 4, 200}, zeros, DType::bf16);
    assign(past, past.index_copy(1, input("ids", {6}, DType::i32), input("rows", {3, 6, 200})));
  });
  recorder.record("loop", [] {
    const Tensor w = input("w", {8, 8});
    const auto turn = [&](const auto& h, const auto& x) { return Scanned{{tanh(linear(h[0], w) + x[0])}, {}}; };
    output("d_w", grad(scan(turn, {zeros({3, 8})}, {input("x", {5, 3, 8})}).carry[0].sum(), w));
  });
  return recorder.program();
}

void output_with_gradient(Tensor x, Tensor y) {
  output("y", y);
  const Shape shape = y.shape();
  output("d_x", grad((y * input("weights", {shape.begin(), shape.end()})).sum(), x));
}

// With few bits, operands scale exactly, and so round as the interpreter's do. Only whole steps take RDNA4's
// transposing loads.
Program float8_layers() {
  Recorder recorder({});
  for (const Dims& size : {Dims{136, 80, 72}, {128, 80, 64}}) {
    recorder.record(to_string(size), [&] {
      const Tensor x = input("x", {size[0], size[1]}, DType::e4m3);
      const Tensor w = param(Scope() / "w" / static_cast<int>(size[2]), {size[2], size[1]}, zeros, DType::e4m3);
      const Tensor y = linear(x, w), loss = (y * input("d_y", {size[0], size[2]}, DType::e4m3)).sum();
      output("y", y);
      output("d_x", grad(loss, x));
      output("d_w", grad(loss, w));
    });
  }
  return recorder.program();
}

// Most rows go to one expert, so that its group spans tiles, and another is empty. With few bits, nothing rounds but
// the sums.
Program expert_products(DType precision, DType inputs) {
  Recorder recorder({.precision = precision});
  // Positions, outputs and inputs. The second has several tiles across, and whole steps for RDNA4's transposing loads.
  for (const Dims& size : {Dims{170, 48, 80}, {9, 320, 64}}) {
    recorder.record(to_string(size), [&] {
      const Scope name = Scope() / static_cast<int>(size[0]);
      const Tensor x = input("x", {2, size[0], size[2]}, inputs), w = param(name, {5, size[1], size[2]}, zeros, inputs);
      const Tensor ids = input("ids", {2, size[0]}, DType::i32);
      const Tensor y = expert_linear(x, w, where(ids == 0, 4, where(ids == 1, 0, 2 + (arange(size[0]) < 3))));
      const Tensor loss = (y * input("d_y", {2, size[0], size[1]}, inputs)).sum(), sum = state(name / "sum", w.shape());
      output("y", y);
      output("d_x", grad(loss, x));
      assign(sum, sum + grad(loss, w));
    });
  }
  return recorder.program();
}
Program bf16_experts() { return expert_products(DType::bf16, DType::bf16); }
Program f32_experts() { return expert_products(DType::f32, DType::f32); }
Program float8_experts() { return expert_products(DType::f32, DType::e4m3); }

// Of [positions, heads, channels], with any axes before those.
Tensor rotated(Tensor x) {
  const Tensor angle = arange(x.size(-3)).view({-1, 1, 1}) / (1 + arange(x.size(-1) / 2));
  const auto [low, high] = x.halves(-1);
  return cat({low * cos(angle) + high * sin(angle), high * cos(angle) - low * sin(angle)}, -1);
}

// Each has ragged tiles.
Program row_epilogues() {
  Recorder recorder({.precision = DType::bf16});
  recorder.record("heads", [] {
    const Tensor heads = linear(narrow("x", {2, 35, 32}), narrow("w", {192, 32})).unflatten(-1, {3, 64});
    output("y", rms_norm(rotated(heads)).to(DType::bf16));
  });
  recorder.record("a wide tile", [] {
    const Tensor x = narrow("residual", {136, 384}) + matmul(narrow("x", {136, 64}), narrow("w", {64, 384}));
    output("y", layer_norm(x).to(DType::bf16));
  });
  recorder.record("segments", [] {
    const Tensor logits = linear(narrow("x", {40, 32}), narrow("w", {640, 32}));
    const Tensor targets = input("targets", {40}, DType::i32) * 159 - 1;
    output("y", cross_entropy(logits, targets, Reduction::none));
  });
  recorder.record("attention", [] {
    const Tensor q = narrow("q", {2, 70, 2, 64}).detach(), k = narrow("k", {2, 70, 1, 64}).detach();
    const Tensor v = narrow("v", {2, 70, 1, 64}).detach();
    const Tensor y = attention(rms_norm(rotated(q)), rotated(k), rms_norm(v), {.causal = true});
    const Tensor loss = (y * narrow("weights", {2, 70, 2, 64})).sum();
    output("d_q", grad(loss, q));
    output("d_k", grad(loss, k));
    output("d_v", grad(loss, v));
  });
  return recorder.program();
}

Program generated_kernels() {
  Recorder recorder({});
  for (const Dims& shape : {Dims{21, 384}, {3, 8192}, {2, 9001}, {50, 5}}) {
    recorder.record("cross-entropy " + to_string(shape), [&] {
      const Tensor x = input("x", shape).detach();
      output_with_gradient(
          x, cross_entropy(15 * tanh(layer_norm(x)), input("targets", {shape[0]}, DType::i32) - 1, Reduction::none));
    });
  }
  recorder.record("heads", [] {
    const Tensor x = input("x", {9, 3, 32}).detach();
    output_with_gradient(x, rms_norm(rms_norm(rotated(x)).flatten(1)));
  });
  recorder.record("columns", [] {
    const Tensor x = input("x", {700, 40}).detach();
    output_with_gradient(x, silu(x - x.mean(0, true)).t() / norm(x) + x.amax(0).unsqueeze(1));
  });
  recorder.record("types", [] {
    const Tensor x = input("x", {5, 33}, DType::f16), ids = input("ids", {5, 33}, DType::i64);
    output("maths",
           where(input("flag", {33}, DType::boolean), pow(2, x), gelu(x)) + randn(Scope() / "noise", x.shape()));
    output("rounded", (3 * x).to(DType::bf16) + (3 * x).to(DType::f16));
    output("whole", floor_divide(ids - 2, 2).sum(1));
  });
  recorder.record("in place", [] {
    const Tensor sum = sum_so_far({6, 1024});
    assign(sum, sum / norm(sum, {1}, true) + embedding(input("ids", {6}, DType::i32), input("table", {5, 1024})));
  });
  return recorder.program();
}

}  // namespace

Program OpCheck::program_for(const Target& target) const {
  Program program = record();
  if (!is_in_float8) return program;
  Float8Options options;
  for (int i = 0; i < std::ssize(program.state); ++i) options.weights.insert(i);
  for (Function& function : program.functions)
    function = use_float8(simplify(function), options, program.precision, target);
  return program;
}

const std::vector<OpCheck>& op_suite() {
  // A bf16 result is rounded once, to 2^-9; attention also rounds its weights. Units for 8-bit floats may keep fewer
  // bits of a sum than f32 has.
  static const std::vector<OpCheck> checks{
      {"matmul-bf16", bf16_products, 0x1p-8},      {"matmul-exact", exact_products, 2e-6},
      {"matmul-fp32", f32_products, 2e-6},         {"convolution-bf16", bf16_convolutions, 0x1p-8},
      {"convolution-fp32", f32_convolution, 2e-6}, {"attention-bf16", bf16_attention, 1e-2},
      {"attention-fp32", f32_attention, 1e-5},     {"document-mask", masked_attention, 1e-2},
      {"wide-heads", wide_attention, 1e-2},        {"embedding-gradient", embedding_gradients, 2e-6},
      {"table-update", table_updates, 2e-6},       {"sequences", sequences, 1e-5},
      {"generated", generated_kernels, 1e-5},      {"row-epilogues", row_epilogues, 1e-2},
      {"float8", float8_layers, 1e-3, true},       {"experts-bf16", bf16_experts, 0x1p-8},
      {"experts-fp32", f32_experts, 2e-6},         {"experts-8-bit", float8_experts, 1e-3, true}};
  return checks;
}

}  // namespace scoria::inline doctor
