#pragma once

// Names, parameters and other state, hyperparameters and random numbers.

#include <scoria/tensor.h>

#pragma GCC visibility push(default)
namespace scoria {

class Blocks;

// A dotted name: `s / "attn" / "q"` is "attn.q".
class Scope {
 public:
  Scope() = default;
  Scope operator/(const char* part) const;
  Scope operator/(int index) const;
  template <class String>
    requires requires(String text) { text.c_str(); }
  Scope operator/(const String& part) const {
    return *this / part.c_str();
  }
  const char* name() const;
  // The number that ends the name, as for a block.
  int index() const { return index_; }
  // The scopes "0", "1", ... for a loop over a model's layers.
  Blocks blocks(int count) const;
  Blocks blocks(const char* part, int count) const;

 private:
  int name_ = 0;
  int index_ = 0;
};

class Blocks {
 public:
  struct Iterator {
    Scope parent;
    int index, count;
    Scope operator*() const { return parent / index; }
    void operator++();
    bool operator!=(const Iterator& other) const { return index != other.index; }
  };
  Blocks(Scope parent, int count) : parent_(parent), count_(count < 0 ? 0 : count) {}
  Iterator begin() const;
  Iterator end() const { return {parent_, count_, count_}; }

 private:
  Scope parent_;
  int count_;
};

// How a piece of state starts.
struct Init {
  enum class Kind { constant, uniform, normal, custom, parameter, truncated_normal } kind = Kind::constant;
  double a = 0, b = 0;
  Tensor (*function)(Scope name, const Shape& shape) = nullptr;

  // `ones({2, 3})` and `zeros({2, 3})` are tensors.
  Tensor operator()(const Shape& shape, DType dtype = DType::f32, Site site = {}) const;
};
constexpr Init constant(double value) { return {Init::Kind::constant, value}; }
constexpr Init uniform(double low, double high) { return {Init::Kind::uniform, low, high}; }
constexpr Init normal(double mean, double deviation) { return {Init::Kind::normal, mean, deviation}; }
constexpr Init computed(Tensor (*function)(Scope, const Shape&)) { return {Init::Kind::custom, 0, 0, function}; }
constexpr Init zeros = constant(0);
constexpr Init ones = constant(1);
// For Param::state: a copy of the parameter's first value.
constexpr Init copy_of_param{Init::Kind::parameter};

// Each declares its state on first use and gives its current value. One name is one tensor in every function.
Tensor param(Scope name, const Shape& shape, Init init, DType dtype = DType::f32, Site site = {});
// Saved in checkpoints, but not trained.
Tensor state(Scope name, const Shape& shape, Init init = zeros, DType dtype = DType::f32, Site site = {});
// Starts as zeros and is never saved.
Tensor cache(Scope name, const Shape& shape, DType dtype = DType::f32, Site site = {});
// The only way to change state. `target` came from one of the above or from assign, and keeps its old value.
// Gives the stored value. No gradient flows through it.
Tensor assign(Tensor target, Tensor value, Site site = {});

// For tensor parallelism, after the parameter's first use. The compiler decides for the others.
void cut_along(Scope parameter, int axis, Site site = {});
void keep_whole(Scope parameter, Site site = {});

// The numbers depend on the seed, the name, the step, how often the name was used before, and the element's index.
Tensor rand(Scope name, const Shape& shape, Site site = {});
Tensor randn(Scope name, const Shape& shape, Site site = {});

// Shows a scalar in the events of each step. "lrm" also appears in the progress line.
void report(const char* name, Tensor value, Site site = {});

namespace recording {
void repeat(int count, void (*call)(void* body, Tensor index), void* body, Site site);
}  // namespace recording
// Runs `body(i)` for i = 0 .. count - 1, each seeing the assignments of the one before. A body that takes an int is
// recorded that many times. One that takes a Tensor is recorded once, as a loop, and passes values on only as state.
template <class Body>
void repeat(int count, Body body, Site site = {}) {
  if constexpr (requires { body(count); }) {
    for (int i = 0; i < count; ++i) body(i);
  } else {
    recording::repeat(count, [](void* erased, Tensor index) { (*static_cast<Body*>(erased))(index); }, &body, site);
  }
}

// Where chat data packs several samples into each row of `tokens`: booleans that are true where one begins. Else `{}`.
Tensor sample_starts(Tensor tokens, Site site = {});

bool training();
int64_t context_length();
// bf16 in a bf16 run, else f32: for tensors that can do with less precision.
DType compute_type();
bool small_run();
// A default that fits the machine: `small` where a full-sized run would take hours.
template <class T>
T sized(const T& small, const T& full_size) {
  return small_run() ? small : full_size;
}

// A trainable tensor and its gradient.
class Param {
 public:
  // With `ids`, the gradient is a row for each, and equal ids add up.
  Param(int state, Tensor gradient, Tensor ids = {}) : state_(state), gradient_(gradient), ids_(ids) {}
  const char* name() const;
  // Its place among all state.
  int index() const { return state_; }
  Shape shape() const;
  Tensor value() const;
  // Of the parameter's shape, even if it is sparse.
  Tensor grad(Site site = {}) const;
  // As for an embedding with `.sparse`.
  bool is_sparse() const;
  struct Rows {
    Tensor ids, rows;
  };
  // Each row that was looked up, once. The other places have the id -1, and zeros.
  Rows sparse_grad(Site site = {}) const;
  // The gradient as it is held: dense, or with repeated ids.
  Rows held_grad() const { return {ids_, gradient_}; }
  Param scaled(const Operand& factor) const { return {state_, gradient_ * factor, ids_}; }
  // Optimizer state named "<param>.<part>", by default of the parameter's shape.
  Tensor state(const char* part, Init init = zeros, DType dtype = DType::f32, Site site = {}) const;
  Tensor state(const char* part, const Shape& extents, Init init = zeros, Site site = {}) const;
  Tensor assign(Tensor new_value, Site site = {}) const { return scoria::assign(value(), new_value, site); }

 private:
  int state_;
  Tensor gradient_, ids_;
};

class Params {
 public:
  explicit Params(int list) : list_(list) {}
  // `*` matches any text and `|` separates alternatives: "wte|*.ve".
  Params matching(const char* pattern) const;
  // Those that no call of matching has returned.
  Params rest() const;
  const Param* begin() const;
  const Param* end() const;

 private:
  int list_;
};

// Every parameter declared so far, with the gradient of `loss`.
Params gradients(Tensor loss, Site site = {});

// The values that a search may try.
struct Range {
  double low = 0, high = 0;
};

// Registers a hyperparameter and gives its value: the default, or what --set chose.
int declare_hyper(const char* name, int value, Range range, Site site);
double declare_hyper(const char* name, double value, Range range, Site site);
bool declare_hyper(const char* name, bool value, Range range, Site site);
const char* declare_hyper(const char* name, const char* value, Range range, Site site);

// T is int, float, double, bool or const char*. Declare it at file scope.
template <class T>
class Hyper {
 public:
  Hyper(const char* name, T value, Range range = {}, Site site = {})
      : value_(static_cast<T>(declare_hyper(name, value, range, site))) {}
  T get() const { return value_; }
  operator T() const { return value_; }

 private:
  T value_;
};

}  // namespace scoria
#pragma GCC visibility pop
