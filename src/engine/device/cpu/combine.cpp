#include "engine/device/cpu/combine.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace scoria::cpu {
namespace {

// A block's totals stay in registers.
constexpr int64_t kBlock = 32;
constexpr int64_t kTaskElements = 32768;

template <class T>
struct Sum {
  using Stored = T;
  static T load(T value) { return value; }
  static T store(T total) { return total; }
  static T join(T total, T value) { return total + value; }
};

// Rounded once, at the end.
struct Bf16Sum : Sum<float> {
  using Stored = uint16_t;
  static float load(uint16_t bits) { return from_bf16(bits); }
  static uint16_t store(float total) { return to_bf16(total); }
};

template <class T>
struct Maximum : Sum<T> {
  // A NaN wins.
  static T join(T total, T value) {
    return total >= value || __builtin_isnan(static_cast<float>(total)) ? total : value;
  }
};

template <class Rule, int64_t kCount>
void combine_block(std::span<const char* const> terms, char* result, int64_t at) {
  using Stored = Rule::Stored;
  std::array<decltype(Rule::load({})), kCount> totals;
  for (int64_t i = 0; i < kCount; ++i) totals[i] = Rule::load(reinterpret_cast<const Stored*>(terms[0])[at + i]);
  for (const char* term : terms.subspan(1)) {
    for (int64_t i = 0; i < kCount; ++i)
      totals[i] = Rule::join(totals[i], Rule::load(reinterpret_cast<const Stored*>(term)[at + i]));
  }
  for (int64_t i = 0; i < kCount; ++i) reinterpret_cast<Stored*>(result)[at + i] = Rule::store(totals[i]);
}

template <class Rule>
void combine(std::span<const char* const> terms, char* result, int64_t elements, ThreadPool& pool) {
  const int64_t tasks = std::clamp<int64_t>(elements / kTaskElements, 1, pool.threads());
  pool.parallel_for(tasks, [&](int64_t task, int) {
    int64_t at = part_start(elements, task, tasks);
    const int64_t end = part_start(elements, task + 1, tasks);
    for (; at + kBlock <= end; at += kBlock) combine_block<Rule, kBlock>(terms, result, at);
    for (; at < end; ++at) combine_block<Rule, 1>(terms, result, at);
  });
}

}  // namespace

Combine combiner_for(const CollectiveOp& op) {
  const bool is_maximum = op.kind == CollectiveKind::all_reduce_max;
  if (op.dtype == DType::f32) return is_maximum ? combine<Maximum<float>> : combine<Sum<float>>;
  // Integer sums wrap around.
  if (op.dtype == DType::i32) return is_maximum ? combine<Maximum<int32_t>> : combine<Sum<uint32_t>>;
  if (op.dtype == DType::i64 && !is_maximum) return combine<Sum<uint64_t>>;
  if (op.dtype == DType::bf16 && !is_maximum) return combine<Bf16Sum>;
  fail("ranks cannot take a {} of {}", is_maximum ? "maximum" : "sum", name_of(op.dtype));
}

}  // namespace scoria::cpu
