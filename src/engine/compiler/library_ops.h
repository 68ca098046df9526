#pragma once

// The operations that a device supplies itself, as opposed to generated kernels. Strides count elements.

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/graph/ops.h"

namespace scoria::inline compiler {

// Element (b, i, j) is at b * batch + i * row + j * column. Any stride may be 0.
struct MatrixLayout {
  int64_t batch = 0;
  int64_t row = 0;
  int64_t column = 1;
  int64_t alignment = 1;  // The first element's address is a multiple of this many elements.

  auto operator<=>(const MatrixLayout&) const = default;
};

// The places of a matmul's C, and of attention's d_q, which d_k and d_v follow.
constexpr int kProductOperand = 2, kFirstGradientOperand = 6;

// On a GPU: generated code that takes whole rows of an operation's result. See kernels/common/row_epilogue.h.
// Its operands and constants follow the operation's. The launch's last constants, one for each such epilogue, say
// whether to store that result too.
struct RowEpilogue {
  int result = 0;  // The operand.
  int64_t rows = 0, length = 0;
  int team = 1;
  int operands = 0;
  std::string text;
  int64_t bytes_moved = 0;  // Without the result.
  bool keeps_result = true;

  auto operator<=>(const RowEpilogue&) const = default;
};

// For each batch entry, C[m, n] = A[m, k] B[k, n], summed in f32. Operands: A, B, C.
// On a GPU a scratch follows, and then the epilogue's operands.
struct MatmulOp {
  int64_t batch = 1, m = 0, n = 0, k = 0;
  DType operands = DType::f32;  // f32 or bf16; on a GPU also f16.
  MatrixLayout a, b;
  DType output = DType::f32;  // f32 or bf16. C is dense and row-major.
  bool accumulate = false;    // C += A B. Only with an f32 output.
  bool symmetric = false;     // C equals its transpose, so a device may compute half of it.
  std::string epilogue;  // On a GPU: the body of a function that takes each vector of C. See kernels/common/matmul.h.
  bool keeps_product = true;         // False if only the epilogue reads C.
  DType right_float8 = DType::e4m3;  // B's type, where `operands` is one of the 8-bit floats.
  bool is_tf32 = false;              // On a GPU: f32 operands may keep only 10 bits of their fractions.
  bool is_int16 = false;             // On a CPU: f32 operands are rounded as engine/device/cpu/int16_product.h says.
  bool stays_f32 = false;            // Neither of those two may be chosen.
  std::vector<RowEpilogue> row_epilogues;  // At most one, and never beside `epilogue`.
  bool widens_b = false;                   // On a CPU: B lies in bf16, though the operands are f32.

  DType type_of_b() const { return widens_b ? DType::bf16 : operands; }
  auto operator<=>(const MatmulOp&) const = default;
};

// Products whose row counts are data. Operands: A, B, ends (i32 [batch], never falling), C, and on a GPU a scratch.
// Entry e of the batch has the rows from ends[e - 1] to ends[e] of A and of C, of which there are at most m. With
// `sums_rows` it has that part of the depth instead, of at most k. The ends alone place those, so their batch stride is
// 0.
struct GroupedMatmulOp {
  static constexpr int kEnds = 2;
  MatmulOp product;  // With no epilogue.
  bool sums_rows = false;
  int64_t usual_rows = 0;  // Of all entries together, for choosing a kernel.

  int64_t most_rows() const { return sums_rows ? product.k : product.m; }
  auto operator<=>(const GroupedMatmulOp&) const = default;
};

// Operands: the two of its role and the result, all dense, and on a GPU a scratch. Sums are f32.
struct ConvolutionOp {
  ConvolutionShape shape;
  DType operands = DType::f32;  // f32 or bf16; on a GPU also f16.
  DType output = DType::f32;    // That or f32.
  bool accumulate = false;      // Adds to the result. Only a weight gradient.
  int64_t alignment = 1;        // Of both operands.
  bool is_tf32 = false;         // As for a matmul.

  auto operator<=>(const ConvolutionOp&) const = default;
};

// Element (b, t, h, d) is at b * batch + t * position + h * head + d.
struct HeadsLayout {
  int64_t batch = 0, position = 0, head = 0;
  int64_t alignment = 1;

  auto operator<=>(const HeadsLayout&) const = default;
};

// out_i = sum over j of softmax_j(scale * q_i . k_j) v_j. Query head h reads key head h / (heads / key_heads).
// With `causal`, query i sits at position p = i + keys - queries and sees the keys j <= p, and with a window only
// those with j >= p - window. Causal attention has keys >= queries.
//
// Forward operands:  q, k, v, out, log_sum, scratch.
// Backward operands: q, k, v, out, log_sum, d_out, d_q, d_k, d_v, scratch.
// With `has_d_log_sum`, the gradient of log_sum follows the scratch.
// With `has_documents`, two dense i32 bounds come last: [batch, queries], the first key that each query may see, and
// [batch, keys], the last query that may see each key. Both describe one mask, and neither falls along a row.
// A query that sees no key gives zeros, and a log_sum below -1e29. log_sum is dense f32 [batch, heads, queries], as its
// gradient is: the natural log of the sum of exp(scale * q . k). All others have `dtype`. out, d_q, d_k and d_v are
// dense [batch, positions, heads, size], and the results are overwritten.
struct AttentionOp {
  bool backward = false;
  int64_t batch = 1, queries = 0, keys = 0, heads = 1, key_heads = 1;
  int64_t head_size = 0;   // Of q and k.
  int64_t value_size = 0;  // Of v and out.
  bool causal = false;
  int64_t window = -1;  // Negative: none.
  float scale = 1;
  DType dtype = DType::f32;  // f32 or bf16.
  HeadsLayout q, k, v, d_out;
  bool has_documents = false;
  bool has_d_log_sum = false;
  std::vector<RowEpilogue> row_epilogues;  // At most one for each gradient. A row is a head.

