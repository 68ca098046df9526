#pragma once

// PyTorch's further functions. Those that take a tensor first are its methods too.

#include <scoria/nn.h>

#include <cmath>
#include <cstring>
#include <string>

#pragma GCC visibility push(default)
namespace scoria {

// ---- Making ----

// Integers if all three are.
Tensor arange(Number start, Number end, Number step = 1);
Tensor linspace(double start, double end, int64_t count, Site site = {});
Tensor eye(int64_t size, Site site = {});
Tensor ones_like(Tensor x, Site site = {});
Tensor full_like(Tensor x, Number value);
// For a few numbers.
Tensor tensor(const std::vector<double>& values, Site site = {});
Tensor one_hot(Tensor ids, int64_t classes, Site site = {});
Tensor randint(Scope name, int low, int high, const Shape& shape, Site site = {});
// Draws from each row of weights, without replacement.
Tensor multinomial(Scope name, Tensor weights, int64_t count, Site site = {});

// ---- Element-wise ----

// On integers; `^` and `~` also on booleans. `%` is `remainder`. Integers wrap around, and tokens have 32 bits.
Tensor operator%(Tensor a, const Operand& b);
Tensor operator^(Tensor a, const Operand& b);
Tensor operator<<(Tensor a, const Operand& b);
Tensor operator>>(Tensor a, const Operand& b);
Tensor operator~(Tensor x);
Tensor neg(Tensor x, Site site = {});
Tensor reciprocal(Tensor x, Site site = {});
Tensor ceil(Tensor x, Site site = {});
Tensor trunc(Tensor x, Site site = {});
// Halves go to the even number.
Tensor round(Tensor x, Site site = {});
Tensor exp2(Tensor x, Site site = {});
Tensor expm1(Tensor x, Site site = {});
Tensor log1p(Tensor x, Site site = {});
Tensor log2(Tensor x, Site site = {});
Tensor log10(Tensor x, Site site = {});
Tensor tan(Tensor x, Site site = {});
Tensor softplus(Tensor x, Site site = {});
Tensor logsigmoid(Tensor x, Site site = {});
Tensor mish(Tensor x, Site site = {});
// gelu(x, approximate="tanh").
Tensor gelu_tanh(Tensor x, Site site = {});
Tensor leaky_relu(Tensor x, double slope = 0.01, Site site = {});
Tensor elu(Tensor x, double alpha = 1, Site site = {});
Tensor isnan(Tensor x, Site site = {});
Tensor isinf(Tensor x, Site site = {});
Tensor isfinite(Tensor x, Site site = {});
Tensor logical_not(Tensor x, Site site = {});
Tensor nan_to_num(Tensor x, double nan = 0, Site site = {});
Tensor add(Tensor x, const Operand& other);
Tensor sub(Tensor x, const Operand& other);
Tensor mul(Tensor x, const Operand& other);
Tensor div(Tensor x, const Operand& other);
Tensor eq(Tensor x, const Operand& other);
Tensor ne(Tensor x, const Operand& other);
Tensor lt(Tensor x, const Operand& other);
Tensor le(Tensor x, const Operand& other);
Tensor gt(Tensor x, const Operand& other);
Tensor ge(Tensor x, const Operand& other);
Tensor fmod(Tensor x, const Operand& other);
Tensor clamp_min(Tensor x, const Operand& other);
Tensor clamp_max(Tensor x, const Operand& other);
Tensor logaddexp(Tensor x, Tensor other, Site site = {});
Tensor logical_and(Tensor x, Tensor other, Site site = {});
Tensor logical_or(Tensor x, Tensor other, Site site = {});
Tensor logical_xor(Tensor x, Tensor other, Site site = {});
Tensor masked_fill(Tensor x, Tensor mask, const Operand& value);
Tensor addcmul(Tensor x, Tensor a, Tensor b, double value = 1, Site site = {});
Tensor addcdiv(Tensor x, Tensor a, Tensor b, double value = 1, Site site = {});
Tensor mse_loss(Tensor x, Tensor target, Reduction reduction = Reduction::mean, Site site = {});
Tensor binary_cross_entropy_with_logits(Tensor x, Tensor target, Reduction reduction = Reduction::mean, Site site = {});

// ---- Reductions ----

Tensor max(Tensor x, Site site = {});
Tensor min(Tensor x, Site site = {});
Tensor::Selected max(Tensor x, int axis, bool keepdim = false, Site site = {});
Tensor::Selected min(Tensor x, int axis, bool keepdim = false, Site site = {});
Tensor argmin(Tensor x, int axis, bool keepdim = false, Site site = {});
Tensor any(Tensor x, const Axes& axes = {}, bool keepdim = false, Site site = {});
Tensor all(Tensor x, const Axes& axes = {}, bool keepdim = false, Site site = {});
Tensor prod(Tensor x, int axis, bool keepdim = false, Site site = {});
Tensor var(Tensor x, const Axes& axes = {}, bool unbiased = true, bool keepdim = false, Site site = {});
// Over its Euclidean norm.
Tensor normalize(Tensor x, int axis, double epsilon = 1e-12, Site site = {});
inline Tensor amax(Tensor x, const Axes& axes = {}, bool keepdim = false, Site site = {}) {
  return x.amax(axes, keepdim, site);
}
inline Tensor amin(Tensor x, const Axes& axes = {}, bool keepdim = false, Site site = {}) {
  return x.amin(axes, keepdim, site);
}
inline Tensor argmax(Tensor x, int axis, bool keepdim = false, Site site = {}) { return x.argmax(axis, keepdim, site); }

// ---- Scans and sorting ----

Tensor cumsum(Tensor x, int axis, Site site = {});
Tensor cumprod(Tensor x, int axis, Site site = {});
Tensor::Selected cummax(Tensor x, int axis, Site site = {});
Tensor::Selected cummin(Tensor x, int axis, Site site = {});
Tensor logcumsumexp(Tensor x, int axis, Site site = {});
// In these three, equal values keep their order, and a NaN is the largest.
Tensor argsort(Tensor x, int axis = -1, bool descending = false, Site site = {});
Tensor::Selected sort(Tensor x, int axis = -1, bool descending = false, Site site = {});
Tensor::Selected topk(Tensor x, int64_t k, int axis = -1, bool largest = true, Site site = {});
// For each of `values`, how many of the ascending `bounds` [count] lie below it, or with `right` not above it.
Tensor bucketize(Tensor values, Tensor bounds, bool right = false, Site site = {});
// h[t] = a[t] * h[t - 1] + b[t] along the axis, from h[0] = b[0]. In reverse, h[t] = a[t] * h[t + 1] + b[t].
Tensor linear_scan(Tensor a, Tensor b, int axis, bool reverse = false, Site site = {});

struct Scanned {
  std::vector<Tensor> carry, outputs;
};
namespace recording {
using ScanBody = Scanned (*)(void* body, const std::vector<Tensor>& carry, const std::vector<Tensor>& inputs);
Scanned scan(ScanBody call, void* body, const std::vector<Tensor>& first, const std::vector<Tensor>& sequences,
             int axis, bool reverse, Site site);
}  // namespace recording
// A loop over an axis of the sequences, whose body is recorded once. `body(carry, inputs)` gets one position of each,
// and gives a Scanned: the next carry, and any outputs. The result has the last carry, and the outputs along that axis.
template <class Body>
Scanned scan(Body body, const std::vector<Tensor>& first_carry, const std::vector<Tensor>& sequences, int axis = 0,
             bool reverse = false, Site site = {}) {
  const auto call = [](void* erased, const std::vector<Tensor>& carry, const std::vector<Tensor>& inputs) -> Scanned {
    return (*static_cast<Body*>(erased))(carry, inputs);
  };
  return recording::scan(call, &body, first_carry, sequences, axis, reverse, site);
}

// ---- Shapes ----

Tensor::Pieces<2> chunk(Tensor x, int count, int axis = 0, Site site = {});
Tensor::Pieces<2> split(Tensor x, int64_t size, int axis = 0, Site site = {});
Tensor::Pieces<2> split_with_sizes(Tensor x, const std::vector<int64_t>& sizes, int axis = 0, Site site = {});
Tensor::Pieces<2> unbind(Tensor x, int axis = 0, Site site = {});
// x[start:end:step] along an axis.
Tensor slice(Tensor x, int axis, int64_t start = 0, int64_t end = INT64_MAX, int64_t step = 1, Site site = {});
Tensor movedim(Tensor x, int from, int to, Site site = {});
Tensor flip(Tensor x, const Axes& axes, Site site = {});
Tensor roll(Tensor x, int64_t shift, int axis, Site site = {});
Tensor tile(Tensor x, const Shape& counts, Site site = {});
Tensor repeat_interleave(Tensor x, int64_t count, int axis, Site site = {});
Tensor tril(Tensor x, int64_t offset = 0, Site site = {});
Tensor triu(Tensor x, int64_t offset = 0, Site site = {});
Tensor diagonal(Tensor x, int first = 0, int second = 1, Site site = {});
Tensor diag_embed(Tensor x, Site site = {});
Tensor stack(const std::vector<Tensor>& pieces, int axis = 0, Site site = {});
inline Tensor reshape(Tensor x, const Shape& shape, Site site = {}) { return x.reshape(shape, site); }
inline Tensor flatten(Tensor x, int first = 0, int last = -1, Site site = {}) { return x.flatten(first, last, site); }
inline Tensor transpose(Tensor x, int a, int b, Site site = {}) { return x.transpose(a, b, site); }
inline Tensor unsqueeze(Tensor x, int axis, Site site = {}) { return x.unsqueeze(axis, site); }
inline Tensor squeeze(Tensor x, int axis, Site site = {}) { return x.squeeze(axis, site); }

// ---- Indexing ----

// Everywhere, an index out of range reads zeros, and writes nothing.
Tensor index_select(Tensor x, int axis, Tensor index, Site site = {});
Tensor take_along_dim(Tensor x, Tensor index, int axis, Site site = {});
Tensor index_add(Tensor x, int axis, Tensor index, Tensor source, Site site = {});
// Of equal indices, the last counts. It works in place if nothing else reads x, as when the result is assigned to x.
Tensor index_copy(Tensor x, int axis, Tensor index, Tensor source, Site site = {});
// In these two, `index` has the shape of x on every other axis.
Tensor scatter(Tensor x, int axis, Tensor index, const Operand& source);
Tensor scatter_add(Tensor x, int axis, Tensor index, Tensor source, Site site = {});
// The result always has that length.
Tensor bincount(Tensor x, int64_t length, Site site = {});

// ---- Products ----

Tensor mm(Tensor x, Tensor other, Site site = {});
Tensor bmm(Tensor x, Tensor other, Site site = {});
Tensor dot(Tensor x, Tensor other, Site site = {});
Tensor outer(Tensor x, Tensor other, Site site = {});
Tensor addmm(Tensor x, Tensor a, Tensor b, double beta = 1, double alpha = 1, Site site = {});
Tensor baddbmm(Tensor x, Tensor a, Tensor b, double beta = 1, double alpha = 1, Site site = {});
// The operands are joined from left to right.
Tensor einsum(const char* equation, const std::vector<Tensor>& operands, Site site = {});

// ---- The run ----

// Adds a scalar to what is trained on, and reports the sum of those of each name. Outside training it does nothing.
void add_loss(const char* name, Tensor term, Site site = {});
// Reports NAME.min, NAME.max, NAME.mean and NAME.rms. With `keeps_values`, the run's last step is also saved, in
// inspected.safetensors. Gives x.
Tensor inspect(const char* name, Tensor x, bool keeps_values = false, Site site = {});
// Which of the recipe's phases is being recorded, from 0. Outside training, the last.
int phase();

}  // namespace scoria
#pragma GCC visibility pop

// An integer hyperparameter converts equally well to each of the standard overloads.
// NOLINTBEGIN(cert-dcl58-cpp,bugprone-std-namespace-modification)
namespace std {
inline double sqrt(const scoria::Hyper<int>& x) { return sqrt(x.get()); }
inline double log(const scoria::Hyper<int>& x) { return log(x.get()); }
inline double log2(const scoria::Hyper<int>& x) { return log2(x.get()); }
}  // namespace std
// NOLINTEND(cert-dcl58-cpp,bugprone-std-namespace-modification)
