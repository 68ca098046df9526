#pragma once

// Tensors record operations; nothing is computed until the recorded program runs. Names, argument order and axis
// order are PyTorch's. Negative axes count from the end. Shapes are fixed at recording.

#include <scoria/dtype.h>

#include <cstdint>
#include <initializer_list>
#include <vector>

#pragma GCC visibility push(default)
namespace scoria {

// A line of source. The last argument of most functions defaults to the caller's, for errors and traces.
struct Site {
  const char* file;
  int line;
  Site(const char* caller_file = __builtin_FILE(), int caller_line = __builtin_LINE())
      : file(caller_file), line(caller_line) {}
};

// While the outermost At lives, new operations and errors are attributed to its site.
class At {
 public:
  explicit At(Site site);
  ~At();
  At(const At&) = delete;
  At& operator=(const At&) = delete;

 private:
  bool outermost_;
};

// Stops the recording with an error at `site` unless `condition` holds.
void require(bool condition, const char* message, Site site = {});

class Shape {
 public:
  static constexpr int kMaxRank = 8;

  Shape() = default;
  Shape(std::initializer_list<int64_t> extents);

  int size() const { return rank_; }
  int64_t numel() const;
  int64_t operator[](int axis) const;
  int64_t& operator[](int axis);
  void push_back(int64_t extent);
  const int64_t* begin() const { return extents_; }
  const int64_t* end() const { return extents_ + rank_; }

  // For `std::cout << x.shape()`.
  template <class Stream>
    requires requires(Stream stream) { stream.flush(); }
  friend Stream& operator<<(Stream& stream, const Shape& shape) {
    stream << "[";
    for (int axis = 0; axis < shape.rank_; ++axis) stream << (axis > 0 ? ", " : "") << shape.extents_[axis];
    stream << "]";
    return stream;
  }

 private:
  int64_t extents_[kMaxRank] = {};
  int rank_ = 0;
};

// One axis, a list of them, or by default all.
struct Axes : Shape {
  Axes() = default;
  Axes(int axis) : Shape{axis} {}
  Axes(std::initializer_list<int64_t> axes) : Shape(axes) {}
};

struct Halves;
struct Operand;

// A cheap handle, valid within the function that is being recorded.
class Tensor {
 public:
  Tensor() = default;
  Tensor(int node, int function) : node_(node), function_(function) {}
  bool defined() const { return node_ >= 0; }
  int node() const;

  Shape shape() const;
  DType dtype() const;
  int dim() const { return shape().size(); }
  int64_t numel() const { return shape().numel(); }
  int64_t size(int axis, Site site = {}) const;

  // One extent may be -1.
  Tensor reshape(const Shape& target, Site site = {}) const;
  Tensor view(const Shape& shape, Site site = {}) const { return reshape(shape, site); }
  Tensor flatten(int first = 0, int last = -1, Site site = {}) const;
  Tensor unflatten(int axis, const Shape& extents, Site site = {}) const;
  Tensor unsqueeze(int axis, Site site = {}) const;
  Tensor squeeze(int axis, Site site = {}) const;
  Tensor permute(const Axes& axes, Site site = {}) const;
  Tensor transpose(int a, int b, Site site = {}) const;
  // Swaps the last two axes.
  Tensor t(Site site = {}) const { return transpose(-2, -1, site); }
  Tensor expand(const Shape& target, Site site = {}) const;
  Tensor narrow(int axis, int64_t start, int64_t length, Site site = {}) const;
  Tensor select(int axis, int64_t index, Site site = {}) const;
  // PyTorch's chunk(2, axis): `auto [low, high] = x.halves(-1);`
  Halves halves(int axis, Site site = {}) const;

  struct Index {
    int64_t value;
    Site site;
    Index(int64_t index, Site caller = {}) : value(index), site(caller) {}
  };
  Tensor operator[](Index index) const { return select(0, index.value, index.site); }

  // Rounds to `dtype`. Arithmetic on the result is f32 again.
  Tensor to(DType dtype, Site site = {}) const;
  Tensor detach() const;

  Tensor sum(const Axes& axes = {}, bool keepdim = false, Site site = {}) const;
  Tensor mean(const Axes& axes = {}, bool keepdim = false, Site site = {}) const;
  Tensor amax(const Axes& axes = {}, bool keepdim = false, Site site = {}) const;
  Tensor amin(const Axes& axes = {}, bool keepdim = false, Site site = {}) const;
  Tensor argmax(int axis, bool keepdim = false, Site site = {}) const;
  Tensor std(const Axes& axes = {}, bool unbiased = true, bool keepdim = false, Site site = {}) const;

