#include "engine/graph/types.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace scoria {
namespace {

template <class T>
T load(const void* data, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(void* data, int64_t index, T value) {
  std::memcpy(static_cast<char*>(data) + index * sizeof(T), &value, sizeof(T));
}

int64_t truncate(double value) { return std::abs(value) < 0x1p63 ? static_cast<int64_t>(value) : 0; }

struct Float8Format {
  int fraction_bits, lowest_exponent;
  int largest_code;  // Those above it are not finite.
};
constexpr Float8Format kE4m3{3, -6, 0x7e}, kE5m2{2, -14, 0x7b};
constexpr int kFloat8Sign = 0x80, kFloat8Nan = 0x7f, kE5m2Infinity = 0x7c;

double decode(const Float8Format& format, int code) {
  const int size = code & ~kFloat8Sign, sign = code == size ? 1 : -1;
  if (size > format.largest_code) return size == kE5m2Infinity ? sign * HUGE_VAL : std::nan("");
  const int doublings = std::max((size >> format.fraction_bits) - 1, 0);
  return sign * std::ldexp(size - (doublings << format.fraction_bits),
                           format.lowest_exponent + doublings - format.fraction_bits);
}

// Rounds to nearest, ties to even, and saturates. Zero has no sign, since gfx942 reads that code as a NaN.
uint8_t encode(const Float8Format& format, float value) {
  if (std::isnan(value)) return kFloat8Nan;
  const double size = std::min<double>(std::abs(value), decode(format, format.largest_code));
  const int exponent = std::max(std::ilogb(size), format.lowest_exponent);
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(size, format.fraction_bits - exponent)));
  const int code = ((exponent - format.lowest_exponent) << format.fraction_bits) + steps;
  return value < 0 && code != 0 ? code | kFloat8Sign : code;
}

}  // namespace

const char* name_of(DType type) {
  constexpr std::array kNames{"f32", "bf16", "f16", "i32", "i64", "bool", "e4m3", "e5m2"};
  return kNames.at(static_cast<size_t>(type));
}

std::string to_string(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

double load_element(DType type, const void* data, int64_t index) {
  switch (type) {
    case DType::f32:
      return load<float>(data, index);
    case DType::bf16:
      return from_bf16(load<uint16_t>(data, index));
    case DType::f16:
      return static_cast<float>(load<_Float16>(data, index));
    case DType::e4m3:
      return decode(kE4m3, load<uint8_t>(data, index));
    case DType::e5m2:
      return decode(kE5m2, load<uint8_t>(data, index));
    case DType::i32:
      return load<int32_t>(data, index);
    case DType::i64:
      return static_cast<double>(load<int64_t>(data, index));
    case DType::boolean:
      break;
  }
  return load<uint8_t>(data, index) != 0 ? 1 : 0;
}

void store_element(DType type, void* data, int64_t index, double value) {
  switch (type) {
    case DType::f32:
      return store(data, index, static_cast<float>(value));
    case DType::bf16:
      return store(data, index, to_bf16(static_cast<float>(value)));
    case DType::f16:
      return store(data, index, static_cast<_Float16>(static_cast<float>(value)));
    case DType::e4m3:
      return store(data, index, encode(kE4m3, static_cast<float>(value)));
    case DType::e5m2:
      return store(data, index, encode(kE5m2, static_cast<float>(value)));
    case DType::i32:
      return store(data, index, static_cast<int32_t>(truncate(value)));
    case DType::i64:
      return store(data, index, truncate(value));
    case DType::boolean:
      return store(data, index, static_cast<uint8_t>(value != 0));
  }
}

}  // namespace scoria
