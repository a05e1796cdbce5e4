// Reduces each run of equal keys in a sorted list of entries, in an order that the keys fix.
//
// A block takes a tile of consecutive entries and a strip of their columns, so all blocks have the
// same work however long the runs are. Each team of threads walks a part of the tile, and writes
// the runs that lie inside that part. A scan over the teams joins the pieces of the other runs. The
// tile's first and last runs may go on in other tiles, so they become two entries of a much shorter
// sorted list, which the next launch reduces in the same way.
//
// A Reducer has a State for one pack of columns, with `empty`, `add`, `combine` and `write`.
// Unless it has `kIsAligned`, a row must be contiguous, but may have any length and address.
#pragma once

#include "arguments/edges.cuh"
#include "dtypes.cuh"
#include "index.cuh"

using Dtype = PHI_OTHER;
using Real = decltype(Dtype::decode(0));
using Key = PHI_LAYOUT::Index;

inline constexpr int kTile = kMaxTileEntries<Key>;

// Where a thread works.
struct Place {
  u32 tile, strip, team, lane;
  i64 pack;

  PHI_INLINE explicit Place(const Strips& strips) {
    strip = divide(strips.tiles, u32(blockIdx.x));
    tile = blockIdx.x - strip * strips.tiles.size;
    team = divide(strips.lanes, u32(threadIdx.x));
    lane = threadIdx.x - team * strips.lanes.size;
    pack = strips.first_pack + i64(strip) * strips.lanes.size + lane;
  }
};

inline constexpr int kStaged = 2;

// The kStaged entries that a thread copies at once. Those past the end repeat the last.
struct Staged {
  i64 first, last;

  PHI_INLINE i64 operator()(int j) const { return min_of(first + j * kThreads, last); }
};

// Copies the keys of the block's tile to `tile_keys`. It also calls `stage(k, entry)`, which is to
// copy the rest of each `entry(j)` to place `k + j * kThreads`.
template <class Stage>
PHI_INLINE void stage_tile(const Level<Key>& level, const Key* keys, Key* tile_keys, Stage stage) {
  const int length = level.teams * level.steps;
  const i64 first = i64(Place(level.strips).tile) * length;
  const i64 last = min_of(first + length, level.entries) - 1;
#pragma unroll 1
  for (int k = threadIdx.x; k < length; k += kStaged * kThreads) {
    const Staged entry{first + k, last};
    Key own[kStaged];
#pragma unroll
    for (int j = 0; j < kStaged; ++j) own[j] = read(keys + entry(j));
    stage(k, entry);
#pragma unroll
    for (int j = 0; j < kStaged; ++j) {
      tile_keys[k + j * kThreads] = first + k + j * kThreads <= last ? own[j] : level.slots;
    }
  }
  __syncthreads();
}

// `load(k)` starts the loads for entry `k` of the tile, and `add(state, loaded)` uses them.
template <class Reducer, class Load, class Add>
PHI_INLINE void reduce_tile(const Level<Key>& level, const Key* keys, Load load, Add add) {
  using State = typename Reducer::State;
  __shared__ State states[kThreads];
  const Place at(level.strips);
  const int lanes = level.strips.lanes.size, team = at.team;
  const int begin = team * level.steps, end = begin + level.steps;
  const bool is_active = team < level.teams && at.pack < level.strips.packs;
  const auto write = [&](Key key, const State& state) {
    if (key >= level.slots) return;
    Reducer::write(level, key, at.pack, state);
    if (level.is_filled && at.pack == level.strips.first_pack) level.is_filled[key] = 1;
  };

  State state = Reducer::empty();
  const Key first_key = is_active ? keys[begin] : 0;
  Key key = first_key;
  if (is_active) {
#pragma unroll 1
    for (int batch = begin / kEntriesAtOnce; batch < end / kEntriesAtOnce; ++batch) {
      decltype(load(0)) loaded[kEntriesAtOnce];
      Key next[kEntriesAtOnce];
#pragma unroll
      for (int j = 0; j < kEntriesAtOnce; ++j) {
        loaded[j] = load(batch * kEntriesAtOnce + j);
        next[j] = keys[batch * kEntriesAtOnce + j];
      }
#pragma unroll
      for (int j = 0; j < kEntriesAtOnce; ++j) {
        if (next[j] != key) {
          if (key == first_key) {
            states[threadIdx.x] = state;
          } else {
            write(key, state);
          }
          state = Reducer::empty();
          key = next[j];
        }
        add(state, loaded[j]);
      }
    }
  }

  // Extend each team's last run back to its start in the tile, by doubling.
  State head = key != first_key ? states[threadIdx.x] : state;
  const auto ends_with = [&](int other, Key wanted) {
    return is_active && other >= 0 && keys[(other + 1) * level.steps - 1] == wanted;
  };
  states[threadIdx.x] = state;
  for (int distance = 1;; distance *= 2) {
    const bool extends = ends_with(team - distance, key);
    if (!__syncthreads_or(extends)) break;
    if (extends) Reducer::combine(state, states[threadIdx.x - distance * lanes]);
    __syncthreads();
    states[threadIdx.x] = state;
  }
  if (!is_active) return;

  const Key tile_first = keys[0], tile_last = keys[level.teams * level.steps - 1];
  const auto finish = [&](Key own, const State& total) {
    if (!level.next_keys || (own != tile_first && own != tile_last)) return write(own, total);
    const i64 pair = 2 * (i64(at.strip) * level.strips.tiles.size + at.tile);
    State* next = static_cast<State*>(level.next_partials) + pair * lanes + at.lane;
    next[own == tile_first ? 0 : lanes] = total;
    if (tile_first == tile_last) next[lanes] = Reducer::empty();
  };
  if (key != first_key) {
    if (ends_with(team - 1, first_key)) Reducer::combine(head, states[threadIdx.x - lanes]);
    finish(first_key, head);
  }
  if (team + 1 == level.teams || keys[end] != key) finish(key, state);
  if (level.next_keys && at.strip == 0 && threadIdx.x == 0) {
    level.next_keys[2 * i64(at.tile)] = tile_first;
    level.next_keys[2 * i64(at.tile) + 1] = tile_last;
  }
}

