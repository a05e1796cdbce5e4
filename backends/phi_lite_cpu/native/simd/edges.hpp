// The loops of edge_loops.hpp, over a `Lanes` type L. They copy their arguments, which a store
// through a char pointer could otherwise change. Include it after PHI_BEGIN_TARGET.
#pragma once

#include "simd/lanes.hpp"

namespace phi {
namespace {

// Into the second level of the cache, as more is fetched ahead than the first one holds. The
// address need not exist.
PHI_INLINE void prefetch_at(const char* start, int64_t offset) {
  __builtin_prefetch(reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(start) + offset), 0, 2);
}

// The copy is what is checked, since another thread may change the original.
inline bool copy_index(const char* __restrict from, int size, int64_t n, uint64_t limit,
                       int64_t* to) {
  for (int64_t at = 0; at < n * size; at += 64) prefetch_at(from, at + 4096);
  if (size == 4) {
    for (int64_t i = 0; i < n; ++i) to[i] = load<int32_t>(from + 4 * i);
  } else {
    std::memcpy(to, from, 8 * n);
  }
  asm volatile("" ::: "memory");
  uint64_t signs = 0;
  for (int64_t i = 0; i < n; ++i) signs |= to[i] | (limit - 1 - to[i]);
  return signs >> 63 == 0;
}

inline bool pack_edges(const EdgeList& layout, int64_t first, int64_t n, const int64_t* sources,
                       const int64_t* targets, uint64_t* __restrict to) {
  const int shift = layout.target_shift;
  const uint64_t step = uint64_t{layout.edge_mask != 0} << layout.edge_shift;
  uint64_t number = first * step;
  for (int64_t i = 0; i < n; ++i, number += step)
    to[i] = uint64_t(targets[i]) << shift | number | sources[i];
  int64_t signs = 0;
  for (int64_t i = 1; i < n; ++i) signs |= targets[i] - targets[i - 1];
  return signs >= 0;
}

template <class L, int K, int64_t Column::* Offset>
PHI_INLINE void prefetch_tile(const char* row, const Column* tile) {
  constexpr int kBytes = L::kCount * L::kSize;
#pragma GCC unroll 8
  for (int k = 0; k < K; k += 64 / kBytes) prefetch_at(row, tile[k].*Offset);
  if constexpr (K * L::kCount > 1) prefetch_at(row, tile[K - 1].*Offset + kBytes - 1);
}

// A minimum is the negated maximum of the negated values.
template <class L, int K, Weights kWeights, bool kAdds>
int64_t fold_tile(const Fold& shared, const Column* columns, int64_t target, int64_t* position,
                  int64_t end, void* partial) {
  using V = typename L::V;
  using Real = typename L::Real;
  const Fold fold = shared;
  const EdgeList& edges = fold.edges;
  Column tile[K];
  for (int k = 0; k < K; ++k) tile[k] = columns[k];
  const Real sign = fold.is_min ? -1 : 1;
  const int64_t stop = partial ? end : INT64_MAX;
  int64_t at = *position;
  for (; partial || target < end; ++target) {
    const uint64_t limit = edges.limit(target);
    if (!partial && edges.words[at + kLongestSum] < limit) break;
    const int64_t first = at;
    V totals[K];
#pragma GCC unroll 8
    for (int k = 0; k < K; ++k) totals[k] = L::all(kAdds ? 0 : -__builtin_inff());
    for (; edges.words[at] < limit && at < stop; ++at) {
      if (fold.x.ahead) {
        prefetch_tile<L, K, &Column::in_row>(fold.x.address(edges.source(at + fold.x.ahead)), tile);
      }
      if (fold.weight.ahead) {
        const char* later = fold.weight.address(edges.edge(at + fold.weight.ahead));
        if constexpr (kWeights == Weights::kElement) {
          prefetch_tile<L, K, &Column::in_edge>(later, tile);
        } else {
          prefetch_tile<typename L::One, 1, &Column::in_edge>(later, tile);
        }
      }
      const char* row = fold.x.row(edges.source(at));
      const char* weights = fold.weight.address(edges.edge(at));
#pragma GCC unroll 8
      for (int k = 0; k < K; ++k) {
        const char* weight = weights + (kWeights == Weights::kRow ? 0 : tile[k].in_edge);
        V term = L::read(row + tile[k].in_row);
        term *= kWeights == Weights::kElement ? L::read(weight) : L::all(L::One::read(weight));
        if constexpr (kAdds) {
          totals[k] += term;
        } else {
          term *= sign;
          totals[k] = term > totals[k] ? term : totals[k];  // A NaN fails this, and so stays.
          totals[k] = term == term ? totals[k] : term;
        }
      }
    }
#pragma GCC unroll 8
    for (int k = 0; k < K; ++k) {
      V total = totals[k];
      if constexpr (!kAdds) total = at > first ? total * sign : V{};
      if (partial) {
        std::memcpy(static_cast<V*>(partial) + k, &total, sizeof total);
      } else {
        if (kAdds && fold.is_mean && at > first) total /= Real(at - first);
        L::write(fold.out + target * fold.out_stride + tile[k].in_row, total);
      }
    }
    if (partial) break;
  }
  *position = at;
  return target;
}

template <class L, int K>
FoldLoop choose_fold(int vectors, Weights weights, bool adds) {
  if constexpr (K > 1) {
    if (vectors < K) return choose_fold<L, K / 2>(vectors, weights, adds);
  }
  if (weights == Weights::kElement) {
    return adds ? fold_tile<L, K, Weights::kElement, true>
                : fold_tile<L, K, Weights::kElement, false>;
  }
  if (!adds) return fold_tile<L, K, Weights::kVector, false>;
  return weights == Weights::kRow ? fold_tile<L, K, Weights::kRow, true>
                                  : fold_tile<L, K, Weights::kVector, true>;
}

template <class L>
void write_vector(const void* vector, char* to) {
  L::write(to, load_vector<typename L::V>(vector));
}

PHI_INLINE void prefetch_row(const char* row, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += 64) prefetch_at(row, at);
  prefetch_at(row, bytes - 1);
}

