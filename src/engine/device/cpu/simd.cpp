#include "engine/device/cpu/simd.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/environment.h"
#include "base/error.h"

// Highway compiles the rest of this file once for each instruction set.
#define HWY_DISABLED_TARGETS (~(HWY_SSE2 | HWY_AVX2 | HWY_AVX3 | HWY_AVX3_ZEN4 | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/simd.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace scoria::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr hn::Rebind<hwy::bfloat16_t, Floats> kHalves;
constexpr int kLanes = static_cast<int>(hn::MaxLanes(kFloats));

HWY_INLINE void store(Vector x, void* to, int64_t index, DType dtype) {
  if (dtype == DType::f32) return hn::StoreU(x, kFloats, static_cast<float*>(to) + index);
  hn::StoreU(hn::DemoteTo(kHalves, x), kHalves, static_cast<hwy::bfloat16_t*>(to) + index);
}

void convert(const void* from, DType from_dtype, void* to, DType to_dtype, int64_t count) {
  if (from_dtype == to_dtype) {
    std::memcpy(to, from, count * size_of(to_dtype));
  } else if (to_dtype == DType::f32) {
    const auto* halves = static_cast<const hwy::bfloat16_t*>(from);
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes)
      store(hn::PromoteTo(kFloats, hn::LoadU(kHalves, halves + i)), to, i, DType::f32);
    for (; i < count; ++i) static_cast<float*>(to)[i] = from_bf16(static_cast<const uint16_t*>(from)[i]);
  } else {
    const auto* floats = static_cast<const float*>(from);
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) store(hn::LoadU(kFloats, floats + i), to, i, DType::bf16);
    for (; i < count; ++i) static_cast<uint16_t*>(to)[i] = to_bf16(floats[i]);
  }
}

// ---- Packing ----

template <class Element, bool kPairs>
HWY_INLINE Word word_at(const Element* element, int64_t depth_stride, bool has_second) {
  if constexpr (sizeof(Element) == sizeof(Word)) return *element;
  if constexpr (!kPairs) return static_cast<Word>(*element) << 16;
  return *element | (has_second ? static_cast<Word>(element[depth_stride]) << 16 : 0);
}

// Four words from each of four lines, which are `line_bytes` apart.
HWY_INLINE void transpose_four(const void* source, int64_t line_bytes, Word* to, int64_t width) {
  const hn::FixedTag<Word, 4> d;
  const hn::Repartition<uint8_t, decltype(d)> bytes;
  const auto* from = static_cast<const uint8_t*>(source);
  const auto a = hn::BitCast(d, hn::LoadU(bytes, from)), b = hn::BitCast(d, hn::LoadU(bytes, from + line_bytes));
  const auto c = hn::BitCast(d, hn::LoadU(bytes, from + 2 * line_bytes)),
             e = hn::BitCast(d, hn::LoadU(bytes, from + 3 * line_bytes));
  const auto ab_low = hn::InterleaveLower(d, a, b), ab_high = hn::InterleaveUpper(d, a, b);
  const auto ce_low = hn::InterleaveLower(d, c, e), ce_high = hn::InterleaveUpper(d, c, e);
  hn::StoreU(hn::ConcatLowerLower(d, ce_low, ab_low), d, to);
  hn::StoreU(hn::ConcatUpperUpper(d, ce_low, ab_low), d, to + width);
  hn::StoreU(hn::ConcatLowerLower(d, ce_high, ab_high), d, to + 2 * width);
  hn::StoreU(hn::ConcatUpperUpper(d, ce_high, ab_high), d, to + 3 * width);
}

