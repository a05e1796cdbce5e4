// `gather_reduce` on edges that are sorted by target, with the reduction PHI_TYPE.
#include "reduce_by_key.cuh"
#include "reductions.cuh"

// The packs in which a row is read and written.
template <int kPackSize, bool kAligned = true>
struct Packs {
  static constexpr int kCount = kPackSize;
  static constexpr bool kIsAligned = kAligned;

  PHI_INLINE static void store(const Pack<Element, kCount>& values, const Strips& strips, void* out,
                               i64 slot, i64 pack) {
    Element* to = static_cast<Element*>(out) + slot * strips.width + pack * kCount;
    kIsAligned ? values.store_aligned(to) : values.store(to, strips.width - pack * kCount);
  }
};

template <class Row>
struct Sum : Row {
  using Row::kCount;

  struct State {
    Real sums[kCount];
    Key count;
  };

  PHI_INLINE static State empty() { return {}; }

  PHI_INLINE static void add(State& state, const Real* values, const Real* weights) {
#pragma unroll
    for (int j = 0; j < kCount; ++j)
      state.sums[j] = exact_fma(values[j], weights[j], state.sums[j]);
    ++state.count;
  }

  PHI_INLINE static void combine(State& state, const State& more) {
#pragma unroll
    for (int j = 0; j < kCount; ++j) state.sums[j] = exact_add(state.sums[j], more.sums[j]);
    state.count += more.count;
  }

  PHI_INLINE static void write(const Level<Key>& level, i64 slot, i64 pack, State state) {
    if (level.is_mean) {
#pragma unroll
      for (Real& sum : state.sums) sum = exact_divide(sum, Real(state.count));
    }
    Pack<Element, kCount> result;
#pragma unroll
    for (int j = 0; j < kCount; ++j) result.put(j, Dtype::encode(state.sums[j]));
    Row::store(result, level.strips, level.out, slot, pack);
  }
};

template <class Row, bool kLargest>
struct Extreme : Row {
  using Row::kCount;
  // It maps floats to unsigned words of which the largest wins, so an empty State is zeros.
  using Order = MinOrMax<typename Choose<sizeof(Real) == 4, Float32, Float64>::Type, kLargest>;
  using Word = typename Order::T;

  struct State {
    Word best[kCount];
  };

  PHI_INLINE static State empty() { return {}; }

  PHI_INLINE static void add(State& state, const Real* values, const Real* weights) {
    State message;
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      message.best[j] =
          Order::to_accumulator(bit_cast<Word>(exact_multiply(values[j], weights[j])));
    }
    combine(state, message);
  }

  PHI_INLINE static void combine(State& state, const State& more) {
#pragma unroll
    for (int j = 0; j < kCount; ++j) state.best[j] = Order::combine(state.best[j], more.best[j]);
  }

  PHI_INLINE static void write(const Level<Key>& level, i64 slot, i64 pack, const State& state) {
    Pack<Element, kCount> result;
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      result.put(j, Dtype::encode(bit_cast<Real>(Order::to_element(state.best[j]))));
    }
    Row::store(result, level.strips, level.out, slot, pack);
  }
};

template <class Row>
using Least = Extreme<Row, false>;
template <class Row>
using Greatest = Extreme<Row, true>;

// Writes zeros to the slots that no edge reached. A tile is a slot for each thread.
template <class Row>
PHI_INLINE void clear_slots(const ClearSlotsArguments<Key>& a) {
  __shared__ bool is_empty[kThreads];
  const Place at(a.strips);
  const i64 first = i64(at.tile) * kThreads, slot = first + threadIdx.x;
  is_empty[threadIdx.x] = slot < a.slots && !read(a.is_filled + slot);
  const u32 teams = divide(a.strips.lanes, u32(kThreads));
  if (!__syncthreads_or(is_empty[threadIdx.x]) || at.team >= teams) return;
  if (at.pack >= a.strips.packs) return;
  for (u32 k = at.team; k < kThreads; k += teams) {
    if (is_empty[k]) Row::store({}, a.strips, a.out, first + k, at.pack);
  }
}

using Single = PHI_TYPE<Packs<1>>;
using Loose = PHI_TYPE<Packs<kStridedPackSize, false>>;
using Packed = PHI_TYPE<Packs<kMaxPackSize>>;
using Arguments = ReduceEdgesArguments<PHI_LAYOUT>;

// With 64 registers, four blocks fit on an SM. On an H100, five were up to 15% slower.
#define PHI_EDGE_KERNEL(variant, Reducer, weights)          \
  PHI_BOUNDED_KERNEL((kThreads, 4), reduce_edges_##variant, \
                     (reduce_edges<Reducer, Weights::weights>), Arguments)

#define PHI_ROW_KERNELS(variant, Reducer)                                     \
  PHI_EDGE_KERNEL(variant, Reducer, kEdges)                                   \
  PHI_KERNEL(reduce_partials_##variant, reduce_partials<Reducer>, Level<Key>) \
  PHI_KERNEL(clear_slots_##variant, clear_slots<Reducer>, ClearSlotsArguments<Key>)

PHI_ROW_KERNELS(single, Single)
PHI_ROW_KERNELS(loose, Loose)
PHI_ROW_KERNELS(packed, Packed)
PHI_EDGE_KERNEL(single_heads, Single, kHeads)
PHI_EDGE_KERNEL(packed_heads, Packed, kHeads)
PHI_KERNEL(reduce_edges_packed_elements, (reduce_edges<Packed, Weights::kElements>), Arguments)
