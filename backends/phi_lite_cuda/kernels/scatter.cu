// `scatter_nd`, with the same bits on every run. A cell is one slice of the output.
//
// Where the order of updates matters, rows are sorted by cell, and one thread per column folds each
// run of equal cells. Elsewhere atomics do.
#include "index.cuh"
#include "reductions.cuh"
#include "runs.cuh"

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

// The next three use a zeroed table with an entry for each cell, so that `x` need not be copied
// first. An entry is one more than the cell's last row, or than the start of its sorted run.
template <class Key, class Indexer>
struct ClaimCells {
  IndexArray index;
  Key* table;
  Indexer indexer;

  PHI_INLINE void operator()() const {
    // Backwards, so that at a crowded cell most rows find that they have already lost.
    const i64 row = indexer.rows.size - 1 - grid_thread();
    const i64 cell = row < 0 ? -1 : cell_of(indexer, index, row, -1);
    if (cell >= 0 && const_cast<volatile Key*>(table)[cell] <= Key(row)) {
      atomicMax(table + cell, Key(row + 1));
    }
  }
};

template <class Key>
struct MarkRuns {
  const Key* keys;
  Key* table;
  i64 rows, cells;

  PHI_INLINE void operator()() const {
    const i64 at = grid_thread();
    if (at < rows && i64(keys[at]) < cells && (at == 0 || keys[at - 1] != keys[at])) {
      table[keys[at]] = Key(at + 1);
    }
  }
};

template <class Runs, class Layout>
struct MergeCells {
  typename Runs::Arrays arrays;
  const typename Runs::T* x;
  const typename Runs::Key* table;
  Layout x_layout;
  Runs runs;

  PHI_INLINE void operator()() const {
    const i64 item = grid_thread(), position = item * Runs::kCount;
    if (position >= x_layout.size) return;
    const i64 cell = runs.per_row.divide(typename Runs::Index(item));
    const i64 column = item - cell * runs.per_row.size, entry = read(table + cell);
    Pack<typename Runs::T, Runs::kCount> values;
    if (!Runs::Reduce::kOverwrites || !entry) {
      values = x_layout.template load<Runs::kCount>(x, position);
    }
    if constexpr (Runs::Reduce::kOverwrites) {
      if (entry) values = runs.update(arrays, entry - 1, column);
    } else {
      if (entry) values = runs.folded(arrays, values, entry - 1, column);
    }
    values.store_aligned(arrays.out + position);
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
