// Conversions of 16-bit floats, without branches so that the compiler vectorises them.
#pragma once

#include "simd/target.hpp"

namespace phi {
namespace {

PHI_INLINE uint32_t choose(bool condition, uint32_t if_true, uint32_t if_false) {
  const uint32_t mask = -static_cast<uint32_t>(condition);
  return (if_true & mask) | (if_false & ~mask);
}

// Drops `shift` bits, rounding to nearest and ties to even.
PHI_INLINE uint32_t round_off(uint32_t bits, int shift) {
  return (bits + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

// Narrowing cuts a NaN's payload short. It cannot vanish: each NaN here was either widened from 16
// bits or made by an addition, which sets the payload's top bit.
struct Bfloat16 {
  static PHI_INLINE uint32_t widen(uint32_t half) { return half << 16; }

  static PHI_INLINE uint32_t narrow(uint32_t bits) {
    const int32_t magnitude = bits & 0x7fffffff;
    return choose(magnitude > 0x7f800000, bits >> 16, round_off(bits, 16));
  }
};

struct Float16 {
  static constexpr uint32_t kBiasGap = (127 - 15) << 23;

  static PHI_INLINE uint32_t widen(uint32_t half) {
    const int32_t magnitude = half & 0x7fff;
    const float subnormal = magnitude * 0x1p-24f;
    const uint32_t normal = (magnitude << 13) + choose(magnitude >= 0x7c00, 2 * kBiasGap, kBiasGap);
    return (half & 0x8000) << 16 | choose(magnitude < 0x400, load<uint32_t>(&subnormal), normal);
  }

  static PHI_INLINE uint32_t narrow(uint32_t bits) {
    const int32_t magnitude = bits & 0x7fffffff;
    // One step of a float32 near 0.5 is 2^-24, the step of subnormals, so this addition rounds.
    const float shifted = load<float>(&magnitude) + 0.5f;
    uint32_t half = choose(magnitude < 0x38800000, load<uint32_t>(&shifted) - 0x3f000000,
                           round_off(magnitude - kBiasGap, 13));
    half = choose(magnitude >= 0x47800000, 0x7c00, half);
    half |= choose(magnitude > 0x7f800000, magnitude >> 13 & 0x3ff, 0);
    return (bits >> 16 & 0x8000) | half;
  }
};

template <class Format>
void widen(const char* __restrict from, int64_t n, float* __restrict to) {
  for (int64_t i = 0; i < n; ++i) store(to + i, Format::widen(load<uint16_t>(from + 2 * i)));
}

template <class Format>
void narrow(const float* __restrict from, int64_t n, char* __restrict to) {
  for (int64_t i = 0; i < n; ++i) {
    store<uint16_t>(to + 2 * i, Format::narrow(load<uint32_t>(from + i)));
  }
}

}  // namespace
}  // namespace phi
