// The loops of edge_loops.hpp, over a `Lanes` type L. They copy their arguments, which a store
// through a char pointer could otherwise change. Include it after PHI_BEGIN_TARGET.
#pragma once

#include "simd/lanes.hpp"

namespace phi {
namespace {

template <class L, int K, int64_t Column::* Offset>
PHI_INLINE void prefetch_tile(const char* row, const Column* tile) {
  constexpr int kBytes = L::kCount * L::kSize;
  const uintptr_t start = reinterpret_cast<uintptr_t>(row);
#pragma GCC unroll 8
  for (int k = 0; k < K; k += 64 / kBytes) {
    __builtin_prefetch(reinterpret_cast<const char*>(start + tile[k].*Offset));
  }
  if constexpr (K * L::kCount > 1) {
    __builtin_prefetch(reinterpret_cast<const char*>(start + tile[K - 1].*Offset + kBytes - 1));
  }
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

// Each loop adds to the time of a build, so only the widest vectors get the longest tiles.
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

PHI_INLINE void prefetch_row(const RowTable& table, const int64_t* rows, int64_t i, int64_t bytes) {
  const char* row = table.address(rows[i]);
  for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(row + at);
  __builtin_prefetch(row + bytes - 1);
}

// The last vector ends with the row, and `is_new` has the lanes that no other one covers.
template <class L, class Mask>
PHI_INLINE typename L::Real dot(const char* a, const char* b, int64_t bytes, Mask is_new) {
  using V = typename L::V;
  constexpr int kBytes = L::kCount * L::kSize;
  const int64_t last = bytes - kBytes;
  V sums = is_new ? L::read(a + last) * L::read(b + last) : V{};
  for (int64_t at = 0; at < last; at += kBytes) sums += L::read(a + at) * L::read(b + at);
  return L::sum(sums) + 0;  // A sum is never -0.
}

template <class L>
void dot_rows(const Dots& shared, const int64_t* a_rows, const int64_t* b_rows, int64_t n,
              char* out) {
  using Real = typename L::Real;
  constexpr int64_t kBytes = L::kCount * L::kSize, kPiece = 96 * kBytes;  // Within kLongestSum.
  const Dots dots = shared;
  const int64_t bytes = dots.length * L::kSize, row_bytes = bytes * dots.heads;
  const int64_t fetched = row_bytes < 1024 ? row_bytes : 1024;
  const int64_t ahead = dots.a.ahead > dots.b.ahead ? dots.a.ahead : dots.b.ahead;
  Real numbers[L::kCount];
  for (int i = 0; i < L::kCount; ++i) numbers[i] = i;
  const auto lane = load_vector<typename L::V>(numbers);
  const auto is_new = lane >= L::all(-dots.length & (L::kCount - 1)), all = lane >= L::all(0);
  for (int64_t i = -ahead; i < n; ++i) {
    if (i + ahead < n) {
      if (dots.a.ahead) prefetch_row(dots.a, a_rows, i + ahead, fetched);
      if (dots.b.ahead) prefetch_row(dots.b, b_rows, i + ahead, fetched);
    }
    if (i < 0) continue;
    const char *a = dots.a.row(a_rows[i]), *b = dots.b.row(b_rows[i]);
    for (int64_t head = 0; head < dots.heads; ++head, a += bytes, b += bytes, out += L::kSize) {
      if (bytes < kPiece + kBytes) {
        L::One::write(out, dot<L>(a, b, bytes, is_new));
        continue;
      }
      double total = 0;
      int64_t at = 0;
      for (; at + kPiece + kBytes <= bytes; at += kPiece)
        total += dot<L>(a + at, b + at, kPiece, all);
      L::One::write(out, total + dot<L>(a + at, b + at, bytes - at, is_new));
    }
  }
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
    if (softmax.values.ahead) {
      const uint64_t later = edges.edge(at + softmax.values.ahead);
      __builtin_prefetch(softmax.values.address(later) + column.in_edge);
      __builtin_prefetch(softmax.out + later * softmax.out_stride + column.in_row, 1);
    }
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
      L::write(softmax.out + edges.edge(at) * softmax.out_stride + column.in_row, terms[i] / sum);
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
    const uint64_t edge = softmax.edges.edge(at);
    const auto value = L::read(softmax.values.address(edge) + column.in_edge);
    L::write(softmax.out + edge * softmax.out_stride + column.in_row,
             L::exp(value - moments[0]) / moments[1]);
  }
}

template <class Layer, class Format, int Bytes = Layer::kVectorBytes>
EdgeLoops edge_loops_as(int64_t length) {
  constexpr int kReal = sizeof(typename Lanes<Layer, Format, 1>::Real);
  constexpr int kLanes = Bytes < 16 ? 1 : Bytes / kReal;
  constexpr int kVectors = Bytes == Layer::kVectorBytes ? kMostVectors : kMostVectors / 2;
  if constexpr (kLanes > 1) {
    if (length < kLanes) return edge_loops_as<Layer, Format, Bytes / 2>(length);
  }
  using L = Lanes<Layer, Format, kLanes>;
  return {
      kLanes,          kVectors,    choose_fold<L, kVectors>,
      write_vector<L>, dot_rows<L>, {softmax_segments<L>, softmax_measure<L>, softmax_write<L>}};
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
