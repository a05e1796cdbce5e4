// `where` and its gradient. Neither reads a pack of which it would choose nothing.
#include "walk.cuh"

template <class T, int kCount>
PHI_INLINE Pack<T, kCount> blend(u32 bits, const Pack<T, kCount>& set,
                                 const Pack<T, kCount>& clear) {
  Pack<T, kCount> result;
#pragma unroll
  for (int j = 0; j < kCount; ++j) result.put(j, bits >> j & 1 ? set.get(j) : clear.get(j));
  return result;
}

template <class T, class Walk>
struct Where {
  const u8* condition;
  const T *x, *y;
  T* out;
  Walk walk;

  PHI_INLINE void operator()() const {
    const auto at = walk.cursor();
    if (!at.inside()) return;
    const u32 bits = truth_bits(at.load(0, condition));
    Pack<T, Walk::kCount> from_x, from_y;
    if (bits != 0) from_x = at.load(1, x);
    if (bits != (1u << Walk::kCount) - 1) from_y = at.load(2, y);
    at.store(out, blend(bits, from_x, from_y));
  }
};

template <class T, class Walk>
struct WhereGrad {
  const u8* condition;
  const T* dout;
  T *dx, *dy;  // null if not needed
  Walk walk;

  PHI_INLINE void operator()() const {
    const auto at = walk.cursor();
    if (!at.inside()) return;
    const u32 bits = truth_bits(at.load(0, condition));
    Pack<T, Walk::kCount> gradient, zero;
    if ((dx && dy) || bits != (dx ? 0 : (1u << Walk::kCount) - 1)) gradient = at.load(1, dout);
    if (dx) at.store(dx, blend(bits, gradient, zero));
    if (dy) at.store(dy, blend(bits, zero, gradient));
  }
};