  struct Selected;
  // A std::vector that `auto [a, b] =` also takes apart, into N.
  template <int N>
  struct Pieces;
  // `auto [q, k, v] = x.chunk<3>(-1);` or `x.split({64, 16, 16}, -1)`.
  template <int N>
  Pieces<N> chunk(int axis, Site site = {}) const;
  template <int N>
  Pieces<N> split(const int64_t (&sizes)[N], int axis = 0, Site site = {}) const;

  // Rows by their numbers, which may count from the end.
  Tensor operator[](Tensor rows) const;
  Tensor view_as(Tensor other, Site site = {}) const { return reshape(other.shape(), site); }
  Tensor reshape_as(Tensor other, Site site = {}) const { return reshape(other.shape(), site); }
  Tensor expand_as(Tensor other, Site site = {}) const { return expand(other.shape(), site); }
  Tensor type_as(Tensor other, Site site = {}) const { return to(other.dtype(), site); }
  Tensor bfloat16(Site site = {}) const { return to(DType::bf16, site); }
  Tensor half(Site site = {}) const { return to(DType::f16, site); }
  Tensor mT(Site site = {}) const { return t(site); }  // NOLINT(readability-identifier-naming)
  Tensor repeat(const Shape& counts, Site site = {}) const { return tile(counts, site); }
  Tensor where(Tensor condition, const Operand& otherwise) const;
  // The compiler chooses the layouts, and no tensor is ever changed.
  Tensor contiguous() const { return *this; }
  Tensor clone() const { return *this; }

  // Each of these is the function of its name, with this tensor first. Most are in functions.h.
  Tensor abs(Site site = {}) const;
  Tensor sign(Site site = {}) const;
  Tensor floor(Site site = {}) const;
  Tensor square(Site site = {}) const;
  Tensor sqrt(Site site = {}) const;
  Tensor rsqrt(Site site = {}) const;
  Tensor exp(Site site = {}) const;
  Tensor log(Site site = {}) const;
  Tensor sin(Site site = {}) const;
  Tensor cos(Site site = {}) const;
  Tensor tanh(Site site = {}) const;
  Tensor sigmoid(Site site = {}) const;
  Tensor erf(Site site = {}) const;
  Tensor relu(Site site = {}) const;
  Tensor silu(Site site = {}) const;
  Tensor gelu(Site site = {}) const;
  Tensor neg(Site site = {}) const;
  Tensor reciprocal(Site site = {}) const;
  Tensor ceil(Site site = {}) const;
  Tensor trunc(Site site = {}) const;
  Tensor round(Site site = {}) const;
  Tensor exp2(Site site = {}) const;
  Tensor expm1(Site site = {}) const;
  Tensor log1p(Site site = {}) const;
  Tensor log2(Site site = {}) const;
  Tensor log10(Site site = {}) const;
  Tensor tan(Site site = {}) const;
  Tensor softplus(Site site = {}) const;
  Tensor logsigmoid(Site site = {}) const;
  Tensor mish(Site site = {}) const;
  Tensor gelu_tanh(Site site = {}) const;
  Tensor leaky_relu(double slope = 0.01, Site site = {}) const;
  Tensor elu(double alpha = 1, Site site = {}) const;
  Tensor isnan(Site site = {}) const;
  Tensor isinf(Site site = {}) const;
  Tensor isfinite(Site site = {}) const;
  Tensor logical_not(Site site = {}) const;
  Tensor nan_to_num(double nan = 0, Site site = {}) const;
  Tensor pow(const Operand& other) const;
  Tensor maximum(const Operand& other) const;
  Tensor minimum(const Operand& other) const;
  Tensor floor_divide(const Operand& other) const;
  Tensor remainder(const Operand& other) const;
  Tensor add(const Operand& other) const;
  Tensor sub(const Operand& other) const;
  Tensor mul(const Operand& other) const;
  Tensor div(const Operand& other) const;
  Tensor eq(const Operand& other) const;
  Tensor ne(const Operand& other) const;
  Tensor lt(const Operand& other) const;
  Tensor le(const Operand& other) const;
  Tensor gt(const Operand& other) const;
  Tensor ge(const Operand& other) const;
  Tensor fmod(const Operand& other) const;
  Tensor clamp_min(const Operand& other) const;
  Tensor clamp_max(const Operand& other) const;
  Tensor clamp(const Operand& low, const Operand& high) const;
  Tensor lerp(Tensor end, const Operand& weight) const;
  Tensor logaddexp(Tensor other, Site site = {}) const;
  Tensor logical_and(Tensor other, Site site = {}) const;
  Tensor logical_or(Tensor other, Site site = {}) const;
  Tensor logical_xor(Tensor other, Site site = {}) const;
  Tensor masked_fill(Tensor mask, const Operand& value) const;
  Tensor addcmul(Tensor a, Tensor b, double value = 1, Site site = {}) const;
  Tensor addcdiv(Tensor a, Tensor b, double value = 1, Site site = {}) const;

