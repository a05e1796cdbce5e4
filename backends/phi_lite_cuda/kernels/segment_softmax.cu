// `segment_softmax`: one reduction finds each segment's maximum and its sum of exponentials.
#include "reduce_by_key.cuh"

PHI_INLINE float exponential(float value) { return expf(value); }
PHI_INLINE double exponential(double value) { return exp(value); }

// Returns the row of the totals for a slot that has edges.
PHI_INLINE i64 totals_row(const SortedTargets<Key>& targets, i64 slot) {
  if (!targets.is_sparse) return slot;
  const Key* keys = targets.keys[read(targets.is_unsorted) != 0];
  return end_of_range(
      -1, [&](i64 at) { return at + 1 < targets.edges && read(keys + at) < Key(slot); });
}

template <int kPackSize>
struct Totals {
  static constexpr int kCount = kPackSize;
  static constexpr bool kIsAligned = true;

  // Each sum is of exp(value - peak), and is scaled down when its peak rises.
  struct alignas(kCount > 1 ? 16 : 2 * sizeof(Real)) State {
    Real peaks[kCount], sums[kCount];
  };

  // A peak of -inf would give NaN on meeting another.
  PHI_INLINE static State empty() {
    State state{};
#pragma unroll
    for (Real& peak : state.peaks)
      peak = sizeof(Real) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023;
    return state;
  }

  PHI_INLINE static void add(State& state, const Real* values, const Real*) {
    State one;
#pragma unroll
    for (int j = 0; j < kCount; ++j) one.peaks[j] = values[j], one.sums[j] = 1;
    combine(state, one);
  }

  PHI_INLINE static void combine(State& state, const State& more) {
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      const Real rise = more.peaks[j] - state.peaks[j];
      const Real scale = exponential(rise > 0 ? -rise : rise);
      const Real own = state.sums[j], other = more.sums[j];
      state.sums[j] = rise > 0 ? own * scale + other : other * scale + own;
      if (rise > 0) state.peaks[j] = more.peaks[j];
    }
  }

  PHI_INLINE static void write(const Level<Key>& level, i64 slot, i64 pack, State state) {
    // An infinite peak makes the whole segment NaN, as it does in exp(values - peak).sum().
#pragma unroll
    for (int j = 0; j < kCount; ++j) state.sums[j] += state.peaks[j] - state.peaks[j];
    static_cast<State*>(level.out)[totals_row(level.targets, slot) * level.strips.packs + pack] =
        state;
  }
};

template <class Reducer>
PHI_INLINE void normalize(const NormalizeArguments<PHI_LAYOUT>& a) {
  constexpr int kCount = Reducer::kCount;
  using Values = Pack<Element, kCount>;
  const i64 item = grid_thread();
  if (item >= a.items) return;
  const i64 row = divide(a.per_row, Key(item)), pack = item - row * a.per_row.size;
  const i64 offset = row * a.values.stride + offset_of(a.values.row, pack * kCount);
  const Values values = Values::load_aligned(static_cast<const Element*>(a.values.data) + offset);
  Values result;
  if (const i64 slot = row_at(a.ids, row); slot >= 0) {
    const i64 at = totals_row(a.targets, slot) * a.per_row.size + pack;
    const auto totals = static_cast<const typename Reducer::State*>(a.totals)[at];
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      const Real power = exponential(to_operand<Dtype>(values.get(j)) - totals.peaks[j]);
      result.put(j, Dtype::encode(power / totals.sums[j]));
    }
  }
  result.store_aligned(static_cast<Element*>(a.out) + item * kCount);
}

using Single = Totals<1>;
using Packed = Totals<kStridedPackSize>;
using Arguments = ReduceEdgesArguments<PHI_LAYOUT>;

PHI_KERNEL(reduce_edges_single, (reduce_edges<Single, Weights::kNone>), Arguments)
PHI_KERNEL(reduce_edges_packed, (reduce_edges<Packed, Weights::kNone>), Arguments)
PHI_KERNEL(reduce_partials_single, reduce_partials<Single>, Level<Key>)
PHI_KERNEL(reduce_partials_packed, reduce_partials<Packed>, Level<Key>)
PHI_KERNEL(normalize_single, normalize<Single>, NormalizeArguments<PHI_LAYOUT>)
PHI_KERNEL(normalize_packed, normalize<Packed>, NormalizeArguments<PHI_LAYOUT>)
