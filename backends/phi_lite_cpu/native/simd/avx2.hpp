// The AVX2 layer. It has no compress instruction, so tables give the shuffle for each mask.
// Include it after PHI_BEGIN_TARGET.
#pragma once

#include "simd/target.hpp"

namespace phi {
namespace {

// For each mask over `Lanes` elements, each of `Parts` shuffle lanes: where each lane comes from.
template <int Lanes, int Parts>
struct Shuffles {
  alignas(16) int8_t compress[1 << Lanes][Lanes * Parts] = {};
  alignas(16) int8_t expand[1 << Lanes][Lanes * Parts] = {};  // -1 where not chosen.

  constexpr Shuffles() {
    for (int mask = 0; mask < 1 << Lanes; ++mask) {
      for (int lane = 0, next = 0; lane < Lanes * Parts; ++lane) {
        const bool chosen = mask >> lane / Parts & 1;
        expand[mask][lane] = chosen ? next : -1;
        if (chosen) compress[mask][next++] = lane;
      }
    }
  }
};

// Elements of 1 and 2 bytes are shuffled as bytes, larger ones as 32-bit lanes.
template <int Size>
constexpr int kLanes = Size <= 4 ? 8 : 32 / Size;
template <int Size>
constexpr Shuffles<kLanes<Size>, Size <= 2 ? Size : Size / 4> kShuffles;

PHI_INLINE __m128i load8(const void* from) { return _mm_loadl_epi64((const __m128i*)from); }
PHI_INLINE __m128i load16(const void* from) { return _mm_loadu_si128((const __m128i*)from); }
PHI_INLINE __m256i load32(const void* from) { return _mm256_loadu_si256((const __m256i*)from); }
PHI_INLINE void store8(void* to, __m128i value) { _mm_storel_epi64((__m128i*)to, value); }
PHI_INLINE void store16(void* to, __m128i value) { _mm_storeu_si128((__m128i*)to, value); }
PHI_INLINE void store32(void* to, __m256i value) { _mm256_storeu_si256((__m256i*)to, value); }

struct Avx2 {
  static constexpr const char* kName = "avx2";
  static constexpr int kVectorBytes = 32;
  static constexpr bool kConvertsFloat16 = true;

  static PHI_INLINE int64_t popcount(uint64_t word) { return __builtin_popcountll(word); }

  static PHI_INLINE void stream(const char* from, char* to) {
    _mm256_stream_si256((__m256i*)to, load32(from));
  }