  Tensor max(Site site = {}) const;
  Tensor min(Site site = {}) const;
  Selected max(int axis, bool keepdim = false, Site site = {}) const;
  Selected min(int axis, bool keepdim = false, Site site = {}) const;
  Tensor argmin(int axis, bool keepdim = false, Site site = {}) const;
  Tensor any(const Axes& axes = {}, bool keepdim = false, Site site = {}) const;
  Tensor all(const Axes& axes = {}, bool keepdim = false, Site site = {}) const;
  Tensor prod(int axis, bool keepdim = false, Site site = {}) const;
  Tensor var(const Axes& axes = {}, bool unbiased = true, bool keepdim = false, Site site = {}) const;
  Tensor norm(const Axes& axes = {}, bool keepdim = false, Site site = {}) const;
  Tensor logsumexp(int axis, bool keepdim = false, Site site = {}) const;
  Tensor softmax(int axis, Site site = {}) const;
  Tensor log_softmax(int axis, Site site = {}) const;
  Tensor normalize(int axis, double epsilon = 1e-12, Site site = {}) const;

  Tensor cumsum(int axis, Site site = {}) const;
  Tensor cumprod(int axis, Site site = {}) const;
  Selected cummax(int axis, Site site = {}) const;
  Selected cummin(int axis, Site site = {}) const;
  Tensor logcumsumexp(int axis, Site site = {}) const;
  Tensor argsort(int axis = -1, bool descending = false, Site site = {}) const;
  Selected sort(int axis = -1, bool descending = false, Site site = {}) const;
  Selected topk(int64_t k, int axis = -1, bool largest = true, Site site = {}) const;

  Pieces<2> chunk(int count, int axis = 0, Site site = {}) const;
  Pieces<2> split(int64_t size, int axis = 0, Site site = {}) const;
  Pieces<2> split_with_sizes(const std::vector<int64_t>& sizes, int axis = 0, Site site = {}) const;
  Pieces<2> unbind(int axis = 0, Site site = {}) const;
  Tensor slice(int axis, int64_t start = 0, int64_t end = INT64_MAX, int64_t step = 1, Site site = {}) const;
  Tensor movedim(int from, int to, Site site = {}) const;
  Tensor flip(const Axes& axes, Site site = {}) const;
  Tensor roll(int64_t shift, int axis, Site site = {}) const;
  Tensor tile(const Shape& counts, Site site = {}) const;
  Tensor repeat_interleave(int64_t count, int axis, Site site = {}) const;
  Tensor tril(int64_t offset = 0, Site site = {}) const;
  Tensor triu(int64_t offset = 0, Site site = {}) const;
  Tensor diagonal(int first = 0, int second = 1, Site site = {}) const;
  Tensor diag_embed(Site site = {}) const;

  Tensor gather(int axis, Tensor index, Site site = {}) const;
  Tensor index_select(int axis, Tensor index, Site site = {}) const;
  Tensor take_along_dim(Tensor index, int axis, Site site = {}) const;
  Tensor index_add(int axis, Tensor index, Tensor source, Site site = {}) const;
  Tensor index_copy(int axis, Tensor index, Tensor source, Site site = {}) const;
  Tensor scatter(int axis, Tensor index, const Operand& source) const;
  Tensor scatter_add(int axis, Tensor index, Tensor source, Site site = {}) const;
  Tensor bincount(int64_t length, Site site = {}) const;

