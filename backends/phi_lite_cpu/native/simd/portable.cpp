// The layer for any CPU. It uses only the 16-byte vectors that each x86-64 and Arm64 CPU has.
#if defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "simd/loops.hpp"

namespace phi {
namespace {

// Where the set bits of each 4-bit mask are.
constexpr struct Nibbles {
  alignas(16) int64_t offsets[16][4] = {};

  constexpr Nibbles() {
    for (int mask = 0; mask < 16; ++mask) {
      for (int bit = 0, next = 0; bit < 4; ++bit) {
        if (mask >> bit & 1) offsets[mask][next++] = bit;
      }
    }
  }
} kNibbles;

struct Portable {
  static constexpr const char* kName = "portable";
  static constexpr int kVectorBytes = 16;

  static PHI_INLINE int popcount(uint64_t word) {
#if defined(__x86_64__) && !defined(__POPCNT__)  // The built-in would be a library call.
    word -= word >> 1 & 0x5555555555555555;
    word = (word & 0x3333333333333333) + (word >> 2 & 0x3333333333333333);
    return ((word + (word >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
#else
    return __builtin_popcountll(word);
#endif
  }

  static PHI_INLINE void stream(const char* from, char* to) {
#if defined(__SSE2__)
    _mm_stream_si128(reinterpret_cast<__m128i*>(to), load<__m128i>(from));
#else
    std::memcpy(to, from, kVectorBytes);
#endif
  }

#if defined(__SSE2__)
  // One byte for each of 16 elements, zero only if the element is false. Signed saturation never
  // turns a value into zero.
  template <int Size>
  static PHI_INLINE __m128i squeeze(const char* from, __m128i truth_bits) {
    if constexpr (Size == 1) {
      return load<__m128i>(from) & truth_bits;
    } else {
      return _mm_packs_epi16(squeeze<Size / 2>(from, truth_bits),
                             squeeze<Size / 2>(from + 8 * Size, truth_bits));
    }
  }

  template <int Size>
  static PHI_INLINE uint64_t truth(const char* from, uint64_t truth_bits) {
    uint64_t zeros = 0;
    for (int i = 0; i < 64; i += 16) {
      const __m128i bytes = squeeze<Size>(from + i * Size, _mm_set1_epi64x(truth_bits));
      zeros |= uint64_t(_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_setzero_si128()))) << i;
    }
    return ~zeros;
  }
#elif defined(__aarch64__)
  // One byte for each of 16 elements: the largest of its bytes.
  template <int Size>
  static PHI_INLINE uint8x16_t squeeze(const char* from, uint8x16_t truth_bits) {
    if constexpr (Size == 1) {
      return load<uint8x16_t>(from) & truth_bits;
    } else {
      return vpmaxq_u8(squeeze<Size / 2>(from, truth_bits),
                       squeeze<Size / 2>(from + 8 * Size, truth_bits));
    }
  }

  template <int Size>
  static PHI_INLINE uint64_t truth(const char* from, uint64_t truth_bits) {
    const uint8x16_t weights = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
    const uint8x16_t wanted = vreinterpretq_u8_u64(vdupq_n_u64(truth_bits));
    uint8x16_t bits[4];
    for (int i = 0; i < 4; ++i) {
      const uint8x16_t bytes = squeeze<Size>(from + 16 * i * Size, wanted);
      bits[i] = vtstq_u8(bytes, bytes) & weights;
    }
    const uint8x16_t sums = vpaddq_u8(vpaddq_u8(bits[0], bits[1]), vpaddq_u8(bits[2], bits[3]));
    return vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)), 0);
  }
#else
  template <int Size>
  static PHI_INLINE uint64_t truth(const char* from, uint64_t truth_bits) {
    return Scalar::truth<Size>(from, 64, truth_bits);
  }
#endif

#ifdef __aarch64__
  static constexpr bool kConvertsFloat16 = true;

  static PHI_INLINE void widen8(const char* from, float* to) {
    const float16x8_t halves = load<float16x8_t>(from);
    vst1q_f32(to, vcvt_f32_f16(vget_low_f16(halves)));
    vst1q_f32(to + 4, vcvt_high_f32_f16(halves));
  }

  static PHI_INLINE void narrow8(const float* from, char* to) {
    store(to, vcvt_high_f16_f32(vcvt_f16_f32(vld1q_f32(from)), vld1q_f32(from + 4)));
  }

  template <bool IsFloat16, int N>
  static PHI_INLINE float32x4_t widen_lanes(const char* from) {
    const uint16x4_t halves = N == 4 ? load<uint16x4_t>(from) : vdup_n_u16(load<uint16_t>(from));
    return IsFloat16 ? vcvt_f32_f16(vreinterpret_f16_u16(halves))
                     : vreinterpretq_f32_u32(vshll_n_u16(halves, 16));
  }

  template <int N>
  static PHI_INLINE void narrow_lanes(const void* from, char* to) {
    const float16x4_t halves =
        vcvt_f16_f32(N == 4 ? load<float32x4_t>(from) : vdupq_n_f32(load<float>(from)));
    std::memcpy(to, &halves, 2 * N);
  }
#else
  static constexpr bool kConvertsFloat16 = false;
#endif

  // With few gaps, most groups of eight are whole and move as one.
  static PHI_INLINE bool nearly_full(uint64_t word) { return popcount(word) >= 60; }

  static PHI_INLINE void positions(uint64_t word, int64_t first, int64_t* to) {
    if (popcount(word) < 8) return Scalar::positions(word, first, to);
    typedef int64_t Pair __attribute__((vector_size(16)));
    Pair base = {first, first};
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i, word >>= 4, base += 4) {
      const int64_t* offsets = kNibbles.offsets[word & 15];
      store(to, base + load<Pair>(offsets));
      store(to + 2, base + load<Pair>(offsets + 2));
      to += 0x4332322132212110 >> 4 * (word & 15) & 15;  // The popcounts of 15 down to 0.
    }
  }

  template <int Size>
  static PHI_INLINE void compress(uint64_t word, const char* from, char* to) {
    if (!nearly_full(word)) return Scalar::compress<Size>(word, from, to);
    for (int group = 0; group < 8; ++group, word >>= 8, from += 8 * Size) {
      if ((word & 0xff) == 0xff) {
        std::memcpy(to, from, 8 * Size);
        to += 8 * Size;
      } else {
        for (int i = 0; i < 8; to += (word >> i++ & 1) * Size) {
          std::memcpy(to, from + i * Size, Size);
        }
      }
    }
  }

  template <int Size>
  static PHI_INLINE void expand(uint64_t word, const char* from, const char* rest, char* to) {
    if (!nearly_full(word)) return Scalar::expand<Size>(word, 64, from, rest, to);
    for (int group = 0; group < 8; ++group, word >>= 8, rest += 8 * Size, to += 8 * Size) {
      if ((word & 0xff) == 0xff) {
        std::memcpy(to, from, 8 * Size);
        from += 8 * Size;
      } else {
        Scalar::expand<Size>(word & 0xff, 8, from, rest, to);
        from += popcount(word & 0xff) * Size;
      }
    }
  }
};

}  // namespace

const Isa kPortable = kIsaOf<Portable>;

}  // namespace phi
