// A word is two 16-bit integers, and one instruction gives the dot product of two words in each lane. Its sum needs a
// second instruction, and both compete for the multipliers' ports. Winograd's identity (1968) halves the products:
//
//   a0·b0 + a1·b1 = (a0 + b1)·(a1 + b0) − a0·a1 − b0·b1
//
// The last two terms each belong to one line, so they are summed as it is rounded. Sums wrap around, so only the true
// result must fit 32 bits. By Cauchy-Schwarz it does if both lines have norms below 2^15.5, and a + b fits 16 bits if
// no element reaches 2^14. A line's scale is the largest that keeps both bounds.
#include "engine/device/cpu/int16_product.h"

#include <algorithm>
#include <cmath>

// Highway compiles the rest of this file once for each instruction set.
#define HWY_DISABLED_TARGETS (~(HWY_SSE2 | HWY_AVX2 | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/cpu/int16_product.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace scoria::cpu::int16::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<int32_t> kWords;
constexpr hn::ScalableTag<int16_t> kShorts;
using Floats = hn::Vec<decltype(kFloats)>;
using Words = hn::Vec<decltype(kWords)>;

constexpr int64_t kLanes = hn::MaxLanes(kFloats), kPanelLines = 2 * kLanes, kTileRows = 4;
// A turn takes two words of each line. They hold the same lane of four consecutive vectors along the depth.
constexpr int64_t kGroup = 4 * kLanes, kMostTurns = kInt16Depth / 4;
// Lines of the left operand that are gathered together, where they lie side by side.
constexpr int64_t kGatheredLines = 64;

// Rounding adds at most sqrt(kInt16Depth) / 2 to a norm.
constexpr float kLargestNorm = 46300, kLargestElement = 16383;

// Rounded lines. Their words lie as [turn][word][line], or for a left operand along the depth as [line][word][turn].
struct Panel {
  int32_t offsets[kPanelLines];  // Minus each line's own term.
  float scales[kPanelLines];
  int32_t words[2 * kMostTurns * kPanelLines];
};
static_assert(sizeof(Panel) * (kMostInt16Columns / kPanelLines + 1) + sizeof(float) * kInt16Depth * kMostInt16Columns <=
              kInt16ScratchWords * sizeof(Word));

HWY_INLINE Words dot(Words a, Words b) {
  return hn::WidenMulPairwiseAdd(kWords, hn::BitCast(kShorts, a), hn::BitCast(kShorts, b));
}
HWY_INLINE Words add_shorts(Words a, Words b) {
  return hn::BitCast(kWords, hn::Add(hn::BitCast(kShorts, a), hn::BitCast(kShorts, b)));
}

// ---- Rounding ----

// In the sum of an integer and 1.5 * 2^23, the low bits are that integer's.
HWY_INLINE Words to_words(Floats low, Floats high, Floats factor) {
  const Floats shift = hn::Set(kFloats, 0x1.8p23F);
  const Words upper = hn::ShiftLeft<16>(hn::BitCast(kWords, hn::MulAdd(high, factor, shift)));
  return hn::BitCast(kWords,
                     hn::OddEven(hn::BitCast(kShorts, upper), hn::BitCast(kShorts, hn::MulAdd(low, factor, shift))));
}

struct Sizes {
  Floats largest, squares;

  HWY_INLINE void add(Floats x, Floats y) {
    largest = hn::Max(largest, hn::Max(hn::Abs(x), hn::Abs(y)));
    squares = hn::Add(squares, hn::MulAdd(x, x, hn::Mul(y, y)));
  }

  // Where squares leave f32's range, the largest element bounds the norm. A line that is not finite gets NaN.
  HWY_INLINE Floats scale() const {
    const auto in_range = hn::And(hn::Gt(largest, hn::Set(kFloats, 0x1p-40F)), hn::IsFinite(squares));
    const Floats of_norm = hn::IfThenElse(in_range, hn::Mul(hn::Sqrt(squares), hn::Set(kFloats, 1 / kLargestNorm)),
                                          hn::Mul(largest, hn::Set(kFloats, 16 / kLargestNorm)));
    static_assert(kInt16Depth == 16 * 16);
    const Floats least = hn::Max(hn::Mul(largest, hn::Set(kFloats, 1 / kLargestElement)), hn::Set(kFloats, 0x1p-126F));
    return hn::IfThenElse(hn::Or(hn::IsNaN(squares), hn::IsInf(largest)), hn::NaN(kFloats), hn::Max(of_norm, least));
  }
};