// One step of kWidth neighbouring lines. A width that vectors do not divide is covered by overlapping them.
template <class Element, bool kPairs, int kWidth>
HWY_INLINE void copy_step(const Element* from, const Element* second, Word* to) {
  constexpr hn::CappedTag<Word, kWidth == kStripRows ? 4 : kWidth> kWords;
  constexpr int kCount = static_cast<int>(hn::MaxLanes(kWords));
  HWY_UNROLL(8) for (int start = 0; start < kWidth; start += kCount) {
    const int i = std::min(start, kWidth - kCount);
    if constexpr (sizeof(Element) == sizeof(Word)) {
      hn::StoreU(hn::LoadU(kWords, from + i), kWords, to + i);
    } else {
      constexpr hn::Rebind<uint16_t, decltype(kWords)> kElements;
      const auto first = hn::PromoteTo(kWords, hn::LoadU(kElements, from + i));
      const auto high = hn::ShiftLeft<16>(kPairs ? hn::PromoteTo(kWords, hn::LoadU(kElements, second + i)) : first);
      hn::StoreU(kPairs ? hn::Or(high, first) : high, kWords, to + i);
    }
  }
}

// Eight steps at a time fill whole cache lines of each panel, and read few enough rows to be prefetched.
template <class Element, bool kPairs, int kWidth>
void pack_across(const Element* data, int64_t depth_stride, int64_t lines, int64_t whole_steps, int64_t steps,
                 Word* panels) {
  const int64_t step_stride = depth_stride * (kPairs ? 2 : 1);
  for (int64_t first = 0; first < whole_steps; first += 8) {
    for (int64_t line = 0; line < lines; line += kWidth) {
      for (int64_t step = first; step < std::min(first + 8, whole_steps); ++step) {
        const Element* from = data + step * step_stride + line;
        for (size_t i = 0; i < kWidth; i += 64 / sizeof(Element)) {
          hwy::Prefetch(from + 8 * step_stride + i);
          if constexpr (kPairs) hwy::Prefetch(from + 8 * step_stride + depth_stride + i);
        }
        copy_step<Element, kPairs, kWidth>(from, from + depth_stride, panels + line * steps + step * kWidth);
      }
    }
  }
}

// In squares of a cache line each way, which power-of-two strides cannot push out of the cache half used.
template <int kWidth>
void pack_transposing(const char* data, int64_t line_bytes, int64_t lines, int64_t whole_steps, int64_t steps,
                      Word* panels) {
  constexpr int64_t kSide = 16, kLines = std::min<int64_t>(kSide, kWidth);
  for (int64_t first_line = 0; first_line < lines; first_line += kLines) {
    Word* panel = panels + first_line / kWidth * kWidth * steps + first_line % kWidth;
    for (int64_t first = 0; first < whole_steps; first += kSide) {
      for (int64_t line = 0; line < kLines; line += 4) {
        const char* from = data + (first_line + line) * line_bytes;
        for (int64_t step = first; step < std::min(first + kSide, whole_steps); step += 4) {
          hwy::Prefetch(from + (kLines + step / 4 % 4) * line_bytes + first * sizeof(Word));
          transpose_four(from + step * sizeof(Word), line_bytes, panel + step * kWidth + line, kWidth);
        }
      }
    }
  }
}

// A panel's first words each hold two steps in bf16. From the last, so that none is overwritten unread.
template <int kWidth>
void widen_pairs(Word* panel, int64_t pairs) {
  for (int64_t pair = pairs - 1; pair >= 0; --pair) {
    Word both[kWidth];
    std::copy_n(panel + pair * kWidth, kWidth, both);
    for (int i = 0; i < kWidth; ++i) panel[2 * pair * kWidth + i] = both[i] << 16;
    for (int i = 0; i < kWidth; ++i) panel[(2 * pair + 1) * kWidth + i] = both[i] & 0xffff0000;
  }
}

