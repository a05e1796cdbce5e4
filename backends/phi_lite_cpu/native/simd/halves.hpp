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
void add(const char* __restrict from, int64_t n, float* __restrict sums) {
  for (int64_t i = 0; i < n; ++i) {
    const uint32_t bits = Format::widen(load<uint16_t>(from + 2 * i));
    sums[i] += load<float>(&bits);
  }
}

template <class Format>
void narrow(const float* __restrict from, int64_t n, char* __restrict to) {
  for (int64_t i = 0; i < n; ++i) {
    store<uint16_t>(to + 2 * i, Format::narrow(load<uint32_t>(from + i)));
  }
}

// The CPU's own float16 conversions, where the layer has them. They make NaNs quiet, so
// a stretch with a NaN is done again the slow way.
constexpr int64_t kStretch = 512;

PHI_INLINE bool has_float16_nan(const char* halves, int64_t n) {
  int16_t largest = 0;
  for (int64_t i = 0; i < n; ++i) {
    const int16_t magnitude = load<int16_t>(halves + 2 * i) & 0x7fff;
    largest = magnitude > largest ? magnitude : largest;
  }
  return largest > 0x7c00;
}

template <class Layer>
void widen_float16(const char* from, int64_t n, float* to) {
  if constexpr (Layer::kConvertsFloat16) {
    for (int64_t step; n >= 8; n -= step, from += 2 * step, to += step) {
      step = n < kStretch ? n / 8 * 8 : kStretch;
      for (int64_t i = 0; i < step; i += 8) Layer::widen8(from + 2 * i, to + i);
      if (has_float16_nan(from, step)) widen<Float16>(from, step, to);
    }
  }
  widen<Float16>(from, n, to);
}

template <class Layer>
void add_float16(const char* __restrict from, int64_t n, float* __restrict sums) {
  if constexpr (Layer::kConvertsFloat16) {
    for (; n >= 8; n -= 8, from += 16, sums += 8) {
      float wide[8];
      Layer::widen8(from, wide);
      for (int i = 0; i < 8; ++i) sums[i] += wide[i];
    }
  }
  add<Float16>(from, n, sums);
}

template <class Layer>
void narrow_float16(const float* from, int64_t n, char* to) {
  if constexpr (Layer::kConvertsFloat16) {
    for (int64_t step; n >= 8; n -= step, from += step, to += 2 * step) {
      step = n < kStretch ? n / 8 * 8 : kStretch;
      for (int64_t i = 0; i < step; i += 8) Layer::narrow8(from + i, to + 2 * i);
      if (has_float16_nan(to, step)) narrow<Float16>(from, step, to);
    }
  }
  narrow<Float16>(from, n, to);
}

}  // namespace
}  // namespace phi