// The last vector ends with the row, and `is_new` has the lanes that no other one covers.
template <class L, class Mask>
PHI_INLINE typename L::Real dot(const char* a, const char* b, int64_t vectors, int64_t bytes,
                                Mask is_new) {
  using V = typename L::V;
  constexpr int kBytes = L::kCount * L::kSize;
  V sums = is_new ? L::read(a + bytes - kBytes) * L::read(b + bytes - kBytes) : V{};
  for (int64_t k = 0; k < vectors - 1; ++k)
    sums += L::read(a + k * kBytes) * L::read(b + k * kBytes);
  return L::sum(sums) + 0;  // A sum is never -0.
}

// `K` is the number of vectors in a head, or 0 for any.
template <class L, int K>
void dot_rows(const Dots& shared, const int64_t* a_rows, const int64_t* b_rows,
              const int64_t* places, int64_t n, char* out) {
  using Real = typename L::Real;
  constexpr int64_t kMost = 96, kPiece = kMost * L::kCount * L::kSize;  // Within kLongestSum.
  const Dots dots = shared;
  const int64_t vectors = K ? K : (dots.length + L::kCount - 1) / L::kCount;
  const int64_t bytes = dots.length * L::kSize, row_bytes = bytes * dots.heads;
  const int64_t fetched = row_bytes < 1024 ? row_bytes : 1024;
  const int64_t ahead = dots.a.ahead > dots.b.ahead ? dots.a.ahead : dots.b.ahead;
  Real numbers[L::kCount];
  for (int i = 0; i < L::kCount; ++i) numbers[i] = i;
  const auto lane = load_vector<typename L::V>(numbers);
  const auto is_new = lane >= L::all(-dots.length & (L::kCount - 1)), all = lane >= L::all(0);
  for (int64_t i = -ahead; i < n; ++i) {
    if (ahead && i + ahead < n) {
      if (dots.a.ahead) prefetch_row(dots.a.address(a_rows[i + ahead]), fetched);
      if (dots.b.ahead) prefetch_row(dots.b.address(b_rows[i + ahead]), fetched);
      if (places) prefetch_at(out, places[i + ahead] * dots.heads * L::kSize);
    }
    if (i < 0) continue;
    const char *a = dots.a.row(a_rows[i]), *b = dots.b.row(b_rows[i]);
    char* to = out + (places ? places[i] : i) * dots.heads * L::kSize;
    for (int64_t head = 0; head < dots.heads; ++head, a += bytes, b += bytes, to += L::kSize) {
      if (vectors <= kMost + 1) {
        L::One::write(to, dot<L>(a, b, vectors, bytes, is_new));
        continue;
      }
      double total = 0;
      int64_t at = 0, left = vectors;
      for (; left > kMost + 1; left -= kMost, at += kPiece) {
        total += dot<L>(a + at, b + at, kMost, kPiece, all);
      }
      L::One::write(to, total + dot<L>(a + at, b + at, left, bytes - at, is_new));
    }
  }
}