template <class Element, bool kPairs, int kWidth>
void pack_elements(const Lines& source, int64_t lines, int64_t depth, Word* panels) {
  constexpr int kPerWord = kPairs ? 2 : 1;
  const auto* data = static_cast<const Element*>(source.data);
  const int64_t line_stride = source.line_stride, depth_stride = source.depth_stride, steps = ceil_div(depth, kPerWord);
  // The whole panels and whole words that a fast loop does.
  int64_t fast_lines = lines / kWidth * kWidth, fast_steps = depth / kPerWord;
  if (line_stride == 1) {
    pack_across<Element, kPairs, kWidth>(data, depth_stride, fast_lines, fast_steps, steps, panels);
  } else if (depth_stride == 1 && sizeof(Element) * kPerWord == sizeof(Word) && kWidth % 4 == 0) {
    fast_steps = fast_steps / 4 * 4;
    pack_transposing<kWidth>(static_cast<const char*>(source.data), line_stride * size_of(source.dtype), fast_lines,
                             fast_steps, steps, panels);
  } else if (depth_stride == 1 && kWidth % 4 == 0) {
    fast_steps = fast_steps / 8 * 8;
    for (int64_t line = 0; line < fast_lines; line += kWidth) {
      pack_transposing<kWidth>(static_cast<const char*>(source.from(line, 0).data), line_stride * 2, kWidth,
                               fast_steps / 2, steps, panels + line * steps);
      widen_pairs<kWidth>(panels + line * steps, fast_steps / 2);
    }
  } else {
    fast_lines = 0;
  }
  if (lines % kWidth != 0) std::fill_n(panels + lines / kWidth * kWidth * steps, kWidth * steps, 0);
  for (int64_t line = fast_steps == steps ? fast_lines : 0; line < lines; ++line) {
    Word* to = panels + line / kWidth * kWidth * steps + line % kWidth;
    for (int64_t step = line < fast_lines ? fast_steps : 0; step < steps; ++step) {
      to[step * kWidth] = word_at<Element, kPairs>(data + line * line_stride + step * kPerWord * depth_stride,
                                                   depth_stride, step * kPerWord + 1 < depth);
    }
  }
}

template <bool kPairs, int kWidth>
void pack(const Lines& source, int64_t lines, int64_t depth, Word* panels) {
  if (source.dtype == DType::bf16) return pack_elements<uint16_t, kPairs, kWidth>(source, lines, depth, panels);
  pack_elements<Word, false, kWidth>(source, lines, depth, panels);
}

template <class Element, bool kPairs, int kWidth>
void gather_elements(const void* const* by_depth, int64_t lines, int64_t steps, Word* panels) {
  for (int64_t step = 0; step < steps; ++step, by_depth += kPairs ? 2 : 1) {
    const auto *first = static_cast<const Element*>(by_depth[0]),
               *second = static_cast<const Element*>(by_depth[kPairs]);
    for (int64_t line = 0; line < lines; line += kWidth)
      copy_step<Element, kPairs, kWidth>(first + line, second + line, panels + line * steps + step * kWidth);
  }
}

template <bool kPairs, int kWidth>
void pack_gathered(const void* const* by_depth, DType dtype, int64_t lines, int64_t steps, Word* panels) {
  if (dtype == DType::bf16) return gather_elements<uint16_t, kPairs, kWidth>(by_depth, lines, steps, panels);
  gather_elements<Word, false, kWidth>(by_depth, lines, steps, panels);
}

// ---- Products ----

template <bool kPairs>
HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
  if constexpr (!kPairs) return hn::MulAdd(a, b, sum);
  const hn::Repartition<hwy::bfloat16_t, Floats> pairs;
  Vector odd = hn::Zero(kFloats);
  sum = hn::ReorderWidenMulAccumulate(kFloats, hn::BitCast(pairs, a), hn::BitCast(pairs, b), sum, odd);
  return HWY_NATIVE_DOT_BF16 ? sum : hn::Add(sum, odd);
}

HWY_INLINE Vector broadcast(const Word* word) {
  float value;
  std::memcpy(&value, word, sizeof(value));
  return hn::Set(kFloats, value);
}

// How the left operand lies: in rows along the depth, packed, or with its rows side by side and its steps far apart.
enum class Left : uint8_t { rows, packed, across };

