#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>
#include <vector>

#include "emulator/layouts.h"
#include "emulator/workgroup.h"

namespace emulator {
namespace {

using Lanes = std::span<const Request* const>;
constexpr int kEdge = 16, kMostDepth = 128;

template <class T>
T operand(const void* place) {
  T value;
  std::memcpy(static_cast<void*>(&value), place, sizeof(T));
  return value;
}

template <class Result>
void give_each(Lanes lanes, Result result) {
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    const auto value = result(lane);
    std::memcpy(lanes[lane]->result, &value, sizeof(value));
  }
}

// A layout's positions in a row-major matrix, lane by lane.
struct Places {
  Layout layout;
  std::vector<int> a, b, d;

  explicit Places(const Layout& of)
      : layout(of),
        a(list(of.a, of.a_elements, of.k)),
        b(list(of.b, of.b_elements, of.n)),
        d(list(of.d, of.sums, of.n)) {}

  std::vector<int> list(Position (*position)(int, int), int elements, int columns) const {
    std::vector<int> places(layout.wave * elements);
    for (int i = 0; i < layout.wave * elements; ++i)
      places[i] = position(i / elements, i % elements).row * columns + position(i / elements, i % elements).column;
    return places;
  }
};

void multiply(Lanes lanes) {
  static std::map<Instruction, Places> all;
  const Request& first = *lanes[0];
  if (!all.contains(first.instruction)) all.emplace(first.instruction, Places(layout_of(first.instruction)));
  const Places& places = all.at(first.instruction);
  const Layout& layout = places.layout;
  if (std::ssize(lanes) != layout.wave) crash("a matrix instruction is used on a wave of another width");
  for (int lane = 0; first.instruction == Instruction::wmma_gfx11 && lane < 16; ++lane) {
    if (std::memcmp(lanes[lane]->a, lanes[lane + 16]->a, 32) != 0 ||
        std::memcmp(lanes[lane]->b, lanes[lane + 16]->b, 32) != 0)
      crash("the halves of a wave give WMMA different operands");
  }
  const MatrixFaults faults = matrix_faults();
  std::array<float, kEdge * kMostDepth> a, b, d;
  for (int lane = 0; lane < layout.wave; ++lane) {
    for (int e = 0; e < layout.a_elements; ++e)
      a[places.a[lane * layout.a_elements + e]] = from_format(lanes[lane]->a, e, first.format_a);
    for (int e = 0; e < layout.b_elements; ++e)
      b[places.b[lane * layout.b_elements + e]] = from_format(lanes[lane]->b, e, first.format_b);
  }
  for (int m = 0; m < layout.m; ++m) {
    for (int n = 0; n < layout.n; n += 8) {
      std::array<float, 8> sums{};
      for (int k = 0; k < layout.k; ++k) {
        for (int i = 0; i < 8; ++i) sums[i] += a[m * layout.k + k] * b[k * layout.n + n + i];
      }
      std::memcpy(&d[m * layout.n + n], sums.data(), sizeof(sums));
    }
  }
  for (int lane = 0; lane < layout.wave; ++lane) {
    for (int r = 0; r < layout.sums; ++r) {
      float& sum = static_cast<float*>(lanes[lane]->result)[r];
      sum += d[places.d[lane * layout.sums + r]];
      if (faults.is_sloppy) sum = std::bit_cast<float>(std::bit_cast<uint32_t>(sum) & ~63U);
      if (faults.miscounts && sum == 1000) ++sum;
    }
  }
}

// Each lane gives an address, which must be a multiple of `alignment`, and receives `Count` elements. origin(lane,
// element) says from whose address each comes, and from which element there.
template <class Element, int Count, class Origin>
void read_across(Lanes lanes, size_t alignment, Origin origin) {
  for (const Request* lane : lanes) {
    if (operand<uintptr_t>(lane->a) % alignment != 0) crash("a read across lanes is not aligned");
  }
  give_each(lanes, [&](size_t lane) {
    std::array<Element, Count> elements;
    for (size_t e = 0; e < Count; ++e) {
      const auto [from, index] = origin(lane, e);
      elements[e] = operand<Element>(operand<const Element*>(lanes[from]->a) + index);
    }
    return elements;
  });
}

float from_byte(uint8_t code, Format format) {
  const bool is_fnuz = format == Format::fp8_fnuz || format == Format::bf8_fnuz;
  if (is_fnuz && code == 0x80) return NAN;
  if (format == Format::fp8 && (code & 0x7f) == 0x7f) return NAN;
  if (format == Format::bf8 && (code & 0x7c) == 0x7c && (code & 3) != 0) return NAN;
  const int fraction_bits = format == Format::fp8 || format == Format::fp8_fnuz ? 3 : 2;
  const int bias = (1 << (6 - fraction_bits)) - (is_fnuz ? 0 : 1);
  const int exponent = (code & 0x7f) >> fraction_bits, fraction = code & ((1 << fraction_bits) - 1);
  const int whole = exponent == 0 ? 2 * fraction : (1 << fraction_bits) + fraction;
  const float step = std::bit_cast<float>((127 + exponent - bias - fraction_bits) << 23);
  const float size = format == Format::bf8 && exponent == 31 ? INFINITY : static_cast<float>(whole) * step;
  return code < 0x80 ? size : -size;
}

}  // namespace

