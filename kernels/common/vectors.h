#pragma once

// Vectors and storage types, for the host and for every GPU. Kernels include no system header.

#if defined(__CUDA__) || defined(__HIP__)
#define INLINE inline __attribute__((device, always_inline))
#else
#define INLINE inline __attribute__((always_inline))
#endif
// After a lambda's parameters. A call that stays a call would put the arrays that it shares into memory.
#define INLINED __attribute__((always_inline))
#ifndef UNROLL
#define UNROLL _Pragma("unroll")
#endif
#define VECTOR              \
  template <class T, int N> \
  INLINE
#define LANES      \
  template <int N> \
  INLINE

// For positions. A GPU kernel whose tensors are small enough hides them with 32-bit types.
using Signed = long;
using Unsigned = unsigned long;
enum class Bf16 : unsigned short {};
enum class F16 : unsigned short {};
// A float, of which a matrix unit reads 10 bits of fraction.
enum class Tf32 : unsigned {};
enum class E4m3 : unsigned char {};
enum class E5m2 : unsigned char {};
enum class Bool : unsigned char {};
template <class T, int N>
using V = T __attribute__((ext_vector_type(N)));
template <int N>
using F = V<float, N>;
template <int N>
using D = V<double, N>;
template <int N>
using I = V<int, N>;
template <int N>
using U = V<unsigned, N>;
constexpr float kInfinity = __builtin_inff(), kNan = __builtin_nanf("");

template <class A, class B>
constexpr bool kIsSame = __is_same(A, B);
template <bool First, class A, class B>
struct Chosen {
  using Type = A;
};
template <class A, class B>
struct Chosen<false, A, B> {
  using Type = B;
};
template <bool First, class A, class B>
using Choice = typename Chosen<First, A, B>::Type;
template <class T>
concept Float8 = kIsSame<T, E4m3> || kIsSame<T, E5m2>;
template <class T>
constexpr T min(T a, T b) {
  return a < b ? a : b;
}
template <class T>
constexpr T max(T a, T b) {
  return a > b ? a : b;
}
constexpr long ceil_div(long a, long b) { return (a + b - 1) / b; }

template <class To, class T, int N>
INLINE V<To, N> convert(V<T, N> x) {
  // Clang 22 can loop for ever on widening a vector of one lane for AMD.
  if constexpr (N == 1) return static_cast<To>(x[0]);
  return __builtin_convertvector(x, V<To, N>);
}
template <class To, class T, int N>
INLINE V<To, N> bits(V<T, N> x) {
  return __builtin_bit_cast(V<To, N>, x);
}
template <int N, class T>
INLINE V<T, N> splat(T x) {
  return V<T, N>(x);
}
template <int N, class Lane>
INLINE auto each(Lane lane) {
  V<decltype(lane(0)), N> x;
  UNROLL
  for (int l = 0; l < N; ++l) x[l] = lane(l);
  return x;
}
template <int Count, class T, int N>
INLINE V<T, Count> part(V<T, N> x, int first) {
  return each<Count>([&](int l) -> T { return x[first + l]; });
}
LANES I<N> ramp() {
  return each<N>([](int l) { return l; });
}
VECTOR I<N> mask(V<T, N> x) {
  const I<N> result = convert<int>(x);
#ifdef __AMDGCN__
  // Left to itself, the compiler keeps each element's mask in scalar registers, and a few wide ones fill those.
  if constexpr (N >= 4) {
    return each<N>([&](int l) {
      int word = result[l];
      asm("" : "+v"(word));
      return word;
    });
  }
#endif
  return result;
}
VECTOR V<T, N> choose(I<N> condition, V<T, N> a, V<T, N> b) { return convert<T>(condition) != 0 ? a : b; }
LANES F<N> choose(I<N> condition, F<N> a, F<N> b) { return condition < 0 ? a : b; }
VECTOR V<T, N> absolute(V<T, N> x) { return __builtin_elementwise_abs(x); }
VECTOR auto is_nan(V<T, N> x) { return x != x; }  // NOLINT(misc-redundant-expression)
template <class To, int N>
INLINE V<To, N> truncate(F<N> x) {
  return convert<To>(absolute(x) < (sizeof(To) == 4 ? 0x1p31f : 0x1p63f) ? x : F<N>(0));
}

