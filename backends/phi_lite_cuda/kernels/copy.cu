// Routines that make a C-order array from another array, or from the launch's own parameters.
#include "dtypes.cuh"
#include "walk.cuh"

template <class T, class Walk>
struct Copy {
  const T* x;
  T* out;
  Walk walk;

  PHI_INLINE void operator()() const {
    const auto at = walk.cursor();
    if (at.inside()) at.store(out, at.load(0, x));
  }
};

template <class From, class To, class Walk>
struct Cast {
  const typename From::T* x;
  typename To::T* out;
  Walk walk;

  PHI_INLINE void operator()() const {
    const auto at = walk.cursor();
    if (!at.inside()) return;
    const auto values = at.load(0, x);
    Pack<typename To::T, Walk::kCount> result;
#pragma unroll
    for (int j = 0; j < Walk::kCount; ++j) result.put(j, convert<From, To>(values.get(j)));
    at.store(out, result);
  }
};

// A graph records a launch's parameters by value, which it would not do for a host transfer.
struct WriteBytes {
  u8* out;
  i64 size;
  u8 bytes[kThreads];

  PHI_INLINE void operator()() const {
    if (threadIdx.x < size) out[threadIdx.x] = bytes[threadIdx.x];
  }
};
