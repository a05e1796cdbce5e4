// The AVX-512 layer, for Skylake and later. Elements of 1 and 2 bytes keep AVX2's shuffles, which
// spares a fourth layer for CPUs with VBMI2. Compress and expand work on registers: their memory
// forms are very slow on Zen 4.
#ifdef __x86_64__
#include <immintrin.h>

#include "simd/target.hpp"

PHI_BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx2,bmi,bmi2,popcnt,f16c")
#include "simd/avx2.hpp"
#include "simd/loops.hpp"

namespace phi {
namespace {

struct Avx512 : Avx2 {
  static constexpr const char* kName = "avx512";
  static constexpr int kVectorBytes = 64;

  static PHI_INLINE void stream(const char* from, char* to) {
    _mm512_stream_si512((__m512i*)to, _mm512_loadu_si512(from));
  }

  template <bool IsFloat16, int N>
  static PHI_INLINE auto widen_lanes(const char* from) {
    if constexpr (N < 16) {
      return Avx2::widen_lanes<IsFloat16, N>(from);
    } else if constexpr (IsFloat16) {
      return _mm512_cvtph_ps(load32(from));
    } else {
      return _mm512_slli_epi32(_mm512_cvtepu16_epi32(load32(from)), 16);
    }
  }

  template <int N>
  static PHI_INLINE void narrow_lanes(const void* from, char* to) {
    if constexpr (N < 16) {
      Avx2::narrow_lanes<N>(from, to);
    } else {
      store32(to, _mm512_cvtps_ph(_mm512_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
    }
  }

  // The mask over 64-bit lanes: a 16-byte element has two.
  template <int Size>
  static PHI_INLINE __mmask8 wide_mask(uint64_t mask) {
    constexpr uint64_t kDoubled[2] = {0x3f3c33300f0c0300, 0xfffcf3f0cfccc3c0};
    return Size == 16 ? reinterpret_cast<const uint8_t*>(kDoubled)[mask] : mask;
  }

  template <int Size>
  static PHI_INLINE uint64_t truth(const char* from, uint64_t truth_bits) {
    const __m512i wanted = _mm512_set1_epi64(truth_bits);
    uint64_t word = 0;
    for (int i = 0; i < 64; i += 64 / Size) {
      const __m512i lanes = _mm512_loadu_si512(from + i * Size);
      uint64_t bits;
      if constexpr (Size == 1) bits = _mm512_test_epi8_mask(lanes, wanted);
      if constexpr (Size == 2) bits = _mm512_test_epi16_mask(lanes, wanted);
      if constexpr (Size == 4) bits = _mm512_test_epi32_mask(lanes, wanted);
      if constexpr (Size >= 8) bits = _mm512_test_epi64_mask(lanes, wanted);
      if constexpr (Size == 16) bits = _pext_u64(bits | bits >> 1, 0x55);
      word |= bits << i;
    }
    return word;
  }

  static PHI_INLINE void positions(uint64_t word, int64_t first, int64_t* to) {
    __m512i all =
        _mm512_add_epi64(_mm512_set1_epi64(first), _mm512_set_epi64(7, 6, 5, 4, 3, 2, 1, 0));
    for (int i = 0; i < 64; i += 8, word >>= 8) {
      _mm512_storeu_si512(to, _mm512_mask_compress_epi64(all, word & 0xff, all));
      to += popcount(word & 0xff);
      all = _mm512_add_epi64(all, _mm512_set1_epi64(8));
    }
  }

  template <int Size>
  static PHI_INLINE void compress(uint64_t word, const char* from, char* to) {
    if constexpr (Size < 4) {
      Avx2::compress<Size>(word, from, to);
    } else {
      for (int at = 0; at < 64 * Size; at += 64, word >>= 64 / Size) {
        const uint64_t mask = word & ((1 << 64 / Size) - 1);
        const __m512i all = _mm512_loadu_si512(from + at);
        _mm512_storeu_si512(to, Size == 4
                                    ? _mm512_mask_compress_epi32(all, mask, all)
                                    : _mm512_mask_compress_epi64(all, wide_mask<Size>(mask), all));
        to += popcount(mask) * Size;
      }
    }
  }

  template <int Size>
  static PHI_INLINE void expand(uint64_t word, const char* from, const char* rest, char* to) {
    if constexpr (Size < 4) {
      Avx2::expand<Size>(word, from, rest, to);
    } else {
      for (int at = 0; at < 64 * Size; at += 64, word >>= 64 / Size) {
        const uint64_t mask = word & ((1 << 64 / Size) - 1);
        const __m512i next = _mm512_loadu_si512(from), others = _mm512_loadu_si512(rest + at);
        _mm512_storeu_si512(
            to + at, Size == 4 ? _mm512_mask_expand_epi32(others, mask, next)
                               : _mm512_mask_expand_epi64(others, wide_mask<Size>(mask), next));
        from += popcount(mask) * Size;
      }
    }
  }
};

}  // namespace

const Isa kAvx512 = kIsaOf<Avx512>;

}  // namespace phi
PHI_END_TARGET
#endif
