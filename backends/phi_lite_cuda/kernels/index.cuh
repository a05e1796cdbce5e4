// Reads rows of an index array, as gathers and scatters both do.
#pragma once

#include "arguments/index.cuh"
#include "layout.cuh"

PHI_INLINE i64 read_index(const void* data, i64 offset, bool is_int64, bool once = false) {
  const i64* wide = static_cast<const i64*>(data) + offset;
  const i32* narrow = static_cast<const i32*>(data) + offset;
  if (once) return is_int64 ? read_once(wide) : read_once(narrow);
  return is_int64 ? read(wide) : read(narrow);
}

template <class T, class Word, int kCount, class Row>
PHI_INLINE void read_column_as(const Column& column, Word (&words)[kCount], Row row) {
#pragma unroll
  for (int j = 0; j < kCount; ++j) {
    const T value = read(static_cast<const T*>(column.data) + row(j) * column.stride);
    const bool fits = sizeof(T) <= sizeof(Word) || value == i32(value);
    words[j] = fits ? Word(value) : 0x7fffffffu + (value < 0);
  }
}

// Sets `words[j]` to the signed word of row `row(j)`. One that does not fit is clamped, so that an
// index that is out of range stays so.
template <class Word, int kCount, class Row>
PHI_INLINE void read_column(const Column& column, Word (&words)[kCount], Row row) {
  if (!column.data) {
#pragma unroll
    for (int j = 0; j < kCount; ++j) words[j] = Word(row(j));
  } else if (column.bytes == 4) {
    read_column_as<i32>(column, words, row);
  } else if (column.bytes == 8) {
    read_column_as<i64>(column, words, row);
  } else {
    read_column_as<i16>(column, words, row);
  }
}

// Moves `value` onto an axis, and returns whether it was out of range and is not to be clipped.
PHI_INLINE bool confine(i64& value, i64 size, bool wraps, bool clips) {
  if (value < 0 && wraps) value += size;
  if (u64(value) < u64(size)) return false;
  value = value < 0 ? 0 : size - 1;
  return !clips;
}

// Returns the row that a word of `read_column` names, or -1 if it is out of range.
template <class Word>
PHI_INLINE i64 row_of(const Bounds& bounds, Word word) {
  i64 value = typename Axis<Word>::Stride(word);
  if (!confine(value, bounds.size, bounds.wraps, bounds.clips)) return value;
  if (bounds.error) *bounds.error = 1;
  return -1;
}

// Returns the row that element `at` of an index names, or -1 if it is out of range.
PHI_INLINE i64 row_at(const RowIndex& index, i64 at) {
  u64 word[1];
  read_column(index.column, word, [&](int) { return at; });
  return row_of(index.bounds, word[0]);
}

// Sets `offset[j]` to the offset that row `row[j]` of the index points to. Bit j of the result is
// set if that row is out of range.
template <bool kOnce = false, class Layout, int kCount>
PHI_INLINE u32 resolve(const Indexer<Layout>& indexer, const i64 (&row)[kCount],
                       i64 (&offset)[kCount]) {
  i64 at[kCount];
#pragma unroll
  for (int j = 0; j < kCount; ++j) {
    at[j] = offset_of(indexer.rows, row[j]);
    offset[j] = offset_of(indexer.batches, row[j]);
  }
  // The coordinates of a row share a sector, which must stay cached until the last is read.
  const bool once = kOnce && indexer.depth == 1;
  u32 bad = 0;
#pragma unroll 1
  for (int a = 0; a < indexer.depth; ++a) {
    const auto axis = indexer.axes[a];
    i64 values[kCount];
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      values[j] = read_index(indexer.data, at[j] + a * indexer.step, indexer.is_int64, once);
    }
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      bad |= u32(confine(values[j], axis.size, indexer.wraps, indexer.clips)) << j;
      offset[j] += values[j] * axis.stride;
    }
  }
  if (bad && indexer.error) *indexer.error = 1;
  return bad;
}

// Returns the cell of a row, or `skipped` if its index is bad.
template <class Layout>
PHI_INLINE i64 cell_of(const Indexer<Layout>& indexer, i64 row, i64 skipped) {
  const i64 rows[1] = {row};
  i64 cells[1];
  return resolve(indexer, rows, cells) ? skipped : cells[0];
}

// Returns this thread's unit number `j`. Callers load the last unit again in place of those past
// the end, so only stores need a guard.
template <int kUnits>
PHI_INLINE i64 unit_of_thread(int j) {
  return (i64(blockIdx.x) * kUnits + j) * kThreads + threadIdx.x;
}