  static PHI_INLINE void widen8(const char* from, float* to) {
    _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)from)));
  }

  static PHI_INLINE void narrow8(const float* from, char* to) {
    _mm_storeu_si128((__m128i*)to,
                     _mm256_cvtps_ph(_mm256_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
  }

  // A register whose first N lanes are that many 16-bit floats, as float32.
  template <bool IsFloat16, int N>
  static PHI_INLINE auto widen_lanes(const char* from) {
    if constexpr (N == 8 && IsFloat16) {
      return _mm256_cvtph_ps(load16(from));
    } else if constexpr (N == 8) {
      return _mm256_slli_epi32(_mm256_cvtepu16_epi32(load16(from)), 16);
    } else {
      const __m128i halves = N == 4 ? load8(from) : _mm_cvtsi32_si128(load<uint16_t>(from));
      return IsFloat16 ? _mm_cvtph_ps(halves) : (__m128)_mm_unpacklo_epi16(__m128i{}, halves);
    }
  }

  // From N float32 to float16.
  template <int N>
  static PHI_INLINE void narrow_lanes(const void* from, char* to) {
    if constexpr (N == 8) {
      narrow8(static_cast<const float*>(from), to);
    } else {
      const __m128 wide = N == 4 ? (__m128)load16(from) : _mm_set_ss(load<float>(from));
      const __m128i halves = _mm_cvtps_ph(wide, _MM_FROUND_TO_NEAREST_INT);
      std::memcpy(to, &halves, 2 * N);
    }
  }

  // One byte for each of 32 elements, zero only if the element is false. Signed saturation never
  // turns a value into zero; the permutation undoes the packing's interleaving of halves.
  template <int Size>
  static PHI_INLINE __m256i squeeze(const char* from, __m256i truth_bits) {
    if constexpr (Size == 1) {
      return _mm256_and_si256(load32(from), truth_bits);
    } else {
      const __m256i packed = _mm256_packs_epi16(squeeze<Size / 2>(from, truth_bits),
                                                squeeze<Size / 2>(from + 16 * Size, truth_bits));
      return _mm256_permute4x64_epi64(packed, 0b11011000);
    }
  }

  template <int Size>
  static PHI_INLINE uint64_t truth(const char* from, uint64_t truth_bits) {
    uint64_t zeros = 0;
    for (int i = 0; i < 64; i += 32) {
      const __m256i bytes = squeeze<Size>(from + i * Size, _mm256_set1_epi64x(truth_bits));
      const uint32_t half = _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_setzero_si256()));
      zeros |= uint64_t{half} << i;
    }
    return ~zeros;
  }

  static PHI_INLINE void positions(uint64_t word, int64_t first, int64_t* to) {
    __m256i base = _mm256_set1_epi64x(first);
    for (int i = 0; i < 64; i += 8, word >>= 8) {
      const int8_t* lanes = kShuffles<1>.compress[word & 0xff];
      for (int half = 0; half < 8; half += 4) {
        const __m256i offsets = _mm256_cvtepu8_epi64(_mm_cvtsi32_si128(load<int>(lanes + half)));
        store32(to + half, _mm256_add_epi64(base, offsets));
      }
      to += popcount(word & 0xff);
      base = _mm256_add_epi64(base, _mm256_set1_epi64x(8));
    }
  }

  template <int Size>
  static PHI_INLINE void compress(uint64_t word, const char* from, char* to) {
    constexpr int lanes = kLanes<Size>;
    for (int i = 0; i < 64; i += lanes, word >>= lanes, from += lanes * Size) {
      const uint64_t mask = word & ((1 << lanes) - 1);
      const int8_t* order = kShuffles<Size>.compress[mask];
      if constexpr (Size == 1) {
        store8(to, _mm_shuffle_epi8(load8(from), load8(order)));
      } else if constexpr (Size == 2) {
        store16(to, _mm_shuffle_epi8(load16(from), load16(order)));
      } else {
        store32(to, _mm256_permutevar8x32_epi32(load32(from), _mm256_cvtepi8_epi32(load8(order))));
      }
      to += popcount(mask) * Size;
    }
  }

  template <int Size>
  static PHI_INLINE void expand(uint64_t word, const char* from, const char* rest, char* to) {
    constexpr int lanes = kLanes<Size>;
    for (int at = 0; at < 64 * Size; at += lanes * Size, word >>= lanes) {
      const uint64_t mask = word & ((1 << lanes) - 1);
      const int8_t* table = kShuffles<Size>.expand[mask];
      if constexpr (Size == 1) {
        const __m128i order = load8(table), spread = _mm_shuffle_epi8(load8(from), order);
        store8(to + at, _mm_blendv_epi8(spread, load8(rest + at), order));
      } else if constexpr (Size == 2) {
        const __m128i order = load16(table), spread = _mm_shuffle_epi8(load16(from), order);
        store16(to + at, _mm_blendv_epi8(spread, load16(rest + at), order));
      } else {
        const __m256i order = _mm256_cvtepi8_epi32(load8(table));
        const __m256i spread = _mm256_permutevar8x32_epi32(load32(from), order);
        store32(to + at, _mm256_blendv_epi8(spread, load32(rest + at), order));
      }
      from += popcount(mask) * Size;
    }
  }
};

}  // namespace
}  // namespace phi