template <DType kType, int kRows, int kVectors>
HWY_INLINE void store_sums(const Vector (&sums)[kRows][kVectors], const Strip& s, int64_t column) {
  HWY_UNROLL(8) for (int i = 0; i < kRows; ++i) {
    HWY_UNROLL(8) for (int j = 0; j < kVectors; ++j) store(sums[i][j], s.to, i * s.to_row + column + j * kLanes, kType);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void finish_tile(Vector (&sums)[kRows][kVectors], const Strip& s, int64_t column) {
  if (s.from != nullptr) {
    const float* from = s.from + column;
    HWY_UNROLL(8) for (int i = 0; i < kRows; ++i, from += s.from_row) {
      HWY_UNROLL(8)
      for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Add(sums[i][j], hn::LoadU(kFloats, from + j * kLanes));
    }
  }
  s.to_dtype == DType::f32 ? store_sums<DType::f32>(sums, s, column) : store_sums<DType::bf16>(sums, s, column);
}

// One panel. A left operand that lies across is copied to `packed` on the way, while the multipliers are busy.
template <bool kPairs, int kVectors, Left kLeft, int kRows>
HWY_INLINE void multiply_tile(const Strip& s, const Word* left, const Word* panel, int64_t column, Word* packed) {
  constexpr int kColumns = kVectors * kLanes;
  Vector sums[kRows][kVectors];
  const Word* rows[kRows];
  const int64_t element_bytes = s.to_dtype == DType::f32 ? 4 : 2;
  HWY_UNROLL(8) for (int i = 0; i < kRows; ++i) {
    HWY_UNROLL(8) for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(kFloats);
    const char* to = static_cast<char*>(s.to) + (i * s.to_row + column) * element_bytes;
    for (int byte = 0; byte < kColumns * 4; byte += 64) hwy::Prefetch(to + byte);
    rows[i] = left + i * (kLeft == Left::rows ? s.left_row : 1);
    // Hides how the pointers are related, or the compiler derives each from the last, at an addition a load.
    if constexpr (kLeft == Left::rows) asm("" : "+r"(rows[i]));
  }
  const int64_t steps = s.steps, left_step = kLeft == Left::rows ? 1 : kLeft == Left::packed ? kStripRows : s.left_step;
  const auto* right = reinterpret_cast<const float*>(panel);
  HWY_UNROLL(4) for (int64_t step = 0; step < steps; ++step, right += kColumns) {
    Vector b[kVectors];
    HWY_UNROLL(8) for (int j = 0; j < kVectors; ++j) b[j] = hn::LoadU(kFloats, right + j * kLanes);
    HWY_UNROLL(8) for (int i = 0; i < kRows; ++i) {
      const Vector a = broadcast(rows[i] + step * left_step);
      HWY_UNROLL(8) for (int j = 0; j < kVectors; ++j) sums[i][j] = multiply_add<kPairs>(a, b[j], sums[i][j]);
    }
    if constexpr (kLeft == Left::across)
      std::memcpy(packed + step * kStripRows, left + step * left_step, kRows * sizeof(Word));
  }
  finish_tile(sums, s, column);
}

// Every panel of the strip. Its columns must be whole panels. Each panel fetches a share of what later strips will read
// of the left operand, whose first reading would otherwise wait for memory.
template <bool kPairs, int kVectors, Left kLeft, int kRows>
void multiply_panels(const Strip& strip) {
  constexpr int kColumns = kVectors * kLanes;
  constexpr int64_t kLineWords = 16;
  const Strip s = strip;
  const Word* panel = s.right;
  const int64_t share = s.fetches_ahead ? ceil_div(s.steps * kColumns, std::max<int64_t>(s.columns, 1)) : 0;
  Word packed[kLeft == Left::across ? kMostStripSteps * kStripRows : 1];
  int64_t fetched = 0;
  for (int64_t column = 0; column < s.columns; column += kColumns, panel += s.right_panel) {
    const int64_t end = std::min(fetched + share, s.steps);
    if constexpr (kLeft == Left::across) {
      // Into the second-level cache: at a power-of-two stride, they would evict each other from the first.
      for (; fetched < end; ++fetched) __builtin_prefetch(s.left + fetched * s.left_step + 4 * kStripRows, 0, 2);
      column == 0 ? multiply_tile<kPairs, kVectors, Left::across, kRows>(s, s.left, panel, column, packed)
                  : multiply_tile<kPairs, kVectors, Left::packed, kRows>(s, packed, panel, column, nullptr);
    } else {
      for (; kLeft == Left::rows && fetched < end; fetched += kLineWords) {
        HWY_UNROLL(8) for (int i = 0; i < kRows; ++i) hwy::Prefetch(s.left + (kRows + i) * s.left_row + fetched);
      }
      multiply_tile<kPairs, kVectors, kLeft, kRows>(s, s.left, panel, column, nullptr);
    }
  }
}

template <bool kPairs, int kVectors, Left kLeft>
constexpr std::array kByRows{multiply_panels<kPairs, kVectors, kLeft, 1>, multiply_panels<kPairs, kVectors, kLeft, 2>,
                             multiply_panels<kPairs, kVectors, kLeft, 3>, multiply_panels<kPairs, kVectors, kLeft, 4>,
                             multiply_panels<kPairs, kVectors, kLeft, 5>, multiply_panels<kPairs, kVectors, kLeft, 6>};

template <bool kPairs, int kVectors>
auto kernel_for(const Strip& strip) {
  if (strip.left_step == 1) return kByRows<kPairs, kVectors, Left::rows>[strip.rows - 1];
  if (strip.left_step != kStripRows) return kByRows<kPairs, kVectors, Left::across>[strip.rows - 1];
  return kByRows<kPairs, kVectors, Left::packed>[strip.rows - 1];
}

template <bool kPairs, int kVectors>
void multiply(const Strip& strip) {
  constexpr int kColumns = kVectors * kLanes;
  const auto kernel = kernel_for<kPairs, kVectors>(strip);
  const int64_t rest = strip.columns % kColumns, whole = strip.columns - rest;
  if (rest == 0) return kernel(strip);
  Strip part = strip;
  part.columns = whole;
  kernel(part);
  float edge[kStripRows][kColumns];
  kernel({strip.rows, kColumns, strip.steps, strip.left, strip.left_row, strip.left_step,
          strip.right + whole / kColumns * strip.right_panel, 0, nullptr, 0, edge, kColumns});
  for (int64_t i = 0; i < strip.rows; ++i) {
    for (int64_t j = 0; strip.from != nullptr && j < rest; ++j)
      edge[i][j] += strip.from[i * strip.from_row + whole + j];
    convert(edge[i], DType::f32, static_cast<char*>(strip.to) + (i * strip.to_row + whole) * size_of(strip.to_dtype),
            strip.to_dtype, rest);
  }
}

// Where a tile's lines and sums lie. Its columns are `spread` apart.
struct DotTile {
  int64_t left_stride, right_stride, depth, sums_row, spread;
};

// Of kRows lines with kColumns others, which are streamed from memory side by side.
template <class OfLeft, class Element, bool kPairs, int kRows, int kColumns>
void dot_tile(const OfLeft* left, const Element* right, const DotTile& given, float* sums) {
  constexpr int64_t kStep = kPairs ? 2 * kLanes : kLanes, kAhead = 2048 / sizeof(Element);
  const auto load = [](const auto* from) HWY_ATTR {
    if constexpr (sizeof(*from) == sizeof(float) || kPairs) {
      return hn::BitCast(kFloats,
                         hn::LoadU(hn::Repartition<uint8_t, Floats>(), reinterpret_cast<const uint8_t*>(from)));
    } else {
      return hn::PromoteTo(kFloats, hn::LoadU(kHalves, from));
    }
  };
  const DotTile tile = given;
  const int64_t stride = tile.right_stride * tile.spread;
  Vector totals[kRows][kColumns];
  HWY_UNROLL(4) for (auto& row : totals) std::ranges::fill(row, hn::Zero(kFloats));
  int64_t k = 0;
  for (; k + kStep <= tile.depth; k += kStep) {
    Vector a[kRows];
    HWY_UNROLL(4) for (int i = 0; i < kRows; ++i) a[i] = load(left + i * tile.left_stride + k);
    HWY_UNROLL(4) for (int j = 0; j < kColumns; ++j) {
      hwy::Prefetch(right + j * stride + k + kAhead);
      const Vector b = load(right + j * stride + k);
      HWY_UNROLL(4) for (int i = 0; i < kRows; ++i) totals[i][j] = multiply_add<kPairs>(a[i], b, totals[i][j]);
    }
  }
  HWY_UNROLL(4) for (int i = 0; i < kRows; ++i) {
    HWY_UNROLL(4)
    for (int j = 0; j < kColumns; ++j) sums[i * tile.sums_row + j * tile.spread] = hn::ReduceSum(kFloats, totals[i][j]);
  }
  for (; k < tile.depth; ++k) {
    for (int i = 0; i < kRows; ++i) {
      for (int j = 0; j < kColumns; ++j) {
        sums[i * tile.sums_row + j * tile.spread] += hwy::ConvertScalarTo<float>(left[i * tile.left_stride + k]) *
                                                     hwy::ConvertScalarTo<float>(right[j * stride + k]);
      }
    }
  }
}

template <class OfLeft, class Element, bool kPairs, int kColumns>
void dot_columns(const Lines& left, int64_t rows, const void* right, const DotTile& tile, float* sums) {
  constexpr int kRows = kLanes >= 16 ? 4 : 2;
  for (int64_t row = 0; row < rows; row += row + kRows <= rows ? kRows : 1) {
    const auto dot = row + kRows <= rows ? dot_tile<OfLeft, Element, kPairs, kRows, kColumns>
                                         : dot_tile<OfLeft, Element, kPairs, 1, kColumns>;
    dot(static_cast<const OfLeft*>(left.from(row, 0).data), static_cast<const Element*>(right), tile,
        sums + row * tile.sums_row);
  }
}

// Each of four streams runs through a quarter of the columns. Few and long streams get the most from memory.
template <class OfLeft, class Element, bool kPairs>
void dot_all(const Lines& left, int64_t rows, const Lines& right, int64_t columns, int64_t depth, float* sums) {
  constexpr int kStreams = 4;
  const DotTile tile{left.line_stride, right.line_stride, depth, columns, columns / kStreams};
  for (int64_t column = 0; column < tile.spread; ++column)
    dot_columns<OfLeft, Element, kPairs, kStreams>(left, rows, right.from(column, 0).data, tile, sums + column);
  for (int64_t column = kStreams * tile.spread; column < columns; ++column)
    dot_columns<OfLeft, Element, kPairs, 1>(left, rows, right.from(column, 0).data, tile, sums + column);
}

template <bool kPairs>
void dots(const Lines& left, int64_t rows, const Lines& right, int64_t columns, int64_t depth, float* sums) {
  if (right.dtype == DType::f32) return dot_all<float, float, false>(left, rows, right, columns, depth, sums);
  if (left.dtype == DType::f32) return dot_all<float, hwy::bfloat16_t, false>(left, rows, right, columns, depth, sums);
  dot_all<hwy::bfloat16_t, hwy::bfloat16_t, kPairs>(left, rows, right, columns, depth, sums);
}

template <bool kPairs>
double spin(int64_t rounds) {
  constexpr int kChains = kLanes >= 16 ? 24 : 12;  // Enough to keep every unit busy.
  volatile float opaque = 0;
  const Vector zero = hn::Set(kFloats, opaque);
  Vector sums[kChains];
  HWY_UNROLL(24) for (Vector& sum : sums) sum = hn::Set(kFloats, opaque);
  for (int64_t round = 0; round < rounds; ++round) {
    HWY_UNROLL(24)
    for (Vector& sum : sums) sum = multiply_add<kPairs>(HWY_NATIVE_FMA ? zero : sum, zero, sum);
  }
  HWY_UNROLL(24) for (const Vector& sum : sums) opaque = hn::ReduceSum(kFloats, sum);
  return static_cast<double>(rounds) * kChains * kLanes * (kPairs ? 4 : 2);
}

// ---- Depthwise convolution ----

// The sums from number `first` on.
template <int kCount>
void slide_some(const Slide& given, int64_t first) {
  const Slide s = given;
  const int64_t next = s.next * kCell;
  for (int lane = 0; lane < kCell; lane += kLanes) {
    Vector sums[kCount];
    HWY_UNROLL(8) for (Vector& sum : sums) sum = hn::Zero(kFloats);
    const float* fixed = s.fixed + lane;
    for (int64_t row = 0; row < s.rows; ++row) {
      const float* moving = s.moving + first * next + row * s.row * kCell + lane;
      for (int64_t column = 0; column < s.columns; ++column, moving += s.column * kCell, fixed += kCell) {
        const Vector factor = hn::LoadU(kFloats, fixed);
        HWY_UNROLL(8)
        for (int i = 0; i < kCount; ++i) sums[i] = hn::MulAdd(hn::LoadU(kFloats, moving + i * next), factor, sums[i]);
      }
    }
    HWY_UNROLL(8) for (int i = 0; i < kCount; ++i) {
      float* to = s.sums + (first + i) * kCell + lane;
      hn::StoreU(s.adds ? hn::Add(sums[i], hn::LoadU(kFloats, to)) : sums[i], kFloats, to);
    }
  }
}

void slide(const Slide& s) {
  constexpr std::array kByCount{slide_some<1>, slide_some<2>, slide_some<3>, slide_some<4>,
                                slide_some<5>, slide_some<6>, slide_some<7>, slide_some<8>};
  const int64_t most = ceil_div(s.count, ceil_div(s.count, std::ssize(kByCount)));
  for (int64_t first = 0; first < s.count; first += most) kByCount[std::min(most, s.count - first) - 1](s, first);
}

// ---- Softmax ----

// For x up to 87; a NaN passes through.
HWY_INLINE Vector exponential(Vector x) {
  const Vector shifted = hn::MulAdd(x, hn::Set(kFloats, 1.44269504F), hn::Set(kFloats, 0x1.8p23F + 127));
  const Vector n = hn::Sub(shifted, hn::Set(kFloats, 0x1.8p23F + 127));
  const Vector r = hn::MulAdd(n, hn::Set(kFloats, 2.12194440e-4F), hn::NegMulAdd(n, hn::Set(kFloats, 0.693359375F), x));
  Vector series = hn::Set(kFloats, 1.0F / 720);
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = hn::MulAdd(series, r, hn::Set(kFloats, term));
  const Vector power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(kFloats, -87.0F)), hn::Mul(series, power));
}

