#pragma once

// A stretch of a line acts on the value before it as h -> A h + B, and such maps compose. So each thread first finds
// the map of its segment, then applies those of the earlier segments, and goes through its own again. With one segment
// it is the definition. Entries: x, the factors if it is linear, the result.

#include "common/call.h"
#include "common/maths.h"

enum class ScanKind : unsigned char { sum, max, linear };

struct Scan {
  long lines, length, inner;
  ScanKind kind;
  bool is_reversed;
  int lanes, segments;  // A workgroup has a thread for each segment of so many lines.
};

template <Scan S, class T>
INLINE T scanned(T before, T factor, T x) {
  if constexpr (S.kind == ScanKind::max) return maximum(V<T, 1>(before), V<T, 1>(x))[0];
  return S.kind == ScanKind::linear ? factor * before + x : (V<T, 1>(before) + V<T, 1>(x))[0];
}

template <class T, Scan S>
INLINE void scan(const Call& call) {
  constexpr bool kIsLinear = S.kind == ScanKind::linear;
  constexpr long kSegment = ceil_div(S.length, S.segments);
  const int lane = thread_index() % S.lanes, segment = thread_index() / S.lanes;
  const long line = long{call.group} * S.lanes + lane, base = line / S.inner * S.length * S.inner + line % S.inner;
  const long first = segment * kSegment, end = line < S.lines ? min(first + kSegment, S.length) : 0;
  const auto place = [&](long step) INLINED { return base + (S.is_reversed ? S.length - 1 - step : step) * S.inner; };
  const auto factor = [&](long step) INLINED {
    return kIsLinear && step > 0 ? call.operand<T>(1)[place(S.is_reversed ? step - 1 : step)] : T(1);
  };
  T value = 0;
  if constexpr (S.segments > 1) {
    struct Maps {
      T factors[S.lanes * S.segments], terms[S.lanes * S.segments];
    };
    SHARED(Maps, maps);
    T product = 1;
    _Pragma("unroll 4") for (long step = first; step < end; ++step) {
      const T x = call.operand<T>(0)[place(step)], own = factor(step);
      value = step == first ? x : scanned<S>(value, own, x);
      product *= own;
    }
    maps.factors[thread_index()] = product;
    maps.terms[thread_index()] = value;
    barrier();
    value = maps.terms[lane];
    for (int earlier = 1; earlier < segment; ++earlier)
      value = scanned<S>(value, maps.factors[earlier * S.lanes + lane], maps.terms[earlier * S.lanes + lane]);
  }
  _Pragma("unroll 4") for (long step = first; step < end; ++step) {
    const T x = call.operand<T>(0)[place(step)];
    value = step == 0 ? x : scanned<S>(value, factor(step), x);
    call.operand<T>(kIsLinear ? 2 : 1)[place(step)] = value;
  }
}
