#include "interop/onnx/graph_text.h"

#include <fmt/ranges.h>

namespace scoria::onnx {

int held_as(DType dtype) { return is_float(dtype) ? kFloat : dtype == DType::i64 ? kInt64 : kInt32; }
const char* spelling_of(DType dtype) { return is_float(dtype) ? "float" : dtype == DType::i64 ? "int64" : "int32"; }
std::string name_of_real(uint32_t bits) { return fmt::format("real_{:08x}", bits); }

std::vector<Value> GraphText::op(const std::string& type, const std::vector<Value>& inputs, size_t outputs) {
  std::vector<Value> results(outputs);
  for (Value& result : results) result = fresh_name();
  nodes += fmt::format("{} = {}({})\n", fmt::join(results, ", "), type, fmt::join(inputs, ", "));
  return results;
}

Value GraphText::add(Integers constant) {
  integers.push_back(std::move(constant));
  return fmt::format("${}$", integers.size() - 1);
}

Value GraphText::number(double value, DType dtype) {
  if (is_float(dtype)) return name_of_real(*reals.insert(std::bit_cast<uint32_t>(static_cast<float>(value))).first);
  const Value wide = int64(static_cast<int64_t>(value));
  return dtype == DType::i64 ? wide : cast(wide, kInt32);
}

Value GraphText::reshape(const Value& x, const Dims& shape) {
  return op("Reshape<allowzero = 1>", {x, add({Integers::Use::new_shape, shape})});
}

Value GraphText::transpose(const Value& x, const Dims& order) {
  return op(fmt::format("Transpose<perm = [{}]>", fmt::join(order, ", ")), {x});
}

Value GraphText::slice(const Value& x, int64_t axis, int64_t start, int64_t end) {
  return op("Slice", {x, list({start}), list({end}), list({axis})});
}

Value GraphText::concat(const std::vector<Value>& pieces, int64_t axis) {
  return op(fmt::format("Concat<axis = {}>", axis), pieces);
}

}  // namespace scoria::onnx
