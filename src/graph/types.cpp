#include "graph/types.h"

#include <fmt/ranges.h>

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

}  // namespace

const char* name_of(DType type) {
  constexpr std::array kNames{"f32", "bf16", "f16", "i32", "i64", "bool"};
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
    case DType::i32:
      return store(data, index, static_cast<int32_t>(truncate(value)));
    case DType::i64:
      return store(data, index, truncate(value));
    case DType::boolean:
      return store(data, index, static_cast<uint8_t>(value != 0));
  }
}

}  // namespace scoria