template <class L>
PHI_INLINE void prefetch_edge(const Softmax& softmax, Column column, int64_t at) {
  if (!softmax.values.ahead) return;
  const uint64_t later = softmax.edges.edge(at + softmax.values.ahead);
  prefetch_tile<L, 1, &Column::in_edge>(softmax.values.address(later), &column);
  prefetch_tile<L, 1, &Column::in_row>(softmax.result(later), &column);
}

// Reads the edges from `at` on that are below `limit` and `end`, and returns how many there are.
// The maximum is at least the lowest finite number, so that a stretch of -inf sums to 0, not NaN.
template <class L, class V = typename L::V>
PHI_INLINE int64_t exponentials(const Softmax& softmax, Column column, int64_t at, int64_t end,
                                uint64_t limit, V* terms, V& most, V& sum) {
  const EdgeList& edges = softmax.edges;
  most = L::all(sizeof(typename L::Real) == 4 ? -__FLT_MAX__ : -__DBL_MAX__);
  int64_t n = 0;
  for (; edges.words[at] < limit && at < end; ++at, ++n) {
    prefetch_edge<L>(softmax, column, at);
    const V value = terms[n] = L::read(softmax.values.address(edges.edge(at)) + column.in_edge);
    most = value > most ? value : most;
  }
  sum = V{};
  for (int64_t i = 0; i < n; ++i) sum += terms[i] = L::exp(terms[i] - most);
  return n;
}

template <class L>
int64_t softmax_segments(const Softmax& shared, Column column, int64_t at, int64_t end) {
  const Softmax softmax = shared;
  const EdgeList& edges = softmax.edges;
  typename L::V terms[kLongestSum], most, sum;
  while (at < end) {
    const uint64_t limit = edges.limit(edges.target(at));
    if (edges.words[at + kLongestSum] < limit) break;
    const int64_t n = exponentials<L>(softmax, column, at, end, limit, terms, most, sum);
    for (int64_t i = 0; i < n; ++i, ++at) {
      L::write(softmax.result(edges.edge(at)) + column.in_row, terms[i] / sum);
    }
  }
  return at;
}

template <class L>
void softmax_measure(const Softmax& softmax, Column column, int64_t at, int64_t end, void* to) {
  typename L::V terms[kLongestSum], moments[2];
  exponentials<L>(softmax, column, at, end, ~uint64_t{0}, terms, moments[0], moments[1]);
  std::memcpy(to, moments, sizeof moments);
}

template <class L>
void softmax_write(const Softmax& shared, Column column, int64_t at, int64_t end,
                   const void* from) {
  const Softmax softmax = shared;
  typename L::V moments[2];
  std::memcpy(moments, from, sizeof moments);
  for (; at < end; ++at) {
    prefetch_edge<L>(softmax, column, at);
    const uint64_t edge = softmax.edges.edge(at);
    const auto value = L::read(softmax.values.address(edge) + column.in_edge);
    L::write(softmax.result(edge) + column.in_row, L::exp(value - moments[0]) / moments[1]);
  }
}

template <class Layer, class Format, int Bytes = Layer::kVectorBytes>
EdgeLoops edge_loops_as(int64_t length) {
  constexpr int kReal = sizeof(typename Lanes<Layer, Format, 1>::Real);
  constexpr int kLanes = Bytes < 16 ? 1 : Bytes / kReal;
  // Each loop adds to the time of a build, so only the widest vectors get the longest tiles.
  constexpr int kVectors = Bytes == Layer::kVectorBytes ? kMostVectors : kMostVectors / 2;
  if constexpr (kLanes > 1) {
    if (length < kLanes) return edge_loops_as<Layer, Format, Bytes / 2>(length);
  }
  using L = Lanes<Layer, Format, kLanes>;
  return {kLanes,
          kVectors,
          choose_fold<L, kVectors>,
          write_vector<L>,
          length == kLanes       ? dot_rows<L, 1>
          : length <= 2 * kLanes ? dot_rows<L, 2>
                                 : dot_rows<L, 0>,
          {softmax_segments<L>, softmax_measure<L>, softmax_write<L>}};
}

template <class Layer>
EdgeLoops edge_loops(DType dtype, int64_t length) {
  if (dtype.kind == Kind::kBfloat) return edge_loops_as<Layer, Bfloat16>(length);
  if (dtype.size == 2) return edge_loops_as<Layer, Float16>(length);
  return dtype.size == 4 ? edge_loops_as<Layer, float>(length)
                         : edge_loops_as<Layer, double>(length);
}

}  // namespace
}  // namespace phi
