#pragma once

// What the engine needs to know of an op. Each file under ops/ has all of one op's rules, beside the public functions
// that record it. An op whose file lacks a rule does not compile.

#include <functional>
#include <memory>
#include <optional>

#include "engine/graph/build.h"
#include "engine/graph/gradient.h"

namespace scoria {

// A node's value in the interpreter.
struct Array {
  Dims shape;
  std::vector<double> values;
  std::vector<Array> further;  // Its results from 1 on.

  // An axis of extent 1 broadcasts.
  int64_t offset(const Dims& index) const {
    int64_t flat = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) flat = flat * shape[axis] + (shape[axis] == 1 ? 0 : index[axis]);
    return flat;
  }
  double at(const Dims& index) const { return values[offset(index)]; }
  // Sets each element to value_at(its index).
  template <class Value>
  void fill(Value value_at) {
    for_each_index(shape, [&](const Dims& index) { values[offset(index)] = value_at(index); });
  }
};
using Arrays = std::vector<const Array*>;

// The value of every node. `source` gives those of inputs and state.
std::vector<Array> evaluate_nodes(const Function& function,
                                  const std::function<std::vector<double>(const Node&)>& source);

// As in einsum: the result's axis that an input's axis becomes, or a negative name for one that is summed over. Nothing
// if the op cannot work on a part of that axis.
using Label = std::optional<int>;

class Rules {
 public:
  virtual ~Rules() = default;
  // Whether a recording could have this node, given that its inputs have passed. Nothing else of it may be trusted.
  virtual bool fits() const = 0;
  // Blocking and sharding cut along these.
  virtual Label label(size_t input, int axis) const = 0;
  // Records the inputs' gradients, from that of the result y.
  virtual void differentiate(Backward& backward, Tensor y, Tensor dy) const = 0;
  // The definition. `out` begins as zeros, or as the addend.
  virtual void evaluate(const Arrays& x, Array& out) const = 0;
};

// Both arguments must outlive it.
std::unique_ptr<Rules> rules_of(const Function& function, const Node& node);

// ---- For the ops' files ----

template <class Kind>
class RulesOf : public Rules {
 public:
  RulesOf(const Function& function, const Node& of) : op(of.as<Kind>()), node(of), function_(function) {}

 protected:
  const Function& function() const { return function_; }
  // Recording a node may move these.
  const Node& in(size_t i) const { return function_.nodes[node.inputs[i]]; }
  const Node& input_behind(const Node& other, size_t i) const { return function_.nodes[other.inputs[i]]; }
  Tensor operand(size_t i) const { return input_of(node, static_cast<int>(i)); }
  bool takes(size_t inputs) const { return node.inputs.size() == inputs; }
  bool keeps_type(size_t inputs) const { return takes(inputs) && node.dtype == in(0).dtype; }
  bool multiplies_floats() const { return keeps_type(2) && node.dtype == DType::f32 && in(1).dtype == DType::f32; }
  Label unless_broadcast(size_t input, int axis) const {
    return in(input).shape[axis] == node.shape[axis] ? Label(axis) : std::nullopt;
  }
  bool differs_only_on(int64_t axis, const Node& other) const {
    if (!is_below(axis, other.shape.size()) || other.rank() != node.rank()) return false;
    Dims shape = other.shape;
    shape[axis] = node.shape[axis];
    return shape == node.shape;
  }

  const Kind& op;
  const Node& node;

 private:
  const Function& function_;
};

inline Label only_if(bool condition, int64_t axis) { return condition ? Label(static_cast<int>(axis)) : std::nullopt; }
inline bool has(const Node& node, DType dtype, const Dims& shape) { return node.dtype == dtype && node.shape == shape; }
inline bool is_computed_in(DType type) { return type == DType::f32 || type == DType::i32 || type == DType::i64; }
inline bool broadcasts_to(const Dims& from, const Dims& to) {
  return from.empty() || std::ranges::equal(from, to, [](int64_t a, int64_t b) { return a == b || a == 1; });
}

template <class Kind>
std::unique_ptr<Rules> rules_for(const Kind& op, const Function& function, const Node& node) {
  std::unique_ptr<Rules> make_rules(const Kind&, const Function&, const Node&);  // By the macro below.
  return make_rules(op, function, node);
}

#define SCORIA_RULES(Kind, ItsRules)                                                                \
  std::unique_ptr<Rules> make_rules(const ops::Kind&, const Function& function, const Node& node) { \
    return std::make_unique<ItsRules>(function, node);                                              \
  }

}  // namespace scoria