  auto operator<=>(const AttentionOp&) const = default;
};

// table[ids[i], :] += rows[i, :] in a fixed order. Ids outside the table are skipped.
// Operands: ids (i32 [count]), rows (dense [count, width]), table (dense f32 [table_rows, width]),
// and on a GPU a scratch.
struct ScatterAddOp {
  int64_t count = 0, width = 0, table_rows = 0;
  int64_t alignment = 1;    // Of the rows.
  bool is_max = false;      // The maximum takes the place of the sum.
  DType rows = DType::f32;  // On a GPU also bf16.

  // For the check of a GPU's kernels. The ids are enough for some to repeat, and for some to lie outside the table.
  double plain_work() const { return static_cast<double>(count * width) * static_cast<double>(table_rows); }
  int64_t trial_ids() const { return table_rows + 1; }
  auto operator<=>(const ScatterAddOp&) const = default;
};

// first[i] is the least j with ids[j] == ids[i]. Operands: ids, first (both i32 [count]), and on a GPU a scratch.
struct FirstOccurrenceOp {
  int64_t count = 0;

  double plain_work() const { return static_cast<double>(count) * static_cast<double>(count); }
  int64_t trial_ids() const { return count / 2 + 2; }
  auto operator<=>(const FirstOccurrenceOp&) const = default;
};

// For each row, the positions of its first `count` keys in sorted order, as ops::Argsort has it.
// Operands: keys (dense [rows, length]), positions (i32 [rows, count]), and on a GPU a scratch.
struct ArgsortOp {
  int64_t rows = 0, length = 0, count = 0;
  bool is_float = false, descends = false;

  double plain_work() const { return static_cast<double>(rows * length) * static_cast<double>(length); }
  int64_t trial_ids() const { return length; }
  auto operator<=>(const ArgsortOp&) const = default;
};

// ops::Scan along the middle axis of dense [outer, length, inner]. Operands: x, the factors if it is linear, the
// result.
struct ScanOp {
  int64_t outer = 0, length = 0, inner = 0;
  ScanKind kind = ScanKind::sum;
  bool is_reversed = false;
  DType dtype = DType::f32;

  auto operator<=>(const ScanOp&) const = default;
};

// destination[:, ids[i], :] = source[:, i, :], in the order of i. Ids outside the destination are skipped.
// Operands: ids (i32 [count]), source (dense [outer, count, inner]), destination (dense [outer, length, inner]).
struct IndexCopyOp {
  int64_t outer = 0, count = 0, length = 0, inner = 0;
  int64_t element_bytes = 4;

  double plain_work() const { return static_cast<double>(outer * length * inner) * static_cast<double>(count); }
  int64_t trial_ids() const { return length + 1; }
  auto operator<=>(const IndexCopyOp&) const = default;
};

// Where the part of one of `members` begins, when they share `units` out as evenly as can be.
constexpr int64_t part_start(int64_t units, int64_t member, int64_t members) { return units * member / members; }

// Starts an exchange among ranks, and does not wait for it. Operands: the input and the result, both dense. Until the
// WaitOp with its ticket, no launch writes the one or touches the other. The ranks' orders of starting must merge
// into one, across groups too, since a GPU runs its exchanges one after another.
struct CollectiveOp {
  CollectiveKind kind = CollectiveKind::all_reduce;
  DType dtype = DType::f32;  // Sums are of f32, bf16, i32 or i64.
  RankGroup group;
  int64_t units = 1, unit_elements = 1;  // The whole has their product. No member's part is empty.
  int ticket = 0;                        // Counts a function's collectives, from 0.
  int64_t experts = 0;  // Of an all-to-all, whose units are a member's own rows. The ends are its middle operand.

  int64_t elements() const { return units * unit_elements; }
  // In elements. `member` may be the group's size.
  int64_t start_of(int member) const { return part_start(units, member, group.size) * unit_elements; }
  auto operator<=>(const CollectiveOp&) const = default;
};

// Later launches see that collective done. Every one is waited for within its function. The operands are its own.
struct WaitOp {
  int ticket = 0;

  auto operator<=>(const WaitOp&) const = default;
};

struct GeneratedOp {
  int kernel = 0;  // Index into Plan::kernels.

  auto operator<=>(const GeneratedOp&) const = default;
};

using Operation = std::variant<GeneratedOp, MatmulOp, GroupedMatmulOp, ConvolutionOp, AttentionOp, ScatterAddOp,
                               FirstOccurrenceOp, ArgsortOp, ScanOp, IndexCopyOp, CollectiveOp, WaitOp>;

// Whether each device has kernels of its own for it.
template <class Kind>
constexpr bool kHasOwnKernels =
    !std::is_same_v<Kind, GeneratedOp> && !std::is_same_v<Kind, CollectiveOp> && !std::is_same_v<Kind, WaitOp>;

}  // namespace scoria::inline compiler