// From floats [depth][line].
void round_panel(const float* from, int64_t depth, Panel& panel) {
  const auto at = [&](int64_t step, int64_t line)
                      HWY_ATTR { return hn::LoadU(kFloats, from + step * kPanelLines + line); };
  const auto padded = [&](int64_t step, int64_t line)
                          HWY_ATTR { return step < depth ? at(step, line) : hn::Zero(kFloats); };
  Sizes sizes[2] = {};
  for (int64_t step = 0; step < depth; step += 2) {
    HWY_UNROLL(2) for (int j = 0; j < 2; ++j) sizes[j].add(at(step, j * kLanes), padded(step + 1, j * kLanes));
  }
  for (int64_t line = 0; line < kPanelLines; line += kLanes) {
    const Floats scale = sizes[line / kLanes].scale(), factor = hn::Div(hn::Set(kFloats, 1), scale);
    Words offset = hn::Zero(kWords);
    int32_t* to = panel.words + line;
    const auto round_group = [&](int64_t first, auto load) HWY_ATTR {
      HWY_UNROLL(8) for (int64_t step = first; step < first + kLanes; ++step, to += 2 * kPanelLines) {
        const Words a = to_words(load(step, line), load(step + kLanes, line), factor),
                    b = to_words(load(step + 2 * kLanes, line), load(step + 3 * kLanes, line), factor);
        hn::StoreU(a, kWords, to);
        hn::StoreU(b, kWords, to + kPanelLines);
        offset = hn::Sub(offset, dot(a, b));
      }
    };
    for (int64_t first = 0; first < depth; first += kGroup)
      first + kGroup <= depth ? round_group(first, at) : round_group(first, padded);
    hn::StoreU(offset, kWords, panel.offsets + line);
    hn::StoreU(scale, kFloats, panel.scales + line);
  }
}

// Lane i of the result combines all lanes of x[i].
template <class D, class Combine>
HWY_INLINE hn::Vec<D> fold_each(D d, hn::Vec<D> (&x)[kLanes], Combine combine) {
  HWY_UNROLL(4) for (int64_t count = kLanes / 2; count > 0; count /= 2) {
    HWY_UNROLL(4)
    for (int64_t i = 0; i < count; ++i)
      x[i] = combine(hn::ConcatEven(d, x[2 * i + 1], x[2 * i]), hn::ConcatOdd(d, x[2 * i + 1], x[2 * i]));
  }
  return x[0];
}

// From lines along a depth of whole groups. The last line is repeated to fill the panel.
void round_rows(const Lines& source, int64_t lines, int64_t depth, Panel& panel) {
  const auto line_at = [&](int64_t line) {
    return static_cast<const float*>(source.data) + std::min(line, lines - 1) * source.line_stride;
  };
  const auto add = [](auto a, auto b) HWY_ATTR { return hn::Add(a, b); };
  for (int64_t first = 0; first < lines; first += kLanes) {
    Floats largest[kLanes], squares[kLanes];
    for (int64_t i = 0; i < kLanes; ++i) {
      const float* from = line_at(first + i);
      Sizes sizes{};
      HWY_UNROLL(2)
      for (int64_t k = 0; k < depth; k += 2 * kLanes)
        sizes.add(hn::LoadU(kFloats, from + k), hn::LoadU(kFloats, from + k + kLanes));
      largest[i] = sizes.largest;
      squares[i] = sizes.squares;
    }
    const Floats scale = Sizes{fold_each(kFloats, largest, [](Floats a, Floats b) HWY_ATTR { return hn::Max(a, b); }),
                               fold_each(kFloats, squares, add)}
                             .scale();
    hn::StoreU(scale, kFloats, panel.scales + first);
    float factors[kLanes];
    hn::StoreU(hn::Div(hn::Set(kFloats, 1), scale), kFloats, factors);
    Words offsets[kLanes];
    for (int64_t i = 0; i < kLanes; ++i) {
      const float* from = line_at(first + i);
      const Floats factor = hn::Set(kFloats, factors[i]);
      int32_t* to = panel.words + (first + i) * 2 * kMostTurns;
      Words offset = hn::Zero(kWords);
      for (int64_t k = 0; k < depth; k += kGroup, to += kLanes) {
        const auto at = [&](int64_t part) HWY_ATTR { return hn::LoadU(kFloats, from + k + part * kLanes); };
        const Words a = to_words(at(0), at(1), factor), b = to_words(at(2), at(3), factor);
        hn::StoreU(a, kWords, to);
        hn::StoreU(b, kWords, to + kMostTurns);
        offset = hn::Sub(offset, dot(a, b));
      }
      offsets[i] = offset;
    }
    hn::StoreU(fold_each(kWords, offsets, add), kWords, panel.offsets + first);
  }
}