template <DType kFormat>
void softmax(const ScoreRow& given, float& largest, float& sum, float* out, int64_t out_count) {
  const ScoreRow row = given;
  const Vector scale = hn::Set(kFloats, row.scale);
  Vector top = hn::Set(kFloats, largest);
  for (int64_t j = 0; j < row.count; j += kLanes)
    top = hn::Max(hn::Mul(hn::LoadU(kFloats, row.scores + j), scale), top);
  top = hn::MaxOfLanes(kFloats, top);
  Vector total = hn::Zero(kFloats);
  for (int64_t j = 0; j < row.count; j += kLanes) {
    const Vector weight = exponential(hn::Sub(hn::Mul(hn::LoadU(kFloats, row.scores + j), scale), top));
    total = hn::Add(total, weight);
    store(weight, row.weights, j, kFormat);
  }
  const Vector shrink = exponential(hn::Sub(hn::Set(kFloats, largest), top));
  sum = sum * hn::GetLane(shrink) + hn::ReduceSum(kFloats, total);
  largest = hn::GetLane(top);
  for (int64_t j = 0; j < out_count; j += kLanes)
    hn::StoreU(hn::Mul(hn::LoadU(kFloats, out + j), shrink), kFloats, out + j);
}

template <DType kFormat>
void softmax_gradient(const ScoreRow& given, float log_sum, const float* d_weights, float mean, void* d_scores) {
  const ScoreRow row = given;
  const Vector scale = hn::Set(kFloats, row.scale), shift = hn::Set(kFloats, log_sum), centre = hn::Set(kFloats, mean);
  for (int64_t j = 0; j < row.count; j += kLanes) {
    const Vector weight = exponential(hn::Sub(hn::Mul(hn::LoadU(kFloats, row.scores + j), scale), shift));
    store(weight, row.weights, j, kFormat);
    store(hn::Mul(hn::Mul(weight, scale), hn::Sub(hn::LoadU(kFloats, d_weights + j), centre)), d_scores, j, kFormat);
  }
}