#if defined(__NVPTX__) || (defined(__AMDGCN__) && (defined(__gfx950__) || defined(__gfx1250__)))
#define ROUNDS_TO_BF16 1
LANES F<N> round_to_bf16(F<N> x) {
#ifdef __NVPTX__
  // Converting two numbers at once has a higher rate than one, but the compiler would part them.
  if constexpr (N > 1) {
    const auto pairs = each<N / 2>([&](int i) {
      auto pair = __builtin_bit_cast(unsigned, convert<__bf16>(part<2>(x, 2 * i)));
      asm("" : "+r"(pair));
      return pair;
    });
    return bits<float>(
        each<N>([&](int l) -> unsigned { return l % 2 == 0 ? pairs[l / 2] << 16 : pairs[l / 2] & ~0xffffu; }));
  }
#endif
  return convert<float>(convert<__bf16>(x));
}
#else
LANES F<N> round_to_bf16(F<N> x) {
  const U<N> u = bits<unsigned>(x);
  return is_nan(x) ? F<N>(kNan) : bits<float>((u + 0x7fffu + ((u >> 16) & 1u)) & 0xffff0000u);
}
#endif
#if defined(__NVPTX__) || defined(__AMDGCN__) || defined(__F16C__)
LANES F<N> round_to_f16(F<N> x) { return convert<float>(convert<_Float16>(x)); }
LANES F<N> from_f16(V<unsigned short, N> codes) { return convert<float>(bits<_Float16>(codes)); }
LANES V<unsigned short, N> to_f16(F<N> x) { return bits<unsigned short>(convert<_Float16>(x)); }
#else
LANES F<N> round_to_f16(F<N> x) {
  const F<N> size = absolute(x), power = bits<float>(bits<int>(x) & 0x7f800000);
  const F<N> shift = (power < 0x1p-14f ? F<N>(0x1p-14f) : power) * 0x1p13f;
  return __builtin_elementwise_copysign(size >= 65520.0f ? F<N>(kInfinity) : (size + shift) - shift, x);
}
LANES F<N> from_f16(V<unsigned short, N> codes) {
  const I<N> h = convert<int>(codes), size = h & 0x7fff;
  const I<N> normal = (size << 13) + (size >= 0x7c00 ? I<N>(224 << 23) : I<N>(112 << 23));
  return bits<float>((size < 0x400 ? bits<int>(convert<float>(size) * 0x1p-24f) : normal) | ((h >> 15) << 31));
}
// Of a number that has been rounded.
LANES V<unsigned short, N> to_f16(F<N> x) {
  const I<N> size = bits<int>(x) & 0x7fffffff;
  const I<N> normal = (size >> 13) - (size >= 0x7f800000 ? I<N>(224 << 10) : I<N>(112 << 10));
  const I<N> h = size < (113 << 23) ? truncate<int>(absolute(x) * 0x1p24f) : normal;
  return convert<unsigned short>(h | ((bits<int>(x) >> 16) & 0x8000));
}
#endif

template <Float8 T>
struct Float8Format {
  static constexpr bool kIsE4m3 = kIsSame<T, E4m3>;
  static constexpr int kDroppedBits = kIsE4m3 ? 20 : 21;  // Of an f32's fraction.
  static constexpr int kLargestCode = kIsE4m3 ? 0x7e : 0x7b, kLeastNormalCode = 1 << (23 - kDroppedBits);
  static constexpr float kLargest = kIsE4m3 ? 448 : 57344, kLeastNormal = kIsE4m3 ? 0x1p-6f : 0x1p-14f;
  // Between the bits of a normal number as an f32, and its code moved up by the dropped bits.
  static constexpr int kBias = __builtin_bit_cast(int, kLeastNormal) - (1 << 23);
};
#if defined(__gfx942__) || defined(__gfx950__) || defined(__GFX12__) || (defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890)
#define CONVERTS_FLOAT8 1
// The vendor's header has these, for four numbers in a word. They round to nearest, but need not saturate.
template <Float8 T>
INLINE unsigned narrow_four(F<4> x);
template <Float8 T>
INLINE F<4> widen_four(unsigned codes);
// gfx942's 8-bit floats have a bias that is larger by one, so there a number's code is that of its half.
#ifdef __gfx942__
constexpr float kFloat8Scale = 0.5f;
#else
constexpr float kFloat8Scale = 1;
#endif

template <Float8 T, int N>
INLINE F<N> saturated_and_scaled(F<N> x) {
  const F<N> largest = Float8Format<T>::kLargest;
  return (absolute(x) > largest ? __builtin_elementwise_copysign(largest, x) : x) * kFloat8Scale;
}
template <Float8 T, int N>
INLINE U<ceil_div(N, 4)> float8_words(F<N> x) {
  return each<ceil_div(N, 4)>(
      [&](int word) { return narrow_four<T>(each<4>([&](int l) -> float { return x[(4 * word + l) % N]; })); });
}
#endif