// ---- Products ----

// kTileRows of `left`, from `row`, by all of `right`.
template <bool kLeftInRows, bool kAdds>
HWY_INLINE void multiply_tile(const Panel& left, int64_t row, const Panel& right, int64_t turns, float* c,
                              int64_t c_row) {
  constexpr int64_t kNextRow = kLeftInRows ? 2 * kMostTurns : 1, kNextWord = kLeftInRows ? kMostTurns : kPanelLines,
                    kNextTurn = kLeftInRows ? 1 : 2 * kPanelLines;
  Words sums[kTileRows][2];
  HWY_UNROLL(4) for (int i = 0; i < kTileRows; ++i) {
    hwy::Prefetch(c + i * c_row);
    HWY_UNROLL(2)
    for (int j = 0; j < 2; ++j)
      sums[i][j] = hn::Add(hn::Set(kWords, left.offsets[row + i]), hn::LoadU(kWords, right.offsets + j * kLanes));
  }
  const int32_t *a = left.words + row * kNextRow, *b = right.words;
  for (const int32_t* end = b + turns * 2 * kPanelLines; b != end;) {
    HWY_UNROLL(4) for (int turn = 0; turn < 4; ++turn, a += kNextTurn, b += 2 * kPanelLines) {
      Words b0[2], b1[2];
      HWY_UNROLL(2) for (int j = 0; j < 2; ++j) {
        b0[j] = hn::LoadU(kWords, b + j * kLanes);
        b1[j] = hn::LoadU(kWords, b + kPanelLines + j * kLanes);
      }
      HWY_UNROLL(4) for (int i = 0; i < kTileRows; ++i) {
        const Words a0 = hn::Set(kWords, a[i * kNextRow]), a1 = hn::Set(kWords, a[i * kNextRow + kNextWord]);
        HWY_UNROLL(2) for (int j = 0; j < 2; ++j) {
          sums[i][j] = hn::Add(sums[i][j], dot(add_shorts(a0, b1[j]), add_shorts(a1, b0[j])));
          // Or the compiler reorders the integer sums, and runs out of registers.
          asm volatile("" : "+x"(sums[i][j].raw));
        }
      }
    }
  }
  HWY_UNROLL(4) for (int i = 0; i < kTileRows; ++i) {
    HWY_UNROLL(2) for (int j = 0; j < 2; ++j) {
      const Floats sum = hn::Mul(hn::ConvertTo(kFloats, sums[i][j]), hn::Set(kFloats, left.scales[row + i])),
                   scale = hn::LoadU(kFloats, right.scales + j * kLanes);
      float* to = c + i * c_row + j * kLanes;
      hn::StoreU(kAdds ? hn::MulAdd(sum, scale, hn::LoadU(kFloats, to)) : hn::Mul(sum, scale), kFloats, to);
    }
  }
}

// One panel of rows, which stays in the first-level cache while each panel of columns serves all of its tiles.
struct Sweep {
  const Panel *left, *right;
  int64_t right_stride;
  int64_t rows, columns, turns;
  float* c;
  int64_t c_row;
  // What the next sweep will round: so many pieces of memory, fetched a share with each tile.
  const char* ahead;
  int64_t pieces, piece_bytes, piece_stride;
};

template <bool kLeftInRows, bool kAdds>
void sweep(const Sweep& given) {
  const Sweep s = given;
  const int64_t tiles = ceil_div(s.columns, kPanelLines) * ceil_div(s.rows, kTileRows),
                share = ceil_div(s.pieces * ceil_div(s.piece_bytes, 64), tiles);
  int64_t piece = 0, byte = 0;
  for (int64_t column = 0; column < s.columns; column += kPanelLines) {
    const Panel& right = s.right[column / kPanelLines * s.right_stride];
    for (int64_t row = 0; row < s.rows; row += kTileRows) {
      for (int64_t i = 0; i < share && piece < s.pieces; ++i) {
        __builtin_prefetch(s.ahead + piece * s.piece_stride + byte, 0, 2);
        byte += 64;
        if (byte >= s.piece_bytes) byte = 0, ++piece;
      }
      float* c = s.c + row * s.c_row + column;
      if (row + kTileRows <= s.rows && column + kPanelLines <= s.columns) {
        multiply_tile<kLeftInRows, kAdds>(*s.left, row, right, s.turns, c, s.c_row);
        continue;
      }
      float edge[kTileRows][kPanelLines];
      multiply_tile<kLeftInRows, false>(*s.left, row, right, s.turns, edge[0], kPanelLines);
      for (int64_t i = 0; i < std::min(kTileRows, s.rows - row); ++i) {
        for (int64_t j = 0; j < std::min(kPanelLines, s.columns - column); ++j)
          c[i * s.c_row + j] = edge[i][j] + (kAdds ? c[i * s.c_row + j] : 0);
      }
    }
  }
}

