// `scatter_nd`, with the same bits on every run. A cell is one slice of the output.
//
// Where the order of updates matters, rows are sorted by cell, and one thread per column folds each
// run of equal cells. Elsewhere atomics do.
#include "index.cuh"
#include "reductions.cuh"

// The cell of a row, or `skipped` if its index is bad.
template <class Indexer>
PHI_INLINE i64 cell_of(const Indexer& indexer, const IndexArray& index, i64 row, i64 skipped) {
  const i64 rows[1] = {row};
  i64 cells[1];
  return indexer.resolve(index, rows, cells) ? skipped : cells[0];
}

template <class Key, class Indexer>
struct ListCells {
  IndexArray index;
  Key* keys;
  i64 skipped;
  Indexer indexer;

  PHI_INLINE void operator()() const {
    const i64 row = grid_thread();
    if (row < indexer.rows.size) keys[row] = Key(cell_of(indexer, index, row, skipped));
  }
};

template <class Reduce, class Layout, class Indexer>
struct ScatterAtomically {
  using T = typename Reduce::T;
  using Index = typename Layout::Index;

  T* out;
  const T* updates;
  IndexArray index;
  Axis<Index> per_row;
  Layout layout;
  Indexer indexer;

  PHI_INLINE void operator()() const {
    const i64 position = grid_thread();
    if (position >= layout.size) return;
    const T update = read(updates + layout.offset(position));
    const i64 row = per_row.divide(Index(position)), cell = cell_of(indexer, index, row, -1);
    if (cell >= 0) Reduce::atomically(out + (cell - row) * i64(per_row.size) + position, update);
  }
};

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
  static constexpr int kLevelBits = 5;

  struct Sums {
    Sum lanes[kLanes];
  };

  i64 rows, levels, cells;
  Axis<Index> per_row;  // in packs
  Layout layout;        // of the updates

  PHI_INLINE i64 items() const { return rows * per_row.size; }

  PHI_INLINE Pack<T, kLanes> update(const Arrays& arrays, i64 at, i64 column) const {
    const i64 position = (i64(arrays.rows[at]) * per_row.size + column) * kLanes;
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
    return level ? partial(arrays, level, at, column) : lift(update(arrays, at, column));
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

  PHI_INLINE void apply(const Arrays& arrays, i64 item) const {
    i64 at = per_row.divide(Index(item));
    const i64 column = item - at * per_row.size;
    const Key key = arrays.keys[at];
    if (i64(key) >= cells) return;
    T* target = arrays.out + (i64(key) * per_row.size + column) * kLanes;
    if constexpr (Reduce::kOverwrites) {
      if (at + 1 < rows && arrays.keys[at + 1] == key) return;
      update(arrays, at, column).store_aligned(target);
    } else {
      if (at > 0 && arrays.keys[at - 1] == key) return;
      const auto old = *reinterpret_cast<const Bits<sizeof(T) * kLanes>*>(target);
      Sums sums = lift(Pack<T, kLanes>::from_bits(old));
      do {
        int level = 0;
        while (level < levels && is_group(arrays, level + 1, at)) ++level;
        fold(sums, term(arrays, level, at, column));
        at += 1ll << kLevelBits * level;
      } while (at < rows && arrays.keys[at] == key);
      Pack<T, kLanes> result;
#pragma unroll
      for (int j = 0; j < kLanes; ++j) result.put(j, Reduce::lower(sums.lanes[j]));
      result.store_aligned(target);
    }
  }
};

template <class Runs>
struct SumGroups {
  typename Runs::Arrays arrays;
  i64 level;
  Runs runs;

  PHI_INLINE void operator()() const {
    const i64 groups = runs.rows >> Runs::kLevelBits * level;
    if (grid_thread() < groups * i64(runs.per_row.size)) {
      runs.sum_group(arrays, int(level), grid_thread());
    }
  }
};

template <class Runs>
struct ApplyRuns {
  typename Runs::Arrays arrays;
  Runs runs;

  PHI_INLINE void operator()() const {
    if (grid_thread() < runs.items()) runs.apply(arrays, grid_thread());
  }
};

// The copy, the sort and the updates in one block, for at most one row per thread.
template <class Runs, class Layout, class Indexer>
struct ScatterSmall {
  using T = typename Runs::T;

  T* out;
  const T *updates, *x;
  IndexArray index;
  Layout x_layout;
  Runs runs;
  Indexer indexer;

  PHI_INLINE void operator()() const {
    __shared__ u32 cells[kThreads], keys[kThreads], rows[kThreads];
    const int row = threadIdx.x, count = int(runs.rows);
    if (row < count) cells[row] = u32(cell_of(indexer, index, row, runs.cells));
#pragma unroll 4
    for (int at = threadIdx.x; at < x_layout.size; at += kThreads) {
      out[at] = read(x + x_layout.offset(at));
    }
    __syncthreads();
    if (row < count) {
      const u32 cell = cells[row];
      int rank = 0;
      for (int other = 0; other < count; ++other) rank += cells[other] < cell + (other < row);
      keys[rank] = cell;
      rows[rank] = row;
    }
    __syncthreads();
    const typename Runs::Arrays arrays = {out, updates, keys, rows, nullptr};
    for (int item = threadIdx.x; item < runs.items(); item += kThreads) runs.apply(arrays, item);
  }
};
