#pragma once

// The scalar functions of generated kernels: Taylor series after range reduction, good to a few units in the last
// place. Results below the smallest normal float become zero. pow, sin and cos go through f64, so that they round as a
// C library's do.

#include "common/vectors.h"

// A NaN passes through these.
VECTOR V<T, N> maximum(V<T, N> a, V<T, N> b) { return (a > b) | is_nan(a) ? a : b; }
VECTOR V<T, N> minimum(V<T, N> a, V<T, N> b) { return (a < b) | is_nan(a) ? a : b; }
VECTOR V<T, N> relu(V<T, N> x) { return x < 0 ? V<T, N>(0) : x; }
VECTOR V<T, N> limit(V<T, N> x, T low, T high) {
  x = x < low ? V<T, N>(low) : x;
  return x > high ? V<T, N>(high) : x;
}
VECTOR V<T, N> sign(V<T, N> x) { return convert<T>((x < 0) - (x > 0)); }
LANES F<N> floor_divide(F<N> a, F<N> b) { return __builtin_elementwise_floor(a / b); }
VECTOR V<T, N> floor_divide(V<T, N> a, V<T, N> b) {
  const V<T, N> safe = (b == 0) | (b == -1) ? V<T, N>(1) : b, quotient = a / safe;
  return (b == 0) | (b == -1) ? a * b : quotient + ((quotient * safe != a) & ((a ^ b) < 0));
}

// By more places than there are, or by a negative number, all bits are shifted out.
VECTOR V<T, N> shift_left(V<T, N> a, V<T, N> b) {
  constexpr T kLast = 8 * sizeof(T) - 1;
  return (b & kLast) == b ? a << (b & kLast) : V<T, N>(0);
}
VECTOR V<T, N> shift_right(V<T, N> a, V<T, N> b) {
  constexpr T kLast = 8 * sizeof(T) - 1;
  return a >> ((b & kLast) == b ? b : V<T, N>(kLast));
}

// Totals are folded in halves, so their order is fixed.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define REDUCTION(Name, start, combined)             \
  template <class T, int N>                          \
  struct Name {                                      \
    V<T, N> value = start;                           \
    INLINE void add(V<T, N> x) { value = combined; } \
    INLINE void add_to(Name<T, 1>& total) {          \
      if constexpr (N <= 2) {                        \
        total.add(value[0]);                         \
        if constexpr (N == 2) total.add(value[1]);   \
      } else {                                       \
        Name<T, N / 2> half{value.lo};               \
        half.add(value.hi);                          \
        half.add_to(total);                          \
      }                                              \
    }                                                \
  };
// NOLINTEND(bugprone-macro-parentheses)
template <class T>
constexpr T kLowest = T(1) << (8 * sizeof(T) - 1);
template <>
constexpr float kLowest<float> = -kInfinity;
REDUCTION(Sum, T(0), value + x)
REDUCTION(Max, kLowest<T>, maximum(x, value))