int64_t count_blocks(int64_t depth) { return ceil_div(depth, kInt16Depth); }
int64_t block_depth(int64_t depth) { return round_up(ceil_div(depth, count_blocks(depth)), kGroup); }

void round_block(const Lines& b, int64_t columns, int64_t depth, const Simd& floats, Word* scratch, Panel* panels,
                 int64_t stride) {
  // Lines along the depth are gathered a panel at a time, which then stays in the first-level cache.
  const int64_t at_once = b.line_stride == 1 ? kMostInt16Columns : kPanelLines;
  for (int64_t column = 0; column < columns; column += kPanelLines) {
    if (column % at_once == 0)
      floats.pack_right(b.from(column, 0), std::min(at_once, columns - column), depth, scratch);
    round_panel(reinterpret_cast<const float*>(scratch) + column % at_once * depth, depth,
                panels[column / kPanelLines * stride]);
  }
}

int64_t panel_words(int64_t depth) { return count_blocks(depth) * int64_t{sizeof(Panel) / sizeof(Word)}; }

void round(const Lines& b, int64_t columns, int64_t depth, const Simd& floats, Word* scratch, Word* panels) {
  auto* block = reinterpret_cast<Panel*>(panels);
  for (int64_t start = 0; start < depth; start += block_depth(depth)) {
    round_block(b.from(0, start), columns, std::min(block_depth(depth), depth - start), floats, scratch, block++,
                count_blocks(depth));
  }
}

void multiply(const Int16Product& p, const Simd& floats, Word* scratch) {
  const auto* gathered = reinterpret_cast<const float*>(scratch);
  auto* left = reinterpret_cast<Panel*>(scratch + kInt16Depth * kMostInt16Columns);
  const bool is_rounded = p.rounded_b != nullptr;
  const int64_t right_stride = is_rounded ? count_blocks(p.depth) : 1;
  for (int64_t start = 0, block = 0; start < p.depth; start += block_depth(p.depth), ++block) {
    const int64_t depth = std::min(block_depth(p.depth), p.depth - start);
    if (!is_rounded) round_block(p.b.from(0, start), p.columns, depth, floats, scratch, left + 1, 1);
    const Panel* right = is_rounded ? reinterpret_cast<const Panel*>(p.rounded_b) + block : left + 1;
    const bool in_rows = p.a.depth_stride == 1 && depth % kGroup == 0, adds = p.adds || start > 0;
    const auto kernel =
        in_rows ? (adds ? sweep<true, true> : sweep<true, false>) : (adds ? sweep<false, true> : sweep<false, false>);
    for (int64_t row = 0; row < p.rows; row += kPanelLines) {
      const int64_t rows = std::min(kPanelLines, p.rows - row);
      Sweep next{left,
                 right,
                 right_stride,
                 rows,
                 p.is_lower ? std::min(p.columns, row + kPanelLines) : p.columns,
                 round_up(depth, kGroup) / 4,
                 p.c + row * p.c_row,
                 p.c_row};
      if (in_rows) {
        round_rows(p.a.from(row, start), rows, depth, *left);
        next.pieces = std::min(kPanelLines, p.rows - row - rows);
        next.ahead = static_cast<const char*>(p.a.from(row + rows, start).data);
        next.piece_bytes = depth * int64_t{sizeof(float)};
        next.piece_stride = p.a.line_stride * int64_t{sizeof(float)};
      } else {
        if (row % kGatheredLines == 0)
          floats.pack_right(p.a.from(row, start), std::min(kGatheredLines, p.rows - row), depth, scratch);
        round_panel(gathered + row % kGatheredLines * depth, depth, *left);
      }
      kernel(next);
    }
  }
}

}  // namespace

Int16Unit make_unit(const Simd& floats) { return {floats, multiply, round, panel_words}; }

}  // namespace scoria::cpu::int16::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace scoria::cpu {

Int16Unit int16_unit(const Isa& isa) {
  const bool has_avx2 = isa.march != "x86-64-v2";
  const std::vector<Isa> isas = supported_isas();
  const Simd& floats = std::ranges::find(isas, has_avx2 ? "avx2" : "sse4", &Isa::name)->f32;
  return has_avx2 ? int16::N_AVX2::make_unit(floats) : int16::N_SSE2::make_unit(floats);
}

}  // namespace scoria::cpu
#endif
