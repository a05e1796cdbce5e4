// Reduces the updates of a scatter once their rows are sorted by cell. A run is the consecutive
// sorted rows that go to one cell.
#pragma once

#include "arguments/scatter.cuh"
#include "layout.cuh"

// An item is one pack of `kPackSize` elements of one row.
template <class Reduce, int kPackSize, class Layout>
struct RunReducer {
  using T = typename Reduce::T;
  using Accumulator = typename Reduce::Accumulator;
  using Index = typename Layout::Index;
  using Key = Index;

  struct Accumulators {
    Accumulator elements[kPackSize];
  };

  const Runs<Layout>& runs;
  Sorted<Key> sorted;

  PHI_INLINE i64 items() const { return runs.rows * runs.per_row.size; }

  // A pack never spans two rows of the updates, but it may span two rows of their layout.
  PHI_INLINE static Pack<T, kPackSize> load_pack(const Layout& layout, const void* data,
                                                 i64 position) {
    return load<kPackSize, true>(layout, static_cast<const T*>(data), position);
  }

  PHI_INLINE Pack<T, kPackSize> update(i64 row, i64 column) const {
    const i64 position = (row * runs.per_row.size + column) * kPackSize;
    return load_pack(runs.layout, runs.updates, position);
  }

  PHI_INLINE bool is_group(int level, i64 at) const {
    const i64 length = 1ll << kLevelBits * level;
    return (at & (length - 1)) == 0 && at + length <= runs.rows &&
           sorted.keys[at] == sorted.keys[at + length - 1];
  }

  PHI_INLINE Accumulators& partial(int level, i64 at, i64 column) const {
    i64 group = at >> kLevelBits * level;
    for (int below = 1; below < level; ++below) group += runs.rows >> kLevelBits * below;
    return reinterpret_cast<Accumulators*>(runs.partial_sums)[group * runs.per_row.size + column];
  }

  PHI_INLINE static Accumulators to_accumulator(const Pack<T, kPackSize>& pack) {
    Accumulators sums;
#pragma unroll
    for (int j = 0; j < kPackSize; ++j) sums.elements[j] = Reduce::to_accumulator(pack.get(j));
    return sums;
  }

  PHI_INLINE static void combine(Accumulators& sums, const Accumulators& more) {
#pragma unroll
    for (int j = 0; j < kPackSize; ++j)
      sums.elements[j] = Reduce::combine(sums.elements[j], more.elements[j]);
  }

  // Accumulates the terms of `level` that cover the sorted rows from `at` to `end`. A thread's time
  // is mostly the wait for its loads, so it starts several at once.
  PHI_INLINE void combine_terms(Accumulators& sums, int level, i64 at, i64 end, i64 column) const {
    constexpr int kUnroll = 4;
    const int count = int((end - at) >> kLevelBits * level);
    const Index pitch = runs.per_row.size;
    if (level > 0) {
      const Accumulators* terms = &partial(level, at, column);
#pragma unroll 4
      for (int k = 0; k < count; ++k) combine(sums, Accumulators(terms[i64(k) * pitch]));
    } else if (runs.is_dense) {
      const T* first = static_cast<const T*>(runs.updates) + column * kPackSize;
#pragma unroll 1
      for (int done = 0; done < count; done += kUnroll) {
        Pack<T, kPackSize> packs[kUnroll];
#pragma unroll
        for (int j = 0; j < kUnroll; ++j) {
          const Key row = sorted.rows[at + min_of(done + j, count - 1)];
          packs[j] = Pack<T, kPackSize>::load_aligned(first + i64(row * pitch) * kPackSize);
        }
#pragma unroll
        for (int j = 0; j < kUnroll; ++j) {
          if (done + j < count) combine(sums, to_accumulator(packs[j]));
        }
      }
    } else {
#pragma unroll 1
      for (; at < end; ++at) combine(sums, to_accumulator(update(sorted.rows[at], column)));
    }
  }

