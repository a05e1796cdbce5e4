// Where the elements of an array lie, by their position in row-major order.
#pragma once

#include "pack.cuh"

// An axis that divides by its size with a multiplication. Numerators leave the top bit clear.
template <class Index>
struct Axis {
  using Stride = typename Choose<sizeof(Index) == 4, i32, i64>::Type;

  Index size, magic, shift;
  Stride stride;

  PHI_INLINE Index divide(Index n) const {
    if constexpr (sizeof(Index) == 4) {
      return (__umulhi(n, magic) + n) >> shift;
    } else {
      return (__umul64hi(n, magic) + n) >> shift;
    }
  }
};

// C order, from an address that suits any pack.
struct Dense {
  i64 size;

  PHI_INLINE i64 offset(i64 position) const { return position; }

  // `kCount` elements from `position`, a multiple of it. Those past the end are zero.
  template <int kCount, class T>
  PHI_INLINE Pack<T, kCount> load(const T* base, i64 position) const {
    if (position + kCount <= size) return Pack<T, kCount>::load_aligned(base + position);
    if (kCount == 1) return {};
    return Pack<T, kCount>::load_each(base + position, 1, size - position);
  }
};

// Any strides, on at most `kRank` axes.
template <class IndexType, int kRank>
struct Strided {
  using Index = IndexType;
  using Stride = typename Axis<Index>::Stride;

  i64 size;
  // The axes, innermost first. The outermost needs no division, so only its stride is kept.
  Stride inner_rank, outer_stride;
  Axis<Index> inner[kRank == 1 ? 1 : kRank - 1];

  struct Spot {
    i64 offset;
    Index room;  // elements from here to the end of the innermost axis
  };

  PHI_INLINE Spot locate(Index position) const {
    if constexpr (kRank == 1) {
      return {i64(Stride(position)) * inner[0].stride, inner[0].size - position};
    } else {
      Index rest = inner[0].divide(position);
      const Index column = position - rest * inner[0].size;
      i64 offset = i64(Stride(column)) * inner[0].stride;
#pragma unroll 1
      for (int a = 1; a < inner_rank; ++a) {
        const Index next = inner[a].divide(rest);
        offset += i64(Stride(rest - next * inner[a].size)) * inner[a].stride;
        rest = next;
      }
      return {offset + i64(Stride(rest)) * outer_stride, inner[0].size - column};
    }
  }

  PHI_INLINE i64 offset(i64 position) const { return locate(Index(position)).offset; }

  // `kCount` elements from `position`. Those past the end are zero.
  template <int kCount, class T>
  PHI_INLINE Pack<T, kCount> load(const T* base, i64 position) const {
    if (position >= size) return {};
    Spot spot = locate(Index(position));
    if (kCount == 1) return Pack<T, kCount>::load_aligned(base + spot.offset);
    if (kRank == 1 || spot.room >= kCount) {
      return Pack<T, kCount>::load(base + spot.offset, inner[0].stride, spot.room);
    }
    Pack<T, kCount> pack;
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      if (position + j < size) pack.put(j, read(base + offset(position + j)));
    }
    return pack;
  }
};
