// What C++20 has in <bit>.
#pragma once

#include <cstdint>

namespace phi {

inline int bit_width(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

// Without an instruction-set flag, the compiler's own version is a call on x86-64.
inline uint32_t popcount(uint32_t value) {
  value -= value >> 1 & 0x55555555;
  value = (value & 0x33333333) + (value >> 2 & 0x33333333);
  return ((value + (value >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24;
}

}  // namespace phi
