// What every device routine is made of.
//
// A routine is a struct: its fields are the kernel's parameters, and its call operator is the body.
// The host packs the fields in order, each a multiple of 8 bytes: first the words that change with
// each call, then those that depend only on shapes and strides. NVRTC has no standard headers.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;

struct alignas(16) u128 {
  u64 low, high;
};

#define PHI_INLINE __device__ __forceinline__

// `bytes` is what the host packs, so a mismatch fails to compile instead of reading garbage.
#define PHI_KERNEL(name, bytes, ...)                                       \
  static_assert(sizeof(__VA_ARGS__) == bytes, "the host packs otherwise"); \
  extern "C" __global__ void __launch_bounds__(kThreads)                   \
      name(const __grid_constant__ __VA_ARGS__ routine) {                  \
    routine();                                                             \
  }

inline constexpr int kThreads = 256;
inline constexpr int kWarps = kThreads / 32;
inline constexpr u32 kAllLanes = 0xffffffffu;

template <bool kFirst, class First, class Second>
struct Choose {
  using Type = First;
};
template <class First, class Second>
struct Choose<false, First, Second> {
  using Type = Second;
};

template <class To, class From>
PHI_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
PHI_INLINE T smaller(T a, T b) {
  return b < a ? b : a;
}

PHI_INLINE int lane_index() { return threadIdx.x & 31; }
PHI_INLINE int warp_index() { return threadIdx.x >> 5; }
PHI_INLINE i64 grid_thread() { return i64(blockIdx.x) * kThreads + threadIdx.x; }
PHI_INLINE i64 grid_warp() { return i64(blockIdx.x) * kWarps + warp_index(); }

// Loads from an array that the running kernel does not write.
template <class T>
PHI_INLINE T read(const T* from) {
  return __ldg(from);
}
PHI_INLINE u128 read(const u128* from) {
  return bit_cast<u128>(__ldg(reinterpret_cast<const uint4*>(from)));
}

PHI_INLINE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// One element's bits, passed by value whatever its size.
struct Literal {
  u64 low, high;

  template <class T>
  PHI_INLINE T as() const {
    if constexpr (sizeof(T) == 16) {
      return {low, high};
    } else {
      return T(low);
    }
  }
};