  PHI_INLINE void sum_group(int level, i64 item) const {
    const i64 group = divide(runs.per_row, Index(item)), column = item - group * runs.per_row.size;
    const i64 first = group << kLevelBits * level, step = 1ll << kLevelBits * (level - 1);
    if (!is_group(level, first) || i64(sorted.keys[first]) >= runs.cells) return;
    Accumulators sums = level > 1 ? partial(level - 1, first, column)
                                  : to_accumulator(update(sorted.rows[first], column));
    combine_terms(sums, level - 1, first + step, first + (step << kLevelBits), column);
    partial(level, first, column) = sums;
  }

  PHI_INLINE i64 end_of_run(i64 at) const {
    const Key key = sorted.keys[at];
    return end_of_range(at, [&](i64 k) { return k < runs.rows && sorted.keys[k] == key; });
  }

  // Returns `old`, reduced with the run of sorted rows from `start` to `end`.
  PHI_INLINE Pack<T, kPackSize> reduced_run(const Pack<T, kPackSize>& old, i64 start, i64 end,
                                            i64 column) const {
    const auto length = [](int level) { return 1ll << kLevelBits * level; };
    // With no `x`, a minimum or a maximum starts from the run's first update.
    Accumulators sums =
        to_accumulator(Reduce::kAdds || runs.target.x ? old : update(sorted.rows[start], column));
    Accumulators earlier;
    bool has_earlier = false;
    for (i64 at = start; at < end;) {
      // Rise to the highest level that has a whole group here, and stay until a higher one starts.
      int level = 0;
      i64 stop = end;
      for (; level < runs.levels; ++level) {
        const i64 next = (at + length(level + 1) - 1) & -length(level + 1);
        if (next + length(level + 1) > end) break;
        if (next > at) {
          stop = next;
          break;
        }
      }
      stop &= -length(level);
      if constexpr (Reduce::kAddsFloat32) stop = min_of(stop, at + length(level + 1));
      combine_terms(sums, level, at, stop, column);
      at = stop;
      // The error of a sum grows with its terms, so each 32 or fewer start again from -0.0.
      if constexpr (Reduce::kAddsFloat32) {
        if (has_earlier) combine(sums, earlier);
        if (at == end) break;
        earlier = sums;
        has_earlier = true;
#pragma unroll
        for (int j = 0; j < kPackSize; ++j) sums.elements[j] = -0.0f;
      }
    }
    Pack<T, kPackSize> result;
#pragma unroll
    for (int j = 0; j < kPackSize; ++j) {
      if constexpr (Reduce::kAdds) {
        if (runs.is_mean) sums.elements[j] = Reduce::mean(sums.elements[j], end - start);
      }
      result.put(j, Reduce::to_element(sums.elements[j]));
    }
    return result;
  }

  // The host has checked that each pack of the output is aligned and contiguous.
  PHI_INLINE T* output(i64 cell, i64 column) const {
    const i64 position = (cell * runs.per_row.size + column) * kPackSize;
    return static_cast<T*>(runs.target.out) + offset_of(runs.target.out_layout, position);
  }

  // Changes the output in place, if the item's row is the one that writes for its run.
  PHI_INLINE void apply(i64 item) const {
    const i64 at = divide(runs.per_row, Index(item)), column = item - at * runs.per_row.size;
    const Key key = sorted.keys[at];
    if (i64(key) >= runs.cells) return;
    T* target = output(key, column);
    if constexpr (Reduce::kOverwrites) {
      if (at + 1 < runs.rows && sorted.keys[at + 1] == key) return;
      update(sorted.rows[at], column).store_aligned(target);
    } else {
      if (at > 0 && sorted.keys[at - 1] == key) return;
      const auto old = *reinterpret_cast<const Bits<sizeof(T) * kPackSize>*>(target);
      reduced_run(Pack<T, kPackSize>::from_bits(old), at, end_of_run(at), column)
          .store_aligned(target);
    }
  }
};
