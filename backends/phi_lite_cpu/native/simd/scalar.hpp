// Element-by-element forms of the operations on one word of 64 elements. They touch only the
// elements concerned, so they also serve at the ends of buffers.
#pragma once

#include "simd/target.hpp"

namespace phi {
namespace {

struct Scalar {
  template <int Size>
  static PHI_INLINE bool is_true(const char* element, uint64_t truth_bits) {
    Bits<Size> bits = load<Bits<Size>>(element);
    if constexpr (Size == 16) bits |= load<uint64_t>(element + 8);
    return static_cast<Bits<Size>>(bits & truth_bits) != 0;
  }

  template <int Size>
  static PHI_INLINE uint64_t truth(const char* from, int n, uint64_t truth_bits) {
    uint64_t word = 0;
    for (int i = 0; i < n; ++i) word |= uint64_t{is_true<Size>(from + i * Size, truth_bits)} << i;
    return word;
  }

  static PHI_INLINE void positions(uint64_t word, int64_t first, int64_t* to) {
    for (; word; word &= word - 1) *to++ = first + __builtin_ctzll(word);
  }

  template <int Size>
  static PHI_INLINE void compress(uint64_t word, const char* from, char* to) {
    for (; word; word &= word - 1, to += Size) std::memcpy(to, from + lowest(word) * Size, Size);
  }

  template <int Size>
  static PHI_INLINE void expand(uint64_t word, int n, const char* from, const char* rest,
                                char* to) {
    std::memcpy(to, rest, n * Size);
    for (; word; word &= word - 1, from += Size) std::memcpy(to + lowest(word) * Size, from, Size);
  }

  static PHI_INLINE uint64_t lowest(uint64_t word) {
    return static_cast<unsigned>(__builtin_ctzll(word));
  }
};

}  // namespace
}  // namespace phi
