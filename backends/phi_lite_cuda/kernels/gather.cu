// Routines that read slices of `x`. `T` is the widest unit that the slices can be moved in.
#include "index.cuh"

// Callers load the last unit again in place of those past the end, so only stores need a guard.
template <int kUnits>
PHI_INLINE i64 own_unit(int j) {
  return (i64(blockIdx.x) * kUnits + j) * kThreads + threadIdx.x;
}

// A streaming store, which leaves the cache to the parts of `x` that may be read again.
template <class T>
PHI_INLINE void write_streaming(T* to, T value) {
  __stcs(to, value);
}
PHI_INLINE void write_streaming(u128* to, u128 value) {
  __stcs(reinterpret_cast<uint4*>(to), bit_cast<uint4>(value));
}

template <class T, int kUnits, class Layout, int kDepth>
struct Gather {
  using Index = typename Layout::Index;

  const T* x;
  T* out;
  IndexArray index;
  Literal fill;
  i64 units;
  Axis<Index> per_row;
  Layout slice;
  Indexer<Layout, kDepth> indexer;

  PHI_INLINE void operator()() const {
    i64 row[kUnits], offset[kUnits];
    Index column[kUnits];
#pragma unroll
    for (int j = 0; j < kUnits; ++j) {
      const Index unit = Index(smaller(own_unit<kUnits>(j), units - 1));
      row[j] = per_row.divide(unit);
      column[j] = unit - Index(row[j]) * per_row.size;
    }
    const u32 bad = indexer.resolve(index, row, offset);
    T values[kUnits];
#pragma unroll
    for (int j = 0; j < kUnits; ++j) {
      values[j] = bad >> j & 1 ? fill.as<T>() : read(x + offset[j] + slice.offset(column[j]));
    }
#pragma unroll
    for (int j = 0; j < kUnits; ++j) {
      if (own_unit<kUnits>(j) < units) write_streaming(out + own_unit<kUnits>(j), values[j]);
    }
  }
};

// `boolean_mask`, once the positions of the true elements are known.
template <class T, class Layout>
struct TakeRows {
  static constexpr int kUnits = 4;
  using Index = typename Layout::Index;

  const T* x;
  T* out;
  const i64* positions;
  i64 units;
  Axis<Index> per_outer;
  Axis<Index> per_row;
  Layout outer, masked, slice;

  PHI_INLINE void operator()() const {
    i64 position[kUnits], offset[kUnits];
#pragma unroll
    for (int j = 0; j < kUnits; ++j) {
      const Index unit = Index(smaller(own_unit<kUnits>(j), units - 1));
      const Index row = per_row.divide(unit), plane = per_outer.divide(row);
      position[j] = read(positions + (row - plane * per_outer.size));
      offset[j] = outer.offset(plane) + slice.offset(unit - row * per_row.size);
    }
    T values[kUnits];
#pragma unroll
    for (int j = 0; j < kUnits; ++j) {
      values[j] = read(x + offset[j] + masked.offset(position[j]));
    }
#pragma unroll
    for (int j = 0; j < kUnits; ++j) {
      if (own_unit<kUnits>(j) < units) out[own_unit<kUnits>(j)] = values[j];
    }
  }
};