// x = n ln 2 + r. Gives e^r - 1, and n in the bits of an exponent.
LANES F<N> reduce_exponential(F<N> x, I<N>& exponent) {
  const F<N> shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
  const F<N> r = (x - n * 0.693359375f) + n * 2.12194440e-4f, s = r * r;
  exponent = bits<int>(shifted) << 23;
  return r +
         s * ((0.5f + r * (1.0f / 6)) + s * ((1.0f / 24 + r * (1.0f / 120)) + s * (1.0f / 720 + r * (1.0f / 5040))));
}
LANES F<N> exponential(F<N> x) {
  I<N> exponent;
  const F<N> rest = reduce_exponential(limit(x, -87.0f, 89.0f), exponent);
  return bits<float>(exponent + (126 << 23)) * (2.0f * rest + 2.0f);
}
LANES F<N> exponential_less_one(F<N> x) {
  I<N> exponent;
  const F<N> rest = reduce_exponential(limit(x, -1.0f, 1.0f), exponent);
  return absolute(x) < 0.34f ? rest : exponential(x) - 1.0f;
}
LANES F<N> hyperbolic_tangent(F<N> x) {
  I<N> exponent;
  const F<N> rest = reduce_exponential(limit(x + x, -20.0f, 20.0f), exponent);
  const F<N> power = bits<float>(exponent + (127 << 23)), grown = power * rest + (power - 1.0f);
  return grown / (grown + 2.0f);
}
// x = 2^n m, with m near 1, and ln m = 2 artanh((m - 1) / (m + 1)).
template <class T, int N>
INLINE V<T, N> positive_logarithm(F<N> x) {
  I<N> code = bits<int>(x);
#ifdef KERNEL
  // Only a GPU keeps subnormal numbers. Such a number's code counts units of 2^-149.
  code = code < (1 << 23) ? bits<int>(convert<float>(code)) - (149 << 23) : code;
#endif
  const I<N> n = (code - 0x3f3504f3) >> 23;
  const V<T, N> m = convert<T>(bits<float>(code - (n << 23))), s = (m - T(1)) / (m + T(1));
  V<T, N> series = T(0);
  UNROLL
  for (int k = sizeof(T) == 4 ? 9 : 19; k > 0; k -= 2) series = series * (s * s) + T(2) / T(k);
  return convert<T>(n) * T(0.6931471805599453) + s * series;
}
LANES F<N> logarithm(F<N> x) {
  const F<N> special = x == 0 ? F<N>(-kInfinity) : x < 0 ? F<N>(kNan) : x;
  return (x > 0) & (x < kInfinity) ? positive_logarithm<float>(x) : special;
}
// 1 + x is rounded, and the quotient undoes that (Goldberg, 1991).
LANES F<N> logarithm_of_one_plus(F<N> x) {
  const F<N> sum = 1.0f + x;
  return (sum == 1.0f) | (x == kInfinity) ? x : logarithm(sum) * (x / (sum - 1.0f));
}
LANES F<N> power(F<N> base, F<N> y) {
  const F<N> size = absolute(base);
  const D<N> x = limit(convert<double>(y) * positive_logarithm<double>(size), -200.0, 200.0);
  const D<N> shifted = x * 1.4426950408889634 + 0x1.8p52, r = x - (shifted - 0x1.8p52) * 0.6931471805599453;
  D<N> series = 1.0;
  UNROLL
  for (int k = 12; k > 0; --k) series = series * (r * (1.0 / k)) + 1.0;
  F<N> result = convert<float>(series * bits<double>((bits<long>(shifted) + 1023) << 52));
  const I<N> is_extreme = (size == 0) | (size == kInfinity);
  result = is_extreme ? ((size == 0) == (y > 0) ? F<N>(0) : F<N>(kInfinity)) : result;
  const I<N> is_whole = __builtin_elementwise_floor(y) == y,
             is_even = __builtin_elementwise_floor(0.5f * y) * 2.0f == y;
  result = bits<int>(base) < 0 ? (is_even ? result : is_whole ? -result : is_extreme ? result : F<N>(kNan)) : result;
  const I<N> is_one = (y == 0) | (base == 1) | ((base == -1) & (absolute(y) == kInfinity));
  return is_one ? F<N>(1) : is_nan(base) | is_nan(y) ? F<N>(kNan) : result;
}
// The sine of x plus some quarter turns.
LANES F<N> sine(F<N> x, int quarters) {
  const D<N> turns = convert<double>(x) * 0.15915494309189535 + 0.25 * quarters;
  const D<N> halves = __builtin_elementwise_floor(2.0 * turns + 0.5), r = (2.0 * turns - halves) * 3.141592653589793;
  D<N> series = 1.0;
  UNROLL
  for (int k = 16; k > 0; k -= 2) series = 1.0 - series * (r * r * (1.0 / (k * (k + 1))));
  return convert<float>(__builtin_elementwise_floor(0.5 * halves) * 2.0 == halves ? r * series : -r * series);
}
// Near zero the Taylor series; beyond, formula 7.1.26 of Abramowitz and Stegun.
LANES F<N> error_function(F<N> x) {
  const F<N> s = x * x, t = 1.0f / (1.0f + 0.3275911f * absolute(x));
  const F<N> near =
      1.12837917f * x * (1.0f + s * (-1.0f / 3 + s * (0.1f + s * (-1.0f / 42 + s * (1.0f / 216 - s * (1.0f / 1320))))));
  const F<N> tail =
      t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  return s < 0.25f ? near : __builtin_elementwise_copysign(1.0f - tail * exponential(-s), x);
}

LANES U<N> mix(U<N> x) {
  x = (x ^ (x >> 16)) * 0x85ebca6bu;
  x = (x ^ (x >> 13)) * 0xc2b2ae35u;
  return x ^ (x >> 16);
}
LANES I<N> hash(I<N> key, I<N> counter) {
  return bits<int>(mix(mix(bits<unsigned>(counter) + 0x9e3779b9u) ^ bits<unsigned>(key)));
}
LANES F<N> unit(I<N> x) { return (convert<float>(bits<int>(bits<unsigned>(x) >> 9)) + 0.5f) * 0x1p-23f; }