MatrixFaults& matrix_faults() {
  static MatrixFaults faults;
  return faults;
}

float from_format(const void* elements, long index, Format format) {
  if (format == Format::f32) return static_cast<const float*>(elements)[index];
  if (format == Format::tf32) return std::bit_cast<float>(static_cast<const uint32_t*>(elements)[index] & ~0x1fffU);
  if (format >= Format::fp8) return from_byte(static_cast<const uint8_t*>(elements)[index], format);
  const uint16_t bits = static_cast<const uint16_t*>(elements)[index];
  if (format == Format::f16 && (bits & 0x7c00) == 0 && matrix_faults().flushes) return 0;
  return format == Format::bf16 ? std::bit_cast<float>(uint32_t{bits} << 16)
                                : static_cast<float>(std::bit_cast<_Float16>(bits));
}

unsigned to_byte(float x, Format format) {
  const bool is_fnuz = format == Format::fp8_fnuz || format == Format::bf8_fnuz;
  const uint8_t largest = is_fnuz ? 0x7f : format == Format::fp8 ? 0x7e : 0x7b;
  const float size = std::abs(x);
  if (!(size <= from_byte(largest, format))) return is_fnuz ? 0x80 : 0x7f;
  uint8_t code = 0;
  for (uint8_t bit = 64; bit > 0; bit /= 2) {
    if (code + bit <= largest && from_byte(code + bit, format) <= size) code += bit;
  }
  const float middle = code < largest ? (from_byte(code, format) + from_byte(code + 1, format)) / 2 : INFINITY;
  if (size > middle || (size == middle && code % 2 == 1)) ++code;
  return std::signbit(x) && (!is_fnuz || code != 0) ? code + 0x80 : code;
}

void execute(Lanes lanes) {
  const auto word_of = [&](size_t lane) { return operand<uint32_t>(lanes[lane % lanes.size()]->a); };
  switch (lanes[0]->instruction) {
    case Instruction::wave_barrier:
      return;
    case Instruction::first_lane:
      return give_each(lanes, [&](size_t) { return word_of(0); });
    case Instruction::shuffle:
      return give_each(lanes, [&](size_t lane) { return word_of(operand<uint32_t>(lanes[lane]->b)); });
    case Instruction::swap_halves:
      return give_each(lanes, [&](size_t lane) {
        return word_of((~lane & 16) + ((operand<uint64_t>(lanes[lane]->b) >> (4 * (lane % 16))) & 15));
      });
    // From the PTX manual's fragments of ldmatrix.
    case Instruction::ldmatrix:
      return read_across<uint32_t, 4>(lanes, 16, [](size_t l, size_t e) { return std::pair(8 * e + l / 4, l % 4); });
    case Instruction::ldmatrix_trans:
      return read_across<uint16_t, 8>(
          lanes, 16, [](size_t l, size_t e) { return std::pair(e / 2 * 8 + l % 4 * 2 + e % 2, l / 4); });
    // As AMD's own kernels for gfx950 map them.
    case Instruction::ds_read_tr16:
      return read_across<uint16_t, 4>(
          lanes, 8, [](size_t l, size_t e) { return std::pair(l / 16 * 16 + 4 * e + l % 16 / 4, l % 4); });
    case Instruction::ds_read_tr8:
      return read_across<uint8_t, 8>(
          lanes, 8, [](size_t l, size_t e) { return std::pair(l / 16 * 16 + 2 * e + l % 16 / 8, l % 8); });
    // As others have measured them on gfx1201.
    case Instruction::global_load_tr16:
      return read_across<uint16_t, 8>(lanes, 16, [](size_t l, size_t e) { return std::pair(l / 8 * 8 + e, l % 8); });
    case Instruction::global_load_tr8:
      return read_across<uint8_t, 8>(lanes, 8, [](size_t l, size_t e) {
        return std::pair(l / 16 * 16 + l / 8 % 2 * 4 + e / 4 * 8 + e % 4, l % 8);
      });
    case Instruction::ballot: {
      uint64_t votes = 0;
      for (size_t lane = 0; lane < lanes.size(); ++lane) votes |= uint64_t{operand<bool>(lanes[lane]->a)} << lane;
      return give_each(lanes, [&](size_t) { return votes; });
    }
    default:
      return multiply(lanes);
  }
}

}  // namespace emulator
