#pragma once

// Tensors record operations; nothing is computed until the recorded program runs. Names, argument order and axis
// order are PyTorch's. Negative axes count from the end. Shapes are fixed at recording.

#include <scoria/dtype.h>

#include <cstdint>
#include <initializer_list>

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

 private:
  int node_ = -1;
  int function_ = -1;
};

struct Halves {
  Tensor low, high;
};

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

// Element-wise operations broadcast as in PyTorch. `/` always gives floats. `&`, `|` and `!` take booleans.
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