  Tensor matmul(Tensor other, Site site = {}) const;
  Tensor mm(Tensor other, Site site = {}) const;
  Tensor bmm(Tensor other, Site site = {}) const;
  Tensor dot(Tensor other, Site site = {}) const;
  Tensor outer(Tensor other, Site site = {}) const;
  Tensor addmm(Tensor a, Tensor b, double beta = 1, double alpha = 1, Site site = {}) const;
  Tensor baddbmm(Tensor a, Tensor b, double beta = 1, double alpha = 1, Site site = {}) const;

  // A recipe runs once, before any value is known.
#define SCORIA_INSTEAD(advice) __attribute__((unavailable(advice)))
  SCORIA_INSTEAD("a tensor has no value yet; choose with where(condition, a, b), or stop with require() on shapes")
  explicit operator bool() const;
  SCORIA_INSTEAD("a tensor has no value yet; compute with it as it is, or see it with report() or inspect()")
  double item() const;
  SCORIA_INSTEAD("shapes are fixed; keep the mask and use where(), or take a fixed number with topk()")
  Tensor nonzero() const;
  SCORIA_INSTEAD("shapes are fixed; keep the mask and use where(), or take a fixed number with topk()")
  Tensor masked_select(Tensor mask) const;
  SCORIA_INSTEAD("the trainer does that; in a .step, call gradients(loss)")
  void backward() const;
#undef SCORIA_INSTEAD

