// Reads rows of an index array, as `gather_nd` and `scatter_nd` both do.
#pragma once

#include "layout.cuh"

struct IndexArray {
  const void* data;
  i64* error;  // set to 1 by a bad index, if not null; an assert would kill the context
};

PHI_INLINE i64 read_index(const void* data, i64 offset, bool is_int64) {
  return is_int64 ? read(static_cast<const i64*>(data) + offset)
                  : read(static_cast<const i32*>(data) + offset);
}

template <class Layout, int kDepth>
struct Indexer {
  struct Target {
    i64 size, stride;
  };

  i32 depth, is_int64;
  i64 clips;             // never with an empty axis
  i64 step;              // between the coordinates of a row
  Layout rows, batches;  // where each row lies in the index, and its batch in the target
  Target axes[kDepth];

  // Gives the offset that each of `row` points to. Bit j of the result is set if row j is bad.
  template <int kCount>
  PHI_INLINE u32 resolve(const IndexArray& index, const i64 (&row)[kCount],
                         i64 (&offset)[kCount]) const {
    i64 at[kCount];
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      at[j] = rows.offset(row[j]);
      offset[j] = batches.offset(row[j]);
    }
    u32 bad = 0;
#pragma unroll 1
    for (int a = 0; a < depth; ++a) {
      const Target axis = axes[a];
      i64 values[kCount];
#pragma unroll
      for (int j = 0; j < kCount; ++j) {
        values[j] = read_index(index.data, at[j] + a * step, is_int64);
      }
#pragma unroll
      for (int j = 0; j < kCount; ++j) {
        i64 value = values[j] < 0 ? values[j] + axis.size : values[j];
        if (u64(value) >= u64(axis.size)) {
          bad |= u32(!clips) << j;
          value = value < 0 ? 0 : axis.size - 1;
        }
        offset[j] += value * axis.stride;
      }
    }
    if (bad && index.error) *index.error = 1;
    return bad;
  }
};
