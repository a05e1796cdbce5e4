// The arguments of the kernels of `scatter_nd`, of `segment_reduce` and of their sort. A cell is
// one slice of the output. Keys, rows and table entries have the type `Layout::Index`.
#pragma once

#include "arguments/index.cuh"

namespace phi::cuda {

inline constexpr int kMaxDigitBits = 9;
// Keys per thread. A small sort is faster in short tiles, which make more blocks.
template <class Key>
inline constexpr int kLongTileKeys = 64 / sizeof(Key);
inline constexpr int kShortTileKeys = 4;
inline constexpr u32 kFewTiles = 128;  // Up to this many, the sort needs no scan of its counts.
inline constexpr int kLevelBits = 5;
inline constexpr int kFixedPointItems = 4;  // Items per thread in each round.

// One pass of a stable radix sort of keys, and of up to two columns that move with them.
template <class Key>
struct SortArguments {
  const Key* keys;
  Column columns[2];
  Key *sorted_keys, *sorted_columns[2];  // Null for a column that is not there.
  Key* counts;
  Key* next_counts;  // Null, or zeros to which this pass adds the counts for the next.
  // Null, or a zero that `list_cells` sets if the keys are out of order. If it stays zero, the
  // other kernels do nothing.
  Key* is_unsorted;
  i64 size, tiles;
  i32 shift, bits;  // This pass's digit, which has 1 to kMaxDigitBits bits.
};

// Makes the keys and the counts of the first pass, from an Indexer or a RowIndex.
template <class Key, class Index>
struct ListCellsArguments {
  SortArguments<Key> pass;
  Key *keys, *cleared;
  i64 cleared_size;
  Key skipped;  // The key of a row whose index is bad.
  Index index;
};

// The output of a scatter, and its values before the updates.
template <class Layout>
struct Target {
  void* out;
  const void* x;  // It is `out` for an update in place. If null, an empty cell becomes zeros.
  Layout out_layout, x_layout;
};

// A table has an entry for each cell and starts as zeros. An entry becomes one more than the cell's
// last row (`claim_cells`), or than the start of its sorted run (`sum_groups`).
template <class Layout>
struct ClaimCellsArguments {
  typename Layout::Index* table;
  Indexer<Layout> indexer;
};

template <class Layout>
struct ScatterAtomicallyArguments {
  void* out;
  const void* updates;
  Axis<typename Layout::Index> per_row;
  Layout layout, out_layout;
  Indexer<Layout> indexer;
};

// The updates, as runs of rows that go to one cell. Long runs are summed as a tree: level n holds
// the sum of each aligned group of 32^n sorted rows that all go to one cell. The tree's shape
// depends only on the index, so the bits never vary.
template <class Layout>
struct Runs {
  Target<Layout> target;
  const void* updates;
  void* partial_sums;
  i64 rows, levels, cells;
  bool is_mean;
  bool is_dense;  // Whether the updates are in C order, and aligned to a pack.
  Axis<typename Layout::Index> per_row;  // In packs.
  Layout layout;                         // The layout of the updates.
};

template <class Key>
struct Sorted {
  const Key *keys, *rows;
};

template <class Layout>
struct RunsArguments {
  Sorted<typename Layout::Index> sorted;
  Runs<Layout> runs;
  typename Layout::Index* table;  // If not null, `sum_groups` fills it and `merge_cells` reads it.
  i32 level;                      // The level that `sum_groups` fills.
};

struct ScatterSmallArguments {
  Runs<Narrow> runs;
  Indexer<Narrow> indexer;
};

// See fixed_point.cu. Both tables start as zeros.
struct FixedPointSums {
  u32* scales;  // A word for each cell, with a byte for each column.
  u64* sums;    // One for each element of the output.
  i32 precision;
  i32 rounds;  // Iterations of each block in `add_scaled`.
  Axis<u32> per_row;
};

template <class Layout>
struct FixedPointArguments : FixedPointSums {
  const void* updates;
  Layout layout;
  Indexer<Layout> indexer;
};

struct RoundSumsArguments : FixedPointSums {
  Target<Narrow> target;
};

}  // namespace phi::cuda
