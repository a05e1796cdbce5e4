// One pass of a stable radix sort, by up to 9 bits: count, scan, then move.
#include "arguments/scatter.cuh"
#include "index.cuh"
#include "scan.cuh"

constexpr int kMaxDigits = 1 << kMaxDigitBits;
static_assert(kMaxDigits == 2 * kThreads, "each thread looks after two neighbouring digits");

using Key = PHI_LAYOUT::Index;
constexpr int kLong = kLongTileKeys<Key>, kShort = kShortTileKeys;

// A number for each of a thread's two digits.
template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T low, high;
};

template <class T>
PHI_INLINE Pair<T>& pair_of_thread(T* by_digit) {
  return reinterpret_cast<Pair<T>*>(by_digit)[threadIdx.x];
}

template <int kPerThread>
struct Pass {
  static constexpr int kTile = kThreads * kPerThread;

  const SortArguments<Key>& a;

  PHI_INLINE bool is_needless() const { return a.is_unsorted && !read(a.is_unsorted); }
  PHI_INLINE u32 digits() const { return 1u << a.bits; }
  PHI_INLINE int digit(Key key) const { return int(key >> a.shift) & (digits() - 1); }
  PHI_INLINE bool owns_digits() const { return 2 * threadIdx.x < digits(); }

  // With many tiles, the counts are stored digit-major for `scan_digits`, which appends the total
  // of each digit. With few, they are stored tile-major and each block adds them up for itself,
  // which saves a launch.
  PHI_INLINE static bool is_scanned() { return gridDim.x > kFewTiles; }
  PHI_INLINE Key* scanned_count() const {
    return a.counts + 2 * i64(threadIdx.x) * gridDim.x + blockIdx.x;
  }

  PHI_INLINE void store_counts(Pair<u32> counts) const {
    if (!owns_digits()) return;
    if (is_scanned()) {
      scanned_count()[0] = counts.low;
      scanned_count()[gridDim.x] = counts.high;
    } else {
      pair_of_thread(a.counts + blockIdx.x * digits()) = {counts.low, counts.high};
    }
  }

  // Returns how often this thread's digits occur in earlier tiles, and in all.
  PHI_INLINE Prefix<Pair<Key>> occurrences() const {
    Prefix<Pair<Key>> sums = {};
    if (!owns_digits()) return sums;
    if (is_scanned()) {
      return {{scanned_count()[0], scanned_count()[gridDim.x]},
              pair_of_thread(a.counts + i64(digits()) * gridDim.x)};
    }
#pragma unroll 16
    for (u32 tile = 0; tile < gridDim.x; ++tile) {
      const Pair<Key> in_tile = pair_of_thread(a.counts + tile * digits());
      sums.before.low += tile < blockIdx.x ? in_tile.low : 0;
      sums.before.high += tile < blockIdx.x ? in_tile.high : 0;
      sums.total.low += in_tile.low;
      sums.total.high += in_tile.high;
    }
    return sums;
  }

  // A warp owns a contiguous part of the tile, so order within the tile is by warp, then `j`, then
  // lane.
  PHI_INLINE i64 position(int j) const {
    return i64(blockIdx.x) * kTile + (warp_index() * kPerThread + j) * 32 + lane_index();
  }

  // Keys past the end have the last digit, which leaves them last.
  PHI_INLINE void load(Key (&own)[kPerThread]) const {
#pragma unroll
    for (int j = 0; j < kPerThread; ++j) {
      own[j] = position(j) < a.size ? read(a.keys + position(j)) : ~Key(0);
    }
  }
};

template <int kPerThread>
PHI_INLINE void count_digits(const SortArguments<Key>& a) {
  const Pass<kPerThread> pass{a};
  if (pass.is_needless()) return;
  __shared__ __align__(8) u32 histogram[kMaxDigits];
  pair_of_thread(histogram) = {};
  Key keys[kPerThread];
  pass.load(keys);
  __syncthreads();
#pragma unroll
  for (const Key key : keys) atomicAdd(histogram + pass.digit(key), 1u);
  __syncthreads();
  pass.store_counts(pair_of_thread(histogram));
}

// Sets `cells[j]` to the cell of row `row(j)`, or to `skipped` if its index is bad.
template <int kCount, class Row>
PHI_INLINE void read_cells(const Indexer<PHI_LAYOUT>& indexer, Key skipped, Key (&cells)[kCount],
                           Row row) {
  i64 rows[kCount], offsets[kCount];
#pragma unroll
  for (int j = 0; j < kCount; ++j) rows[j] = row(j);
  const u32 bad = resolve(indexer, rows, offsets);
#pragma unroll
  for (int j = 0; j < kCount; ++j) cells[j] = bad >> j & 1 ? skipped : Key(offsets[j]);
}

