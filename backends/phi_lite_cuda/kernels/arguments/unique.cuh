// The arguments of the kernels of `unique`. A row is one element, or with `axis=0` one slice. The
// ordinal of an element is an unsigned number with the order that `unique` gives to its dtype.
#pragma once

#include "arguments/mask.cuh"

namespace phi::cuda {

inline constexpr int kMaxFields = 32;  // The most columns that one key is made from.
inline constexpr int kTallyKeys = 16;  // Keys per thread in `tally`.
inline constexpr int kRowsAtOnce = 4;  // The rows that a thread loads from before it uses one.

// Some consecutive columns of each row.
template <class Layout>
struct Window {
  const void* x;
  Layout rows, columns;
  i64 first;
  Axis<typename Layout::Index> width;
};

// The ordinals in a column. Each word starts as zero and only rises.
struct Range {
  u64 inverted_least, greatest;
  u64 varying;  // The bits in which any two differ.
};

template <class Layout>
struct MeasureArguments {
  Window<Layout> window;
  Range* ranges;
};

template <class Layout>
struct FindDifferenceArguments {
  Window<Layout> window;
  const i64 *groups, *firsts;
  // A zero that becomes the distance to the window's end from the first column in which a row
  // differs from the first of its group.
  u64* distance;
};

// A part of a key: the low `bits` bits of `(ordinal - base) >> shift`.
struct Field {
  i64 offset;
  u64 base;
  i32 shift, bits;
};

// A key is a row's group, if there are groups yet, followed by the fields.
template <class Layout>
struct PackKeysArguments {
  const void* x;
  Layout rows;
  const i64* groups;
  typename Layout::Index *low, *high;  // Unless `high` is null, it gets all but `low_bits` bits.
  i32 low_bits, field_count;
  Field fields[kMaxFields];
};

// The results that are wanted. The others are null.
struct Groups {
  i64 *firsts, *inverse, *counts;
  // An integer that is a whole row is `base + (key << shift)`, which saves gathering it.
  void* integers;
  u64 base;
  i32 shift, bytes;
};

// A table with an entry for each possible key.
template <class Key>
struct TableArguments {
  const Key* keys;
  i64 rows, entries;
  Key* distances;  // Zeros, which become the distance to the end from each key's first row.
  Key* tallies;    // Null, or zeros that become the counts.
  Key* ranks;
  Bitmask bitmask;  // The entries that are in use.
  Groups out;
};

template <class Key>
struct SortedKeysArguments {
  const Key *low, *high, *positions;  // The last two may be null.
  i64 rows, low_bits;
  // Null, or where the inverse goes before it is widened. More of these scattered stores hit L2.
  Key* ranks;
  u8* is_first;
  Bitmask bitmask;  // `is_first`, packed.
  Groups out;
};

}  // namespace phi::cuda
