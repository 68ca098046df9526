#pragma once

#include <scoria/dtype.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace scoria {

using Dims = std::vector<int64_t>;

constexpr bool is_float8(DType type) { return type == DType::e4m3 || type == DType::e5m2; }
constexpr bool is_float(DType type) {
  return type == DType::f32 || type == DType::bf16 || type == DType::f16 || is_float8(type);
}

constexpr int64_t size_of(DType type) {
  if (type == DType::boolean || is_float8(type)) return 1;
  if (type == DType::i64) return 8;
  return type == DType::bf16 || type == DType::f16 ? 2 : 4;
}

constexpr int64_t product(std::span<const int64_t> dims) {
  int64_t count = 1;
  for (const int64_t extent : dims) count *= extent;
  return count;
}

// Of the axes [first, last).
constexpr int64_t product(std::span<const int64_t> dims, int64_t first, int64_t last) {
  return product(dims.subspan(first, last - first));
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

// Rounds to nearest, ties to even. A NaN stays one.
constexpr uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return 0x7fc0;
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

constexpr float from_bf16(uint16_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }

constexpr bool is_below(int64_t index, size_t count) { return index >= 0 && std::cmp_less(index, count); }

template <class Visit>
void for_each_index(const Dims& shape, Visit visit) {
  Dims index(shape.size());
  for (int64_t left = product(shape); left > 0; --left) {
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0;) {
      index[axis] = (index[axis] + 1) % shape[axis];
      if (index[axis] != 0) break;
    }
  }
}

const char* name_of(DType type);
// "[2, 3]".
std::string to_string(const Dims& dims);

// One element of a stored array. Storing rounds to the type.
double load_element(DType type, const void* data, int64_t index);
void store_element(DType type, void* data, int64_t index, double value);

}  // namespace scoria
