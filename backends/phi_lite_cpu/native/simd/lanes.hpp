// Vectors of floats in the compiler's own notation, for any instruction set.
// Include it after PHI_BEGIN_TARGET.
#pragma once

#include "simd/halves.hpp"

namespace phi {
namespace {

template <class T, int N>
struct VectorOf {
  typedef T Type __attribute__((vector_size(N * sizeof(T))));
};
template <class T>
struct VectorOf<T, 1> {
  using Type = T;
};
template <class T, int N>
using Vector = typename VectorOf<T, N>::Type;

// `load` is compiled for the baseline, which cannot return a wide vector.
template <class V>
PHI_INLINE V load_vector(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// `N` elements of `Format`, which is Float16, Bfloat16, float or double.
template <class Layer, class Format, int N>
struct Lanes {
  static constexpr bool kIsHalf = std::is_class_v<Format>,
                        kIsFloat16 = std::is_same_v<Format, Float16>;
  using Real = std::conditional_t<kIsHalf, float, Format>;
  using V = Vector<Real, N>;
  using Words = Vector<Bits<sizeof(Real)>, N>;
  using One = Lanes<Layer, Format, 1>;
  static constexpr int kCount = N, kSize = kIsHalf ? 2 : sizeof(Real);

  static PHI_INLINE V all(Real value) { return value - V{}; }  // A sum would lose the sign of -0.

  static PHI_INLINE V read(const char* from) {
    if constexpr (!kIsHalf) {
      return load_vector<V>(from);
    } else if constexpr (Layer::kConvertsFloat16) {
      const auto wide = Layer::template widen_lanes<kIsFloat16, N>(from);
      return load_vector<V>(&wide);
    } else if constexpr (N == 1) {
      const uint32_t bits = Format::widen(load<uint16_t>(from));
      return load<float>(&bits);
    } else {
      Words bits = __builtin_convertvector(load_vector<Vector<uint16_t, N>>(from), Words) << 16;
      if constexpr (kIsFloat16) {  // Float16::widen, for a vector.
        using Signed = Vector<int32_t, N>;
        const Signed magnitude = Signed(bits >> 16 & 0x7fff);
        const V subnormal = __builtin_convertvector(magnitude, V) * 0x1p-24f;
        const Words gap = Float16::kBiasGap + (Words(magnitude >= 0x7c00) & Float16::kBiasGap);
        const Words normal = Words(magnitude << 13) + gap;
        bits = (bits & 0x80000000) | (magnitude < 0x400 ? Words(subnormal) : normal);
      }
      return V(bits);
    }
  }

  static PHI_INLINE void write(char* to, V values) {
    if constexpr (!kIsHalf) {
      std::memcpy(to, &values, sizeof values);
    } else if constexpr (Layer::kConvertsFloat16 && kIsFloat16) {
      Layer::template narrow_lanes<N>(&values, to);
    } else if constexpr (!kIsFloat16 && N > 1) {  // Bfloat16::narrow, for a vector.
      const auto bits = load_vector<Words>(&values);
      const auto rounded = values == values ? bits + 0x7fff + (bits >> 16 & 1) : bits;
      const auto halves = __builtin_convertvector(rounded >> 16, Vector<uint16_t, N>);
      std::memcpy(to, &halves, sizeof halves);
    } else {
      uint32_t wide[N];
      std::memcpy(wide, &values, sizeof wide);
      for (int i = 0; i < N; ++i) store<uint16_t>(to + 2 * i, Format::narrow(wide[i]));
    }
  }

  static PHI_INLINE Real sum(V values) {
    if constexpr (N == 1) {
      return values;
    } else {
      using Half = Lanes<Layer, Format, N / 2>;
      typename Half::V halves[2];
      std::memcpy(halves, &values, sizeof values);
      return Half::sum(halves[0] + halves[1]);
    }
  }

  // For x <= 0 or NaN. With x = n ln 2 + r, it is 2^n times the Taylor series of r.
  static PHI_INLINE V exp(V x) {
    constexpr bool kIsFloat = sizeof(Real) == 4;
    constexpr int kFraction = kIsFloat ? 23 : 52, kBias = kIsFloat ? 127 : 1023;
    // Adding this leaves an integer in the last bits: n, biased, and 64 more so that it stays
    // positive where the result is subnormal.
    constexpr Real kRounder = (uint64_t{3} << (kFraction - 1)) + kBias + 64;
    // The first part is short, so that its product with n is exact.
    constexpr Real kLn2 = 0.693145751953125, kLn2Rest = 1.42860682030941723212e-6;
    const auto vanishes = x < all(kIsFloat ? -104 : -746);
    x = vanishes ? V{} : x;
    const V rounded = x * Real(1.44269504088896340736) + kRounder, n = rounded - kRounder;
    const V r = x - n * kLn2 - n * kLn2Rest;
    const auto power = load_vector<Words>(&rounded) << kFraction;
    return vanishes ? V{}
                    : series<0, kIsFloat ? 7 : 13>(r) * load_vector<V>(&power) * Real(0x1p-64);
  }

 private:
  template <int Term, int Last, int64_t Factorial = 1>
  static PHI_INLINE V series(V r) {
    constexpr Real kFactor = 1.0 / Factorial;
    if constexpr (Term == Last) {
      return all(kFactor);
    } else {
      return series<Term + 1, Last, Factorial*(Term + 1)>(r) * r + kFactor;
    }
  }
};

}  // namespace
}  // namespace phi
