// The dtypes, for the few kernels that compute. Each says how its bits become a native number
// (`decode`) and how any native number becomes its bits (`encode`), rounding as NumPy does.
#pragma once

#include "exact_math.cuh"
#include "pack.cuh"

enum class Kind { kBool, kInteger, kFloat, kComplex };

template <class Native>
PHI_INLINE float to_float(Native value) {
  return float(value);
}
PHI_INLINE float to_float(double value) { return double_to_float(value); }

template <class Native>
PHI_INLINE double to_double(Native value) {
  return double(value);
}
PHI_INLINE double to_double(float value) { return float_to_double(value); }

struct Bool {
  using T = u8;
  static constexpr Kind kKind = Kind::kBool;

  PHI_INLINE static u8 decode(T bits) { return bits != 0; }
  template <class Native>
  PHI_INLINE static T encode(Native value) {
    return to_double(value) != 0;
  }
};

template <class Number>
struct Integer {
  using T = Bits<sizeof(Number)>;
  static constexpr Kind kKind = Kind::kInteger;
  static constexpr bool kSigned = Number(-1) < Number(1);

  PHI_INLINE static Number decode(T bits) { return Number(bits); }
  template <class Native>
  PHI_INLINE static T encode(Native value) {
    return T(value);
  }
  // An index too large for int64 must stay out of range, not wrap into it.
  PHI_INLINE static T encode(u64 value) {
    return T(kSigned && sizeof(T) == 8 ? min_of(value, ~0ull >> 1) : value);
  }
  PHI_INLINE static T encode(double value) { return value < 0 ? T(i64(value)) : T(u64(value)); }
  PHI_INLINE static T encode(float value) { return encode(to_double(value)); }
};

struct Float16 {
  using T = u16;
  static constexpr Kind kKind = Kind::kFloat;
  static constexpr T kInfinity = 0x7c00;

  // The instructions drop the sign and payload of a NaN, so a NaN is converted by its bits.
  PHI_INLINE static float decode(T bits) {
    if ((bits & 0x7fff) <= kInfinity) return half_to_float(bits);
    return bit_cast<float>(u32(bits & 0x8000) << 16 | 0x7f800000u | u32(bits & 0x3ff) << 13);
  }
  PHI_INLINE static T encode(float value) {
    const u32 bits = bit_cast<u32>(value);
    if ((bits & 0x7fffffffu) <= 0x7f800000u) return float_to_half(value);
    return T((bits >> 16 & 0x8000) | 0x7e00 | (bits >> 13 & 0x3ff));
  }
  PHI_INLINE static T encode(double value) {
    return value == value ? double_to_half(value) : encode(to_float(value));
  }
  template <class Native>
  PHI_INLINE static T encode(Native value) {
    return float_to_half(float(value));
  }
};

struct BFloat16 {
  using T = u16;
  static constexpr Kind kKind = Kind::kFloat;
  static constexpr T kInfinity = 0x7f80;

  PHI_INLINE static float decode(T bits) { return bit_cast<float>(u32(bits) << 16); }
  template <class Native>
  PHI_INLINE static T encode(Native value) {
    const u32 bits = bit_cast<u32>(to_float(value));
    if ((bits & 0x7fffffffu) > 0x7f800000u) return T((bits >> 16 & 0x8000) | 0x7fc0);
    return T((bits + 0x7fff + (bits >> 16 & 1)) >> 16);  // to nearest, ties to even
  }
};

struct Float32 {
  using T = u32;
  static constexpr Kind kKind = Kind::kFloat;
  static constexpr T kInfinity = 0x7f800000u;

  PHI_INLINE static float decode(T bits) { return bit_cast<float>(bits); }
  template <class Native>
  PHI_INLINE static T encode(Native value) {
    return bit_cast<T>(to_float(value));
  }
};

struct Float64 {
  using T = u64;
  static constexpr Kind kKind = Kind::kFloat;
  static constexpr T kInfinity = 0x7ffull << 52;

  PHI_INLINE static double decode(T bits) { return bit_cast<double>(bits); }
  template <class Native>
  PHI_INLINE static T encode(Native value) {
    return bit_cast<T>(to_double(value));
  }
};

// Decodes a float for arithmetic, in which the bits of a NaN need not survive.
template <class Dtype>
PHI_INLINE auto to_operand(typename Dtype::T bits) {
  return Dtype::decode(bits);
}
template <>
PHI_INLINE auto to_operand<Float16>(u16 bits) {
  return half_to_float(bits);
}

template <class Real>
struct Complex {
  using Part = Real;
  using T = Bits<2 * sizeof(typename Part::T)>;
  static constexpr Kind kKind = Kind::kComplex;

  struct Parts {
    typename Part::T real, imaginary;
  };
};

template <class From, class To>
PHI_INLINE typename To::T convert(typename From::T bits) {
  if constexpr (From::kKind == Kind::kComplex) {
    using Part = typename From::Part;
    const auto parts = bit_cast<typename From::Parts>(bits);
    if constexpr (To::kKind == Kind::kComplex) {
      return bit_cast<typename To::T>(
          typename To::Parts{convert<Part, typename To::Part>(parts.real),
                             convert<Part, typename To::Part>(parts.imaginary)});
    } else if constexpr (To::kKind == Kind::kBool) {
      return convert<Part, To>(parts.real) | convert<Part, To>(parts.imaginary);
    } else {
      return convert<Part, To>(parts.real);
    }
  } else if constexpr (To::kKind == Kind::kComplex) {
    return bit_cast<typename To::T>(typename To::Parts{convert<From, typename To::Part>(bits), 0});
  } else {
    return To::encode(From::decode(bits));
  }
}
