// Makes the keys of `unique` from elements of type PHI_TYPE.
#include "arguments/unique.cuh"
#include "dtypes.cuh"
#include "layout.cuh"

using Key = PHI_LAYOUT::Index;

template <class Dtype = PHI_TYPE>
PHI_INLINE u64 ordinal_at(const void* x, i64 offset) {
  constexpr u64 kSign = 1ull << (8 * sizeof(Element) - 1);
  const Element bits = read(static_cast<const Element*>(x) + offset);
  if constexpr (Dtype::kKind == Kind::kFloat) {
    // This makes the zeros equal, and keeps the low bits of whole numbers clear for both signs.
    const u64 magnitude = bits & ~kSign, infinity = Dtype::kInfinity;
    if (magnitude > infinity) return kSign + (infinity | infinity >> 1);
    return bits & kSign ? kSign - magnitude : kSign + magnitude;
  } else if constexpr (Dtype::kKind == Kind::kInteger) {
    return Dtype::kSigned ? bits ^ kSign : bits;
  } else {
    return bits != 0;
  }
}

PHI_INLINE void widen(Range& range, const Range& more) {
  range = {max(range.inverted_least, more.inverted_least), max(range.greatest, more.greatest),
           range.varying | more.varying};
}

// A team has a thread for each column of the window, and takes a row at a time.
PHI_INLINE void measure_columns(const MeasureArguments<PHI_LAYOUT>& a) {
  __shared__ Range ranges[kThreads];
  const auto& window = a.window;
  const int width = int(window.width.size), teams = kThreads / width, team = threadIdx.x / width;
  const i64 column = offset_of(window.columns, window.first + threadIdx.x % width);
  const i64 rows = window.rows.size, step = i64(gridDim.x) * teams;
  const u64 first = ordinal_at(window.x, column);
  Range range{~first, first, 0};
  for (i64 row = i64(blockIdx.x) * teams + team; row < rows; row += kRowsAtOnce * step) {
    u64 ordinals[kRowsAtOnce];
#pragma unroll
    for (int j = 0; j < kRowsAtOnce; ++j) {
      const i64 offset = offset_of(window.rows, min_of(row + j * step, rows - 1));
      ordinals[j] = ordinal_at(window.x, column + offset);
    }
#pragma unroll
    for (const u64 ordinal : ordinals) widen(range, {~ordinal, ordinal, ordinal ^ first});
  }
  for (int left = teams; left > 1; left = (left + 1) / 2) {
    const int kept = (left + 1) / 2;
    if (team >= kept && team < left) ranges[threadIdx.x] = range;
    __syncthreads();
    if (team + kept < left) widen(range, ranges[threadIdx.x + kept * width]);
  }
  if (team > 0) return;
  atomicMax(&a.ranges[threadIdx.x].inverted_least, range.inverted_least);
  atomicMax(&a.ranges[threadIdx.x].greatest, range.greatest);
  atomicOr(&a.ranges[threadIdx.x].varying, range.varying);
}

PHI_INLINE void pack_keys(const PackKeysArguments<PHI_LAYOUT>& a) {
  const i64 first = i64(blockIdx.x) * kRowsAtOnce * kThreads + threadIdx.x;
  i64 offsets[kRowsAtOnce];
  u64 keys[kRowsAtOnce];
#pragma unroll
  for (int j = 0; j < kRowsAtOnce; ++j) {
    const i64 row = min_of(first + j * kThreads, a.rows.size - 1);
    offsets[j] = offset_of(a.rows, row);
    keys[j] = a.groups ? read(a.groups + row) : 0;
  }
#pragma unroll 1
  for (int f = 0; f < a.field_count; ++f) {
    const Field field = a.fields[f];
#pragma unroll
    for (int j = 0; j < kRowsAtOnce; ++j) {
      const u64 part = (ordinal_at(a.x, offsets[j] + field.offset) - field.base) >> field.shift;
      // A field may have 64 bits, and one shift by 64 is undefined.
      keys[j] = keys[j] << (field.bits - 1) << 1 | (part & ~0ull >> (64 - field.bits));
    }
  }
#pragma unroll
  for (int j = 0; j < kRowsAtOnce; ++j) {
    const i64 row = first + j * kThreads;
    if (row >= a.rows.size) return;
    a.low[row] = Key(a.high ? keys[j] & ~(~0ull << a.low_bits) : keys[j]);
    if (a.high) a.high[row] = Key(keys[j] >> a.low_bits);
  }
}

PHI_INLINE void find_difference(const FindDifferenceArguments<PHI_LAYOUT>& a) {
  __shared__ u64 farthest;
  if (threadIdx.x == 0) farthest = 0;
  __syncthreads();
  const auto& window = a.window;
  const i64 width = window.width.size;
  u64 distance = 0;
  for (i64 at = grid_thread(); at < window.rows.size * width; at += i64(gridDim.x) * kThreads) {
    const i64 row = divide(window.width, Key(at)), column = at - row * width;
    const i64 first = read(a.firsts + read(a.groups + row));
    const i64 offset = offset_of(window.columns, window.first + column);
    if (ordinal_at(window.x, offset + offset_of(window.rows, row)) !=
        ordinal_at(window.x, offset + offset_of(window.rows, first))) {
      distance = max(distance, u64(width - column));
    }
  }
  if (distance) atomicMax(&farthest, distance);
  __syncthreads();
  if (threadIdx.x == 0 && farthest) atomicMax(a.distance, farthest);
}

PHI_KERNEL(measure_columns, measure_columns, MeasureArguments<PHI_LAYOUT>)
PHI_KERNEL(pack_keys, pack_keys, PackKeysArguments<PHI_LAYOUT>)
PHI_KERNEL(find_difference, find_difference, FindDifferenceArguments<PHI_LAYOUT>)
