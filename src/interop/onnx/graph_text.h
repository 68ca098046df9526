#pragma once

// An ONNX graph in that project's textual syntax, at one size of its inputs.
//
// Values are held in float, int32 or int64: a boolean is an int32, since ONNX Runtime has few operators for bool, and a
// narrow float is a float that has been rounded.

#include <set>
#include <string>
#include <vector>

#include "engine/graph/graph.h"

namespace scoria::onnx {

// A value's name in the text.
using Value = std::string;

// Constant integers, which may turn out to depend on the inputs' sizes.
struct Integers {
  enum class Use : uint8_t { scalar, list, new_shape } use;
  Dims values;

  auto operator<=>(const Integers&) const = default;
};

// TensorProto's numbers.
constexpr int kFloat = 1, kInt32 = 6, kInt64 = 7, kBool = 9, kFloat16 = 10, kDouble = 11, kBfloat16 = 16;

int held_as(DType dtype);
// As the syntax spells that type.
const char* spelling_of(DType dtype);
std::string name_of_real(uint32_t bits);

class GraphText {
 public:
  // `type` may end in attributes, as in "Concat<axis = 1>".
  Value op(const std::string& type, const std::vector<Value>& inputs) { return op(type, inputs, 1)[0]; }
  std::vector<Value> op(const std::string& type, const std::vector<Value>& inputs, size_t outputs);
  Value fresh_name() { return "v" + std::to_string(names_++); }

  Value list(const Dims& values) { return add({Integers::Use::list, values}); }
  Value int64(int64_t value) { return add({Integers::Use::scalar, {value}}); }
  Value number(double value, DType dtype = DType::f32);
  // 0, 1, ... in int64.
  Value range(int64_t count) { return op("Range", {int64(0), int64(count), int64(1)}); }

  Value cast(const Value& x, int type) { return op("Cast<to = " + std::to_string(type) + ">", {x}); }
  Value reshape(const Value& x, const Dims& shape);
  Value transpose(const Value& x, const Dims& order);
  Value expand(const Value& x, const Dims& shape) { return op("Expand", {x, list(shape)}); }
  Value slice(const Value& x, int64_t axis, int64_t start, int64_t end);
  Value concat(const std::vector<Value>& pieces, int64_t axis);

  // One line for each node. Entry N of `integers` stands in it as $N$.
  std::string nodes;
  std::vector<Integers> integers;
  std::set<uint32_t> reals;

 private:
  Value add(Integers constant);

  int64_t names_ = 0;
};

}  // namespace scoria::onnx