template <bool kPairs, int kColumns>
Simd make_simd() {
  constexpr DType kFormat = kPairs ? DType::bf16 : DType::f32;
  return {kColumns,
          kFormat,
          pack<kPairs, kStripRows>,
          pack<kPairs, kColumns>,
          pack_gathered<kPairs, kColumns>,
          multiply<kPairs, kColumns / kLanes>,
          dots<kPairs>,
          slide,
          convert,
          softmax<kFormat>,
          softmax_gradient<kFormat>,
          spin<kPairs>};
}

}  // namespace

// With 32 registers a tile is 6 by 4 vectors; with 16, 6 by 2.
Isa make_isa(const char* name, const char* march) {
  constexpr int kColumns = kLanes * (kLanes >= 16 ? 4 : 2);
  return {name, march, kLanes, make_simd<false, kColumns>(), make_simd<HWY_NATIVE_DOT_BF16 != 0, kColumns>()};
}

#if HWY_TARGET == HWY_SSE2
Isa make_emulated_isa() { return {"avx512-emulated", "x86-64-v2", 16, make_simd<false, 64>(), make_simd<true, 64>()}; }
#endif

}  // namespace scoria::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace scoria::cpu {

std::vector<Isa> supported_isas() {
  const int64_t targets = hwy::SupportedTargets();
  std::vector<Isa> isas;
  if ((targets & HWY_AVX3_DL) != 0 && __builtin_cpu_supports("avx512bf16"))
    isas.push_back(N_AVX3_ZEN4::make_isa("avx512-bf16", "x86-64-v4"));
  if ((targets & HWY_AVX3) != 0) isas.push_back(N_AVX3::make_isa("avx512", "x86-64-v4"));
  if ((targets & HWY_AVX2) != 0) isas.push_back(N_AVX2::make_isa("avx2", "x86-64-v3"));
  if (!__builtin_cpu_supports("sse4.2")) refuse("this processor lacks SSE4.2, the least that Scoria runs on");
  isas.push_back(N_SSE2::make_isa("sse4", "x86-64-v2"));
  isas.push_back(N_SSE2::make_emulated_isa());
  return isas;
}

Isa chosen_isa() {
  const auto wanted = environment_variable("SCORIA_CPU_ISA");
  std::vector<std::string> names;
  for (const Isa& isa : supported_isas()) {
    if (!wanted || isa.name == *wanted) return isa;
    names.push_back(isa.name);
  }
  refuse("SCORIA_CPU_ISA is '{}'; this processor runs {}", *wanted, fmt::join(names, ", "));
}

}  // namespace scoria::cpu
#endif
