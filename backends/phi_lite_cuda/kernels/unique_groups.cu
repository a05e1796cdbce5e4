// Numbers the distinct keys of `unique`, from a table of them or from their sorted list.
#include "arguments/unique.cuh"
#include "bitmask.cuh"

using Key = PHI_LAYOUT::Index;

struct Rank {
  i64 before;  // The number of set bits before this one.
  bool is_set;
};

// Reads the bit at this thread's position in the grid. Whole warps must call it.
PHI_INLINE Rank rank_of_thread(const Bitmask& bitmask) {
  const i64 segment = grid_thread() / kSegment;
  const int own = int(grid_thread() / 32 % 32);
  const u32 words = words_of(bitmask, segment)[lane_index()];
  const int earlier = __shfl_sync(kAllLanes, warp_prefix(__popc(words)).before, own);
  const u32 word = __shfl_sync(kAllLanes, words, own);
  return {segment_start(bitmask, segment) + earlier + __popc(word & ((1u << lane_index()) - 1)),
          bool(word >> lane_index() & 1)};
}

PHI_INLINE void write_integer(const Groups& out, i64 group, u64 key) {
  const u64 value = out.base + (key << out.shift);
  if (out.bytes == 8) static_cast<u64*>(out.integers)[group] = value;
  if (out.bytes == 4) static_cast<u32*>(out.integers)[group] = u32(value);
  if (out.bytes == 2) static_cast<u16*>(out.integers)[group] = u16(value);
  if (out.bytes == 1) static_cast<u8*>(out.integers)[group] = u8(value);
}

// Atomics on one address take turns. So a block keeps the first key that reaches each line of a
// small cache in shared memory, which a frequent key is likely to be, and passes it on once.
PHI_INLINE void tally(const TableArguments<Key>& a) {
  constexpr u32 kLines = 1024, kFree = ~0u, kTile = kTallyKeys * kThreads;
  __shared__ u32 tags[kLines], firsts[kLines], counts[kLines];
  for (int line = threadIdx.x; line < kLines; line += kThreads) {
    tags[line] = kFree, firsts[line] = kTile, counts[line] = 0;
  }
  const i64 start = i64(blockIdx.x) * kTile;
  u32 keys[kTallyKeys];
#pragma unroll
  for (int j = 0; j < kTallyKeys; ++j) {
    const i64 row = start + j * kThreads + threadIdx.x;
    keys[j] = row < a.rows ? u32(read(a.keys + row)) : kFree;
  }
  const auto enter = [&](u32 key, u32 first, u32 count) {
    atomicMax(a.distances + key, Key(a.rows - start - first));
    if (a.tallies) atomicAdd(a.tallies + key, Key(count));
  };
  __syncthreads();
#pragma unroll
  for (int j = 0; j < kTallyKeys; ++j) {
    // The first lane acts for all that have its key.
    const u32 key = keys[j], first = j * kThreads + threadIdx.x;
    const u32 peers = __ballot_sync(kAllLanes, key == __shfl_sync(kAllLanes, key, 0));
    if (key == kFree || (peers & ~1u) >> lane_index() & 1) continue;
    const u32 count = lane_index() == 0 ? __popc(peers) : 1;
    const u32 line = (key ^ key >> 10 ^ key >> 20) % kLines;
    const u32 tag = atomicCAS(tags + line, kFree, key);
    if (tag == kFree || tag == key) {
      atomicMin(firsts + line, first);
      if (a.tallies) atomicAdd(counts + line, count);
    } else {
      enter(key, first, count);
    }
  }
  __syncthreads();
  for (int line = threadIdx.x; line < kLines; line += kThreads) {
    if (tags[line] != kFree) enter(tags[line], firsts[line], counts[line]);
  }
}

PHI_INLINE void number_entries(const TableArguments<Key>& a) {
  const Rank rank = rank_of_thread(a.bitmask);
  if (!rank.is_set) return;
  a.ranks[grid_thread()] = Key(rank.before);
  if (a.out.integers) write_integer(a.out, rank.before, grid_thread());
  if (a.out.firsts) a.out.firsts[rank.before] = a.rows - a.distances[grid_thread()];
  if (a.out.counts) a.out.counts[rank.before] = a.tallies[grid_thread()];
}

PHI_INLINE void look_up_ranks(const TableArguments<Key>& a) {
  const i64 first = i64(blockIdx.x) * kRowsAtOnce * kThreads + threadIdx.x;
  Key ranks[kRowsAtOnce];
#pragma unroll
  for (int j = 0; j < kRowsAtOnce; ++j) {
    ranks[j] = read(a.ranks + read(a.keys + min_of(first + j * kThreads, a.rows - 1)));
  }
#pragma unroll
  for (int j = 0; j < kRowsAtOnce; ++j) {
    if (first + j * kThreads < a.rows) a.out.inverse[first + j * kThreads] = ranks[j];
  }
}

PHI_INLINE bool are_equal(const SortedKeysArguments<Key>& a, i64 one, i64 other) {
  return (read(a.low + one) == read(a.low + other)) &
         (!a.high || read(a.high + one) == read(a.high + other));
}

PHI_INLINE void mark_runs(const SortedKeysArguments<Key>& a) {
  const i64 at = grid_thread();
  if (at < a.rows) a.is_first[at] = at == 0 || !are_equal(a, at - 1, at);
}

// The sort is stable, so a run starts with its key's first row.
PHI_INLINE void number_runs(const SortedKeysArguments<Key>& a) {
  const i64 at = grid_thread();
  const i64 row = a.positions ? read(a.positions + min_of(at, a.rows - 1)) : 0;
  const Rank rank = rank_of_thread(a.bitmask);
  if (at >= a.rows) return;
  if (a.ranks) a.ranks[row] = Key(rank.before + rank.is_set - 1);
  if (!rank.is_set) return;
  if (a.out.integers) {
    write_integer(a.out, rank.before, a.low[at] | (a.high ? u64(a.high[at]) << a.low_bits : 0));
  }
  if (a.out.firsts) a.out.firsts[rank.before] = row;
  if (!a.out.counts) return;
  const auto is_inside = [&](i64 other) { return other < a.rows && are_equal(a, at, other); };
  a.out.counts[rank.before] = end_of_range(at, is_inside) - at;
}

PHI_KERNEL(tally, tally, TableArguments<Key>)
PHI_KERNEL(number_entries, number_entries, TableArguments<Key>)
PHI_KERNEL(look_up_ranks, look_up_ranks, TableArguments<Key>)
PHI_KERNEL(mark_runs, mark_runs, SortedKeysArguments<Key>)
PHI_KERNEL(number_runs, number_runs, SortedKeysArguments<Key>)
