// Folds the updates of `scatter_nd` once their rows are sorted by cell.
#pragma once

#include "layout.cuh"

// What the routines on sorted rows are given in each call.
template <class Reduce, class Key>
struct Sorted {
  typename Reduce::T* out;
  const typename Reduce::T* updates;
  const Key *keys, *rows;
  typename Reduce::Sum* partials;
};

// Long runs are summed as a tree: level n holds the sum of each aligned group of 32^n sorted rows
// that all go to one cell. Its shape depends only on the index, so the bits never vary.
template <class Reduction, int kLanes, class KeyType, class Layout>
struct Runs {
  using Reduce = Reduction;
  using Key = KeyType;
  using T = typename Reduce::T;
  using Sum = typename Reduce::Sum;
  using Index = typename Layout::Index;
  using Arrays = Sorted<Reduce, Key>;
  static constexpr int kCount = kLanes, kLevelBits = 5;

  struct Sums {
    Sum lanes[kLanes];
  };

  i64 rows, levels, cells;
  Axis<Index> per_row;  // in packs
  Layout layout;        // of the updates

  PHI_INLINE i64 items() const { return rows * per_row.size; }

  PHI_INLINE Pack<T, kLanes> update(const Arrays& arrays, i64 row, i64 column) const {
    const i64 position = (row * per_row.size + column) * kLanes;
    return layout.template load<kLanes>(arrays.updates, position);
  }

  PHI_INLINE bool is_group(const Arrays& arrays, int level, i64 at) const {
    const i64 length = 1ll << kLevelBits * level;
    return (at & (length - 1)) == 0 && at + length <= rows &&
           arrays.keys[at] == arrays.keys[at + length - 1];
  }

  PHI_INLINE Sums& partial(const Arrays& arrays, int level, i64 at, i64 column) const {
    i64 group = at >> kLevelBits * level;
    for (int below = 1; below < level; ++below) group += rows >> kLevelBits * below;
    return reinterpret_cast<Sums*>(arrays.partials)[group * per_row.size + column];
  }

  PHI_INLINE static Sums lift(const Pack<T, kLanes>& pack) {
    Sums sums;
#pragma unroll
    for (int j = 0; j < kLanes; ++j) sums.lanes[j] = Reduce::lift(pack.get(j));
    return sums;
  }

  PHI_INLINE Sums term(const Arrays& arrays, int level, i64 at, i64 column) const {
    return level ? partial(arrays, level, at, column)
                 : lift(update(arrays, arrays.rows[at], column));
  }

  PHI_INLINE static void fold(Sums& sums, const Sums& more) {
#pragma unroll
    for (int j = 0; j < kLanes; ++j) sums.lanes[j] = Reduce::fold(sums.lanes[j], more.lanes[j]);
  }

  PHI_INLINE void sum_group(const Arrays& arrays, int level, i64 item) const {
    const i64 group = per_row.divide(Index(item)), column = item - group * per_row.size;
    const i64 first = group << kLevelBits * level, step = 1ll << kLevelBits * (level - 1);
    if (!is_group(arrays, level, first)) return;
    Sums sums = term(arrays, level - 1, first, column);
    for (int child = 1; child < 1 << kLevelBits; ++child) {
      fold(sums, term(arrays, level - 1, first + child * step, column));
    }
    partial(arrays, level, first, column) = sums;
  }

  // `old`, joined with the run that starts at `at`.
  PHI_INLINE Pack<T, kLanes> folded(const Arrays& arrays, const Pack<T, kLanes>& old, i64 at,
                                    i64 column) const {
    const Key key = arrays.keys[at];
    Sums sums = lift(old);
    do {
      int level = 0;
      while (level < levels && is_group(arrays, level + 1, at)) ++level;
      fold(sums, term(arrays, level, at, column));
      at += 1ll << kLevelBits * level;
    } while (at < rows && arrays.keys[at] == key);
    Pack<T, kLanes> result;
#pragma unroll
    for (int j = 0; j < kLanes; ++j) result.put(j, Reduce::lower(sums.lanes[j]));
    return result;
  }

  // Changes the output in place, if the item's row is the one that speaks for its run.
  PHI_INLINE void apply(const Arrays& arrays, i64 item) const {
    const i64 at = per_row.divide(Index(item)), column = item - at * per_row.size;
    const Key key = arrays.keys[at];
    if (i64(key) >= cells) return;
    T* target = arrays.out + (i64(key) * per_row.size + column) * kLanes;
    if constexpr (Reduce::kOverwrites) {
      if (at + 1 < rows && arrays.keys[at + 1] == key) return;
      update(arrays, arrays.rows[at], column).store_aligned(target);
    } else {
      if (at > 0 && arrays.keys[at - 1] == key) return;
      const auto old = *reinterpret_cast<const Bits<sizeof(T) * kLanes>*>(target);
      folded(arrays, Pack<T, kLanes>::from_bits(old), at, column).store_aligned(target);
    }
  }
};