 private:
  int node_ = -1;
  int function_ = -1;
};

struct Halves {
  Tensor low, high;
};

struct Tensor::Selected {
  Tensor values, indices;
};

template <int N>
struct Tensor::Pieces : std::vector<Tensor> {
  template <std::size_t I>
  Tensor get(Site site = {}) const {
    require(size() == N, "there are not as many pieces as names for them", site);
    return (*this)[I];
  }
};

template <int N>
Tensor::Pieces<N> Tensor::chunk(int axis, Site site) const {
  return {chunk(N, axis, site)};
}

template <int N>
Tensor::Pieces<N> Tensor::split(const int64_t (&sizes)[N], int axis, Site site) const {
  return {split_with_sizes({sizes, sizes + N}, axis, site)};
}

template <class T>
class Hyper;

// A plain number beside a tensor.
struct Number {
  double value;
  DType dtype;
  Site site;
  Number(double number, Site caller = {}) : value(number), dtype(DType::f32), site(caller) {}
  Number(int number, Site caller = {}) : value(number), dtype(DType::i32), site(caller) {}
  Number(int64_t number, Site caller = {}) : value(static_cast<double>(number)), dtype(DType::i32), site(caller) {}
  template <class T>
  Number(const Hyper<T>& hyper, Site caller = {}) : Number(hyper.get(), caller) {}
};

// A tensor or a number.
struct Operand {
  Tensor tensor;
  Number number;
  bool is_number = true;
  Operand(Tensor value, Site caller = {}) : tensor(value), number(0, caller), is_number(false) {}
  Operand(double value, Site caller = {}) : number(value, caller) {}
  Operand(int value, Site caller = {}) : number(value, caller) {}
  Operand(int64_t value, Site caller = {}) : number(value, caller) {}
  Operand(Number value) : number(value) {}
  template <class T>
  Operand(const Hyper<T>& hyper, Site caller = {}) : number(hyper, caller) {}
};

Tensor full(const Shape& shape, Number value);
Tensor arange(int64_t count, Site site = {});  // 0, 1, ... as i32.
Tensor zeros_like(Tensor x, Site site = {});

// Element-wise operations broadcast as in PyTorch. `/` always gives floats. `&` and `|` take booleans or integers.
#define SCORIA_OPERATOR(symbol)                       \
  Tensor operator symbol(Tensor a, const Operand& b); \
  Tensor operator symbol(Number a, Tensor b);
SCORIA_OPERATOR(+)
SCORIA_OPERATOR(-)
SCORIA_OPERATOR(*)
SCORIA_OPERATOR(/)
SCORIA_OPERATOR(<)
SCORIA_OPERATOR(<=)
SCORIA_OPERATOR(>)
SCORIA_OPERATOR(>=)
SCORIA_OPERATOR(==)
SCORIA_OPERATOR(!=)
#undef SCORIA_OPERATOR
Tensor operator&(Tensor a, const Operand& b);
Tensor operator|(Tensor a, const Operand& b);
Tensor operator!(Tensor x);
Tensor operator-(Tensor x);
// These rebind the handle; other handles keep the old value.
inline Tensor& operator+=(Tensor& a, const Operand& b) { return a = a + b; }
inline Tensor& operator-=(Tensor& a, const Operand& b) { return a = a - b; }
inline Tensor& operator*=(Tensor& a, const Operand& b) { return a = a * b; }
inline Tensor& operator/=(Tensor& a, const Operand& b) { return a = a / b; }

Tensor abs(Tensor x, Site site = {});
Tensor sign(Tensor x, Site site = {});
Tensor floor(Tensor x, Site site = {});
Tensor square(Tensor x, Site site = {});
Tensor sqrt(Tensor x, Site site = {});
Tensor rsqrt(Tensor x, Site site = {});
Tensor exp(Tensor x, Site site = {});
Tensor log(Tensor x, Site site = {});
Tensor sin(Tensor x, Site site = {});
Tensor cos(Tensor x, Site site = {});
Tensor tanh(Tensor x, Site site = {});
Tensor sigmoid(Tensor x, Site site = {});
Tensor erf(Tensor x, Site site = {});
Tensor relu(Tensor x, Site site = {});
Tensor pow(Tensor base, const Operand& exponent);
Tensor pow(Number base, Tensor exponent);
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
Tensor clamp(Tensor x, const Operand& low, const Operand& high);
// Both round down, as in Python. An integer divided by zero gives zero, and is its own remainder.
Tensor floor_divide(Tensor a, const Operand& b);
Tensor remainder(Tensor a, const Operand& b);
Tensor lerp(Tensor from, Tensor to, const Operand& weight);
Tensor where(Tensor condition, const Operand& chosen, const Operand& otherwise);

inline Tensor sum(Tensor x, const Axes& axes = {}, bool keepdim = false, Site site = {}) {
  return x.sum(axes, keepdim, site);
}
inline Tensor mean(Tensor x, const Axes& axes = {}, bool keepdim = false, Site site = {}) {
  return x.mean(axes, keepdim, site);
}

Tensor cat(std::initializer_list<Tensor> pieces, int axis = 0, Site site = {});
Tensor cat(const std::vector<Tensor>& pieces, int axis = 0, Site site = {});
Tensor cat(const Tensor* pieces, int count, int axis, Site site = {});
// Rows of `table`, in the shape of `ids`. An id out of range reads zeros, here and in gather.
Tensor embedding(Tensor ids, Tensor table, Site site = {});
// `index` has the shape of `x` on every other axis.
Tensor gather(Tensor x, int axis, Tensor index, Site site = {});
// `table` with rows[i] added to row ids[i].
Tensor index_add(Tensor table, Tensor ids, Tensor rows, Site site = {});
// For each of the ids [count], the position of the first that equals it.
Tensor first_occurrence(Tensor ids, Site site = {});
Tensor matmul(Tensor a, Tensor b, Site site = {});

struct AttentionOptions {
  bool causal = false;
  int64_t window = -1;  // With `causal`, a query sees itself and this many earlier keys. Negative: all.
  double scale = 0;     // 0: 1 / sqrt(head size).
  // With `causal`: booleans [batch, positions], true where a document begins. A query then sees only its own document.
  Tensor document_starts;
};
// q is [batch, positions, heads, head size]. k and v may have fewer heads, if these divide q's. v may have another head
// size, which is then the result's.
Tensor attention(Tensor q, Tensor k, Tensor v, const AttentionOptions& options = {}, Site site = {});
struct AttentionResult {
  Tensor out;
  Tensor logsumexp;  // [batch, heads, positions]: of each query's scaled scores, over the keys that it sees.
};
AttentionResult attention_with_logsumexp(Tensor q, Tensor k, Tensor v, const AttentionOptions& options = {},
                                         Site site = {});

// The gradient of the scalar `loss` with respect to `x`. Calls with one loss share one backward pass.
Tensor grad(Tensor loss, Tensor x, Site site = {});

// Asks that `x` never be stored whole: it is computed, used and differentiated a block of rows at a time.
// The trainer does this for the logits.
Tensor transient(Tensor x, Site site = {});

}  // namespace scoria
#pragma GCC visibility pop

// NOLINTBEGIN(bugprone-std-namespace-modification): structured bindings ask for these two.
template <int N>
struct std::tuple_size<scoria::Tensor::Pieces<N>> : std::integral_constant<std::size_t, N> {};
template <std::size_t I, int N>
struct std::tuple_element<I, scoria::Tensor::Pieces<N>> {
  using type = scoria::Tensor;  // NOLINT(readability-identifier-naming)
};
// NOLINTEND(bugprone-std-namespace-modification)
