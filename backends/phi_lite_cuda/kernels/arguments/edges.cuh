// The arguments of the kernels of `gather_reduce`, `gather_dot` and `segment_softmax`.
#pragma once

#include "arguments/index.cuh"

namespace phi::cuda {

// The most entries that a block of reduce_by_key.cuh holds in shared memory.
template <class Key>
inline constexpr int kMaxTileEntries = 8192 / sizeof(Key);
inline constexpr int kEntriesAtOnce = 4;  // A thread starts this many loads before it uses one.

// An array, as rows whose elements may have any layout.
template <class Layout>
struct RowArray {
  const void* data;
  typename Layout::Stride stride;
  Layout row;
};

// How blocks share the columns of a row. A team of `lanes` threads takes that many packs, which are
// a strip. One launch takes the strips from `first_pack` on.
struct Strips {
  i64 width, packs;  // The elements in a row, and its packs, of which the last may be short.
  i64 first_pack;
  Axis<u32> lanes;
  Axis<u32> tiles;  // Blocks in each strip.
};

// The edges' targets in order. Only the device knows whether the sort had to move the edges, so a
// kernel reads `keys[*is_unsorted]`. The same goes for `sources` and `extras` below.
template <class Key>
struct SortedTargets {
  const Key *is_unsorted, *keys[2];
  i64 edges;
  // Whether a softmax keeps a slot's totals at the place of its first edge, and not at the slot.
  bool is_sparse;
};

// One level of a reduction by key. See reduce_by_key.cuh.
template <class Key>
struct Level {
  Strips strips;
  SortedTargets<Key> targets;
  // The entries, in each level but the first.
  const Key* keys;
  const void* partials;
  i64 entries;
  i32 teams, steps;  // A tile has `steps` entries for each team.
  // Two entries for each tile, which the next level reads. Null in the last level.
  Key* next_keys;
  void* next_partials;
  void* out;
  Key* is_filled;  // Null, or a word for each slot, which is set when the slot is written.
  Key slots;       // Keys from this one on are ignored.
  bool is_mean;
};

// The first level, whose entries are the edges in order of their targets.
template <class Layout>
struct ReduceEdgesArguments {
  Level<typename Layout::Index> level;
  Column sources[2], extras[2];  // An extra is an edge's weight, or else its position.
  Bounds source_bounds;
  RowArray<Layout> x, weight;
};

template <class Key>
struct ClearSlotsArguments {
  Strips strips;
  void* out;
  const Key* is_filled;
  i64 slots;
};

template <class Layout>
struct NormalizeArguments {
  void* out;
  const void* totals;
  i64 items;
  Axis<typename Layout::Index> per_row;  // In packs.
  RowIndex ids;
  SortedTargets<typename Layout::Index> targets;
  RowArray<Layout> values;
};

template <class Layout>
struct GatherDotArguments {
  struct Side {
    RowIndex index;
    RowArray<Layout> heads;  // The first element of each vector.
    i64 step;                // The stride along a vector.
  };

  void* out;
  i64 items, packs;  // The number of products, and the length of each.
  Axis<typename Layout::Index> heads;
  i32 lane_bits;  // A team of 2^lane_bits lanes shares a product.
  i32 rounds;     // The products of each team. There are no more than it has lanes.
  Side sides[2];
};

}  // namespace phi::cuda