// To nearest, ties to even. It saturates, and a zero has no sign.
template <Float8 T, int N>
INLINE F<N> round_to_float8(F<N> x) {
#ifdef CONVERTS_FLOAT8
  const auto words = float8_words<T>(saturated_and_scaled<T>(x));
  return each<N>([&](int l) -> float { return widen_four<T>(words[l / 4])[l % 4]; }) / kFloat8Scale + 0.0f;
#else
  using Format = Float8Format<T>;
  const F<N> size = absolute(x) > Format::kLargest ? F<N>(Format::kLargest) : absolute(x);
  const F<N> power = bits<float>(bits<int>(size) & 0x7f800000);
  const F<N> shift = (power < Format::kLeastNormal ? F<N>(Format::kLeastNormal) : power) *
                     static_cast<float>(1 << Format::kDroppedBits);
  const F<N> shifted = size + shift;
  return x < 0 ? shift - shifted : shifted - shift;
#endif
}
template <class T, int N>
INLINE F<N> rounded(F<N> x) {
  if constexpr (kIsSame<T, Bf16>) return round_to_bf16(x);
  if constexpr (kIsSame<T, F16>) return round_to_f16(x);
  return x;
}

// `Aligned` counts the elements that the address is a multiple of. A GPU makes a wide access only if it knows that.
template <class T, int N, int Aligned>
struct alignas(min<long>(sizeof(T) * min(N, Aligned), 16)) Stored {
  T elements[N];
};
template <class T, int N, int Aligned = 1>
INLINE V<T, N> read(const void* p) {
  return __builtin_bit_cast(V<T, N>, *static_cast<const Stored<T, N, Aligned>*>(p));
}
template <int Aligned = 1, class T, int N>
INLINE void write(void* p, V<T, N> x) {
  *static_cast<Stored<T, N, Aligned>*>(p) = __builtin_bit_cast(Stored<T, N, Aligned>, x);
}

#define ACCESS                      \
  template <int N, int Aligned = 1> \
  INLINE
template <int N, int Aligned = 1, class T>
  requires(!Float8<T>)
INLINE V<T, N> load(T* p) {
  return read<T, N, Aligned>(p);
}
template <int N, int Aligned = 1, Float8 T>
INLINE F<N> load(T* p) {
  using Format = Float8Format<T>;
  const I<N> code = convert<int>(read<unsigned char, N, Aligned>(p)), size = code & 0x7f;
  const F<N> subnormal = convert<float>(size) * (Format::kLeastNormal / Format::kLeastNormalCode);
  const F<N> finite =
      size < Format::kLeastNormalCode ? subnormal : bits<float>((size << Format::kDroppedBits) + Format::kBias);
  const F<N> x = size <= Format::kLargestCode ? finite : size == 0x7c ? F<N>(kInfinity) : F<N>(kNan);
  return code == size ? x : -x;
}
ACCESS I<N> load(Bool* p) { return convert<int>(read<unsigned char, N, Aligned>(p)) != 0; }
ACCESS F<N> load(Bf16* p) { return bits<float>(convert<unsigned>(read<unsigned short, N, Aligned>(p)) << 16); }
ACCESS F<N> load(Tf32* p) { return bits<float>(read<unsigned, N, Aligned>(p)); }
ACCESS F<N> load(F16* p) { return from_f16(read<unsigned short, N, Aligned>(p)); }
#undef ACCESS

// A narrow value has been rounded by its cast, so storing it only drops zeros.
#define ACCESS                      \
  template <int Aligned = 1, int N> \
  INLINE
template <int Aligned = 1, class T, int N>
INLINE void store(T* p, V<T, N> x) {
  write<Aligned>(p, x);
}
// Zero is stored without a sign, since gfx942 reads that code as a NaN.
template <int Aligned = 1, Float8 T, int N>
INLINE void store(T* p, F<N> x) {
#ifdef CONVERTS_FLOAT8
  F<N> scaled = saturated_and_scaled<T>(x) + 0.0f;
  // That which gfx942 stores as 0x7f, which everything else takes for a NaN.
  if constexpr (kFloat8Scale != 1) scaled = is_nan(x) ? F<N>(kIsSame<T, E4m3> ? 240 : 57344) : scaled;
  const auto words = float8_words<T>(scaled);
  write<Aligned>(p, part<N>(__builtin_bit_cast(V<unsigned char, sizeof(words)>, words), 0));
#else
  using Format = Float8Format<T>;
  const F<N> size = absolute(x) > Format::kLargest ? F<N>(Format::kLargest) : absolute(x);
  // The sum has a subnormal number's code as its fraction.
  const I<N> moved =
      size < Format::kLeastNormal ? bits<int>(size + Format::kLeastNormal) & 0x7fffff : bits<int>(size) - Format::kBias;
  const I<N> code = is_nan(x) ? I<N>(0x7f) : (moved >> Format::kDroppedBits) | ((x < 0) & 0x80);
  write<Aligned>(p, convert<unsigned char>(code));
#endif
}
ACCESS void store(Bool* p, I<N> x) { write<Aligned>(p, convert<unsigned char>(x & 1)); }
ACCESS void store(Bf16* p, F<N> x) { write<Aligned>(p, convert<unsigned short>(bits<unsigned>(x) >> 16)); }
ACCESS void store(F16* p, F<N> x) { write<Aligned>(p, to_f16(x)); }
#undef ACCESS