template <int kCount, class Row>
PHI_INLINE void read_cells(const RowIndex& index, Key skipped, Key (&cells)[kCount], Row row) {
  read_column(index.column, cells, row);
#pragma unroll
  for (Key& cell : cells) {
    const i64 found = row_of(index.bounds, cell);
    cell = found < 0 ? skipped : Key(found);
  }
}

// A thread reads `kUnroll` rows of the index at once.
template <int kPerThread, int kUnroll, class Index>
PHI_INLINE void list_cells(const ListCellsArguments<Key, Index>& a) {
  const Pass<kPerThread> pass{a.pass};
  __shared__ __align__(8) u32 histogram[kMaxDigits];
  pair_of_thread(histogram) = {};
  for (i64 at = grid_thread(); at < a.cleared_size; at += i64(gridDim.x) * kThreads) {
    a.cleared[at] = 0;
  }
  __syncthreads();
  const Key first = Key(pass.position(0)), last = Key(a.pass.size - 1);
  // Each lane compares its key with that of the lane before. Lane 0 needs the last key of the
  // previous 32, which lane 31 keeps here.
  Key held[1] = {};
  if (a.pass.is_unsorted && lane_index() == 31 && first >= 32) {
    read_cells(a.index, a.skipped, held, [&](int) { return i64(min_of<Key>(first - 32, last)); });
  }
  bool is_unsorted = false;
#pragma unroll 1
  for (Key row = first; row < first + 32 * kPerThread; row += 32 * kUnroll) {
    Key keys[kUnroll];
    read_cells(a.index, a.skipped, keys,
               [&](int j) { return i64(min_of<Key>(row + 32 * j, last)); });
#pragma unroll
    for (int j = 0; j < kUnroll; ++j) {
      const Key offered = lane_index() == 31 ? held[0] : keys[j];
      is_unsorted |= keys[j] < __shfl_sync(kAllLanes, offered, lane_index() + 31);
      held[0] = keys[j];
      if (row + 32 * j > last) continue;
      a.keys[row + 32 * j] = keys[j];
      atomicAdd(histogram + pass.digit(keys[j]), 1u);
    }
  }
  if (__syncthreads_or(is_unsorted) && a.pass.is_unsorted && threadIdx.x == 0) {
    *a.pass.is_unsorted = 1;
  }
  pass.store_counts(pair_of_thread(histogram));
}

PHI_INLINE void scan_digits(const SortArguments<Key>& a) {
  if (Pass<kLong>{a}.is_needless()) return;
  Key* counts = a.counts;
  const i64 tiles = a.tiles;
  constexpr int kUnroll = 4;
  Key* own_counts = counts + blockIdx.x * tiles;
  Key carry = 0;
  for (i64 round = 0; round < tiles; round += kThreads * kUnroll) {
    const i64 first = round + threadIdx.x * kUnroll;
    Key held[kUnroll], sum = 0;
#pragma unroll
    for (int j = 0; j < kUnroll; ++j)
      sum += held[j] = first + j < tiles ? own_counts[first + j] : 0;
    const Prefix<Key> prefix = block_prefix(sum);
    sum = carry + prefix.before;
#pragma unroll
    for (int j = 0; j < kUnroll; ++j) {
      if (first + j < tiles) own_counts[first + j] = sum;
      sum += held[j];
    }
    carry += prefix.total;
  }
  if (threadIdx.x == 0) counts[gridDim.x * tiles + blockIdx.x] = carry;
}

PHI_INLINE u32 lanes_with(int digit) {
  u32 lanes = kAllLanes;
#pragma unroll
  for (int bit = 1; bit < kMaxDigits; bit *= 2) {
    const u32 set = __ballot_sync(kAllLanes, digit & bit);
    lanes &= digit & bit ? set : ~set;
  }
  return lanes;
}

