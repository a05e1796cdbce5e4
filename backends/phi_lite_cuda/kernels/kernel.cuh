// The macros and helpers that every kernel uses.
//
// Each `.cu` file is a program: all the kernels that one job may need, whatever the sizes, ranks
// and offsets of its arrays. The host compiles it with these macros defined:
//   PHI_LAYOUT           `Narrow`, `Wide` or `Deep`; PHI_NARROW is 1 for the first, or else 0
//   PHI_SIZE             the bytes in an element
//   PHI_TYPE, PHI_OTHER  types from dtypes.cuh or reductions.cuh, for programs that compute
#pragma once

#include "arguments/layout.cuh"

using namespace phi::cuda;

struct alignas(16) u128 {
  u64 low, high;
};

#define PHI_INLINE __device__ __forceinline__

// Defines the kernel `phi_<name>`, which passes its one argument, of the type given last, to
// `body`.
#define PHI_KERNEL(name, body, ...) PHI_BOUNDED_KERNEL((kThreads), name, body, __VA_ARGS__)

// Does the same with other `__launch_bounds__`, to limit a kernel's registers.
#define PHI_BOUNDED_KERNEL(bounds, name, body, ...)               \
  extern "C" __global__ void __launch_bounds__ bounds phi_##name( \
      const __grid_constant__ __VA_ARGS__ arguments) {            \
    body(arguments);                                              \
  }

inline constexpr u32 kAllLanes = 0xffffffffu;

template <class To, class From>
PHI_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
PHI_INLINE T min_of(T a, T b) {
  return b < a ? b : a;
}

// Finds the end of a range that holds `at`, by exponential search.
template <class IsInside>
PHI_INLINE i64 end_of_range(i64 at, IsInside is_inside) {
  i64 step = 1;
  for (; is_inside(at + step); step *= 2) at += step;
  while (step /= 2) at += is_inside(at + step) ? step : 0;
  return at + 1;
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

// Loads data that is read once, and that should not push a table out of the cache.
template <class T>
PHI_INLINE T read_once(const T* from) {
  return __ldcs(from);
}

PHI_INLINE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

template <class T>
PHI_INLINE T value_of(const Literal& literal) {
  if constexpr (sizeof(T) == 16) {
    return {literal.low, literal.high};
  } else {
    return T(literal.low);
  }
}
