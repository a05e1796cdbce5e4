// What the AVX2 and AVX-512 layers share. Include it after PHI_BEGIN_TARGET.
#pragma once

#include "simd/target.hpp"

namespace phi {
namespace {

struct X86 {
  static constexpr bool kConvertsFloat16 = true;

  static PHI_INLINE int64_t popcount(uint64_t word) { return __builtin_popcountll(word); }

  static PHI_INLINE void widen8(const char* from, float* to) {
    _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)from)));
  }

  static PHI_INLINE void narrow8(const float* from, char* to) {
    _mm_storeu_si128((__m128i*)to,
                     _mm256_cvtps_ph(_mm256_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
  }
};

}  // namespace
}  // namespace phi