template <int kPerThread>
PHI_INLINE void move_by_digit(const SortArguments<Key>& a) {
  constexpr int kTile = kThreads * kPerThread;
  const Pass<kPerThread> pass{a};
  if (pass.is_needless()) return;
  __shared__ __align__(4) u16 starts[kWarps][kMaxDigits];
  __shared__ __align__(16) Key to_global[kMaxDigits];
  __shared__ Key tile_keys[kTile], tile_words[kTile];
  Key keys[kPerThread];
  pass.load(keys);
  // Each column is loaded a step before it is needed.
  Key words[kPerThread];
  const Key first_row = Key(pass.position(0)), last_row = Key(a.size - 1);
  const auto row = [&](int j) { return i64(min_of<Key>(first_row + 32 * j, last_row)); };
  read_column(a.columns[0], words, row);
  for (int warp = 0; warp < kWarps; ++warp) pair_of_thread(starts[warp]) = {};
  // While the keys load, find where this tile's first key with each digit goes in the output.
  if (gridDim.x > 1) {
    const Prefix<Pair<Key>> own = pass.occurrences();
    const Key smaller_digits = block_prefix(own.total.low + own.total.high).before;
    pair_of_thread(to_global) = {smaller_digits + own.before.low,
                                 smaller_digits + own.total.low + own.before.high};
  }
  __syncthreads();

  // Rank each key among those of its warp with the same digit.
  u16* own_starts = starts[warp_index()];
  int ranks[kPerThread];
#pragma unroll
  for (int j = 0; j < kPerThread; ++j) {
    const int digit = pass.digit(keys[j]);
    const u32 peers = lanes_with(digit);
    ranks[j] = own_starts[digit] + __popc(peers & ((1u << lane_index()) - 1));
    __syncwarp();
    if (peers >> lane_index() == 1) own_starts[digit] = u16(ranks[j] + 1);
    __syncwarp();
  }
  __syncthreads();

  // Turn the counts into offsets in the sorted tile, and those into offsets in the output.
  Pair<int> in_tile = {};
  for (int warp = 0; warp < kWarps; ++warp) {
    const Pair<u16> counts = pair_of_thread(starts[warp]);
    in_tile = {in_tile.low + counts.low, in_tile.high + counts.high};
  }
  const int first = block_prefix(in_tile.low + in_tile.high).before;
  Pair<int> start = {first, first + in_tile.low};
  Pair<Key>& offset = pair_of_thread(to_global);
  offset =
      gridDim.x > 1 ? Pair<Key>{offset.low - start.low, offset.high - start.high} : Pair<Key>{};
  for (int warp = 0; warp < kWarps; ++warp) {
    const Pair<u16> counts = pair_of_thread(starts[warp]);
    pair_of_thread(starts[warp]) = {u16(start.low), u16(start.high)};
    start = {start.low + counts.low, start.high + counts.high};
  }
  __syncthreads();

#pragma unroll
  for (int j = 0; j < kPerThread; ++j) {
    ranks[j] += own_starts[pass.digit(keys[j])];
    tile_keys[ranks[j]] = keys[j];
    tile_words[ranks[j]] = words[j];
  }
  if (a.sorted_columns[1]) read_column(a.columns[1], words, row);
  __syncthreads();

  const int valid_count = int(min_of<i64>(a.size - i64(blockIdx.x) * kTile, kTile));
#pragma unroll 4
  for (int k = threadIdx.x; k < valid_count; k += kThreads) {
    const Key key = tile_keys[k], to = to_global[pass.digit(key)] + k;
    a.sorted_keys[to] = key;
    if (a.sorted_columns[0]) a.sorted_columns[0][to] = tile_words[k];
    if (a.next_counts) {
      // One lane adds for all that share a counter, since equal keys would contend for it.
      const u32 slot = u32(to / kTile) * pass.digits() + pass.digit(key >> a.bits);
      const u32 peers = __match_any_sync(__activemask(), slot);
      if (peers >> lane_index() == 1) atomicAdd(a.next_counts + slot, Key(__popc(peers)));
    }
  }

  if (!a.sorted_columns[1]) return;
  __syncthreads();
#pragma unroll
  for (int j = 0; j < kPerThread; ++j) tile_words[ranks[j]] = words[j];
  __syncthreads();
#pragma unroll 4
  for (int k = threadIdx.x; k < valid_count; k += kThreads) {
    a.sorted_columns[1][Key(to_global[pass.digit(tile_keys[k])] + k)] = tile_words[k];
  }
}

PHI_KERNEL(count_digits_short, count_digits<kShort>, SortArguments<Key>)
PHI_KERNEL(count_digits_long, count_digits<kLong>, SortArguments<Key>)
PHI_KERNEL(scan_digits, scan_digits, SortArguments<Key>)
PHI_KERNEL(list_cells_short, (list_cells<kShort, kShort>),
           ListCellsArguments<Key, Indexer<PHI_LAYOUT>>)
PHI_KERNEL(list_cells_long, (list_cells<kLong, 8>), ListCellsArguments<Key, Indexer<PHI_LAYOUT>>)
PHI_KERNEL(list_rows_short, (list_cells<kShort, kShort>), ListCellsArguments<Key, RowIndex>)
PHI_KERNEL(list_rows_long, (list_cells<kLong, 4>), ListCellsArguments<Key, RowIndex>)
PHI_KERNEL(move_by_digit_short, move_by_digit<kShort>, SortArguments<Key>)
// Left alone, the compiler takes so many registers for this one that only two blocks fit on an SM.
// On an H200, three were 5% faster than four.
PHI_BOUNDED_KERNEL((kThreads, 3), move_by_digit_long, move_by_digit<kLong>, SortArguments<Key>)