enum class Weights {
  kNone,
  kEdges,     // One for each edge, which the sort moves with it, or none.
  kHeads,     // One for each pack, found by the edge's position.
  kElements,  // One for each element.
};

template <class Reducer, Weights kWeights>
PHI_INLINE void reduce_edges(const ReduceEdgesArguments<PHI_LAYOUT>& a) {
  constexpr int kCount = Reducer::kCount;
  constexpr bool kIsStaged = kWeights == Weights::kEdges, kHasExtras = kWeights != Weights::kNone;
  using State = typename Reducer::State;
  using Values = Pack<Element, kCount>;
  using Stride = PHI_LAYOUT::Stride;
  __shared__ __align__(16) Key keys[kTile];
  __shared__ __align__(16) Stride sources[kTile];
  __shared__ __align__(16)
      typename Choose<kIsStaged, Real, Stride>::Type extras[kHasExtras ? kTile : 1];

  const bool is_moved = read(a.level.targets.is_unsorted);
  stage_tile(a.level, a.level.targets.keys[is_moved], keys, [&](int k, Staged entry) {
    [[maybe_unused]] Key source[kStaged], extra[kStaged];
    if constexpr (kHasExtras) read_column(a.extras[is_moved], extra, entry);
    read_column(a.sources[is_moved], source, entry);
#pragma unroll
    for (int j = 0; j < kStaged; ++j) {
      sources[k + j * kThreads] = Stride(row_of(a.source_bounds, source[j]));
      if constexpr (kIsStaged) {
        extras[k + j * kThreads] = a.weight.data ? to_operand<Dtype>(Element(extra[j])) : 1;
      } else if constexpr (kHasExtras) {
        extras[k + j * kThreads] = Stride(extra[j]);
      }
    }
  });

  const i64 column = min_of(Place(a.level.strips).pack, a.level.strips.packs - 1) * kCount;
  const int count = int(min_of<i64>(a.level.strips.width - column, kCount));
  const Element* x = static_cast<const Element*>(a.x.data) + offset_of(a.x.row, column);
  const Element* weight = static_cast<const Element*>(a.weight.data);
  if constexpr (kHasExtras && !kIsStaged) weight += offset_of(a.weight.row, column);
  struct Message {
    Values values;
    Pack<Element, kWeights == Weights::kElements ? kCount : 1> weights;
    Real weight;
  };
  const auto load = [&](int k) {
    Message message{};
    if (const Element* from = x + i64(sources[k]) * a.x.stride; sources[k] >= 0) {
      message.values =
          Reducer::kIsAligned ? Values::load_aligned(from) : Values::load(from, 1, count);
    }
    if constexpr (kIsStaged) {
      message.weight = extras[k];
    } else if constexpr (kHasExtras) {
      message.weights = message.weights.load_aligned(weight + i64(extras[k]) * a.weight.stride);
    }
    return message;
  };
  reduce_tile<Reducer>(a.level, keys, load, [](State& state, const Message& message) {
    Real values[kCount], weights[kCount];
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      values[j] = to_operand<Dtype>(message.values.get(j));
      const Element bits = message.weights.get(kWeights == Weights::kElements ? j : 0);
      weights[j] = kIsStaged ? message.weight : to_operand<Dtype>(bits);
    }
    Reducer::add(state, values, weights);
  });
}

template <class Reducer>
PHI_INLINE void reduce_partials(const Level<Key>& level) {
  using State = typename Reducer::State;
  __shared__ __align__(16) Key keys[kTile];
  stage_tile(level, level.keys, keys, [](int, Staged) {});
  const Place at(level.strips);
  const i64 first = i64(at.tile) * level.teams * level.steps, lanes = level.strips.lanes.size;
  const State* strip = static_cast<const State*>(level.partials) + at.strip * level.entries * lanes;
  reduce_tile<Reducer>(
      level, keys,
      [&](int k) { return strip[min_of(first + k, level.entries - 1) * lanes + at.lane]; },
      [](State& state, const State& more) { Reducer::combine(state, more); });
}
