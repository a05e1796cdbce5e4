// The arguments of kernels that read by an index. A unit is the widest piece, of up to 16 bytes, in
// which the slices of `x` can be moved.
#pragma once

#include "arguments/layout.cuh"

namespace phi::cuda {

inline constexpr int kTakeRowsUnits = 4;  // Units per thread.

// Units per thread for a gather of longer slices, or with a layout of several axes.
template <int kUnitBytes>
inline constexpr int kGatherUnits = kUnitBytes == 16 ? 2 : 4;

// Turns rows of an index array into offsets in a target.
template <class Layout>
struct Indexer {
  struct TargetAxis {
    i64 size, stride;
  };

  const void* data;
  i64* error;  // Set to 1 by a bad index, if not null. An assert would kill the context.
  i32 depth;   // The number of coordinates in a row.
  bool is_int64;
  bool clips;            // Whether to clamp to the axis, which must not be empty.
  bool wraps;            // Whether a negative value counts from the end.
  i64 step;              // The stride between the coordinates of a row.
  Layout rows, batches;  // Where each row lies in the index, and its batch in the target.
  TargetAxis axes[Layout::kCoordinates];
};

// A word for each row: an element of an array of one axis, or if `data` is null the row's position.
struct Column {
  const void* data;
  i64 stride;
  i64 bytes;  // The size of an element, which is 2, 4 or 8.
};

// The values that an index may have on one axis, with the fields of an Indexer.
struct Bounds {
  i64* error;
  i64 size;
  bool clips, wraps;
};

// An index of one axis that names rows. It takes far fewer instructions to read than an Indexer.
struct RowIndex {
  Column column;
  Bounds bounds;
};

template <class Layout>
struct GatherArguments {
  const void* x;
  void* out;
  Literal fill;
  i64 units;
  Axis<typename Layout::Index> per_row;
  Layout slice;
  Indexer<Layout> indexer;
};

template <class Layout>
struct TakeRowsArguments {
  const void* x;
  void* out;
  const i64* positions;  // Row-major, in the axes of `taken`.
  i64 units;
  Axis<typename Layout::Index> per_outer, per_row;
  Layout outer, taken, slice;
};

template <class Layout>
struct PutRowsArguments {
  void* out;
  const void* source;
  const i64* positions;  // Row-major, in the axes of `taken`.
  i64 count;
  const i64* device_count;  // If not null, it replaces `count`.
  i64 source_step;          // The stride between the slices of `source`.
  Axis<typename Layout::Index> per_row;
  Layout outer, taken, slice, source_outer, source_slice;
};

template <class Layout>
struct FindBadIndexArguments {
  const void* index;
  // Two words for each block: the first bad position that it saw, or -1, and the value there.
  // `check_index` has one word in all, which it sets to 1. Given null, it asserts instead.
  volatile i64* report;
  i32 depth;
  bool is_int64;
  bool clips;  // If true, only an empty axis makes an index bad.
  bool wraps;
  Layout layout;
  i64 sizes[Layout::kCoordinates];
};

}  // namespace phi::cuda
