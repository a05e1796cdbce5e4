// What the inner loops of gather_reduce, gather_dot and segment_softmax take. They compute in
// float64 for that dtype, and otherwise in float32.
#pragma once

#include <cstdint>

#include "phi/element.hpp"

namespace phi {

// Each float32 addition errs by up to 2^-24 of the sum. So this many in a row stay within 1e-5 of
// the sum of magnitudes, and a longer sum goes on in float64.
constexpr int64_t kLongestSum = 127;

// Edges in the order of their targets. A word holds the target, below it the edge's number, and
// below that the source, unless `sources` is an array of its own. Both arrays go on for
// kLongestSum + 1 words with all bits set, so that loops may look ahead.
struct EdgeList {
  PHI_INLINE int64_t target(int64_t at) const { return words[at] >> target_shift; }
  PHI_INLINE uint64_t edge(int64_t at) const { return words[at] >> edge_shift & edge_mask; }
  PHI_INLINE uint64_t source(int64_t at) const { return sources[at] & source_mask; }
  // The words of this target and earlier ones are below this.
  PHI_INLINE uint64_t limit(uint64_t target) const { return (target + 1) << target_shift; }

  const uint64_t *words, *sources;
  int target_shift, edge_shift;
  uint64_t edge_mask, source_mask;
};

// The rows of an array. Row number `count` is `zeros`, which stands for a bad index under "fill".
struct RowTable {
  PHI_INLINE const char* row(uint64_t i) const { return i == count ? zeros : address(i); }
  // Any `i` will do for a prefetch.
  PHI_INLINE const char* address(uint64_t i) const {
    return reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(data) + i * stride);
  }

  const char* data;
  int64_t stride;
  uint64_t count;
  const char* zeros;
  int64_t ahead;  // How many edges ahead to prefetch, or 0 for rows that are in the cache.
};

// Where one vector lies, in bytes: in a row of x or the result, and in the data of an edge.
struct Column {
  int64_t in_row, in_edge;
};

// What one weight covers.
enum class Weights { kRow, kVector, kElement };

// A tile is the part of a row that is folded in registers: 1, 2, 4 or up to this many vectors.
constexpr int kMostVectors = 8, kMostLanes = 16;

struct Fold {
  EdgeList edges;
  RowTable x, weight;
  char* out;
  int64_t out_stride;
  bool is_mean, is_min;
};

// Folds one tile of the targets from `target` to `end`, whose edges start at `*at`. Stops before a
// target with more than kLongestSum edges, returns where it stopped, and moves `*at` along.
// With `partial`, it folds only the edges from `*at` to `end`, all of `target`, and stores the
// vectors there, neither divided nor rounded.
using FoldLoop = int64_t (*)(const Fold& fold, const Column* tile, int64_t target, int64_t* at,
                             int64_t end, void* partial);

struct Dots {
  RowTable a, b;
  int64_t heads, length;
};

// The results of edge i go to row `places[i]` of `out`, or to row i if `places` is null.
using DotLoop = void (*)(const Dots& dots, const int64_t* a_rows, const int64_t* b_rows,
                         const int64_t* places, int64_t n, char* out);

struct Softmax {
  PHI_INLINE char* result(uint64_t edge) const {
    return reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(out) + edge * out_stride);
  }

  EdgeList edges;
  RowTable values;
  char* out;
  int64_t out_stride;
};

// Each loop handles one vector of the edges from `at` to `end`. `moments` is a vector of maxima,
// and then one of the sums of the exponentials that were shifted by them.
struct SoftmaxLoops {
  // Stops before a segment with more than kLongestSum edges, and returns where it stopped.
  int64_t (*segments)(const Softmax& softmax, Column column, int64_t at, int64_t end);
  // For at most kLongestSum edges.
  void (*measure)(const Softmax& softmax, Column column, int64_t at, int64_t end, void* moments);
  void (*write)(const Softmax& softmax, Column column, int64_t at, int64_t end,
                const void* moments);
};

// The loops for one dtype and one length of vector.
struct EdgeLoops {
  int lanes, most_vectors;
  FoldLoop (*fold)(int vectors, Weights weights, bool adds);
  void (*write)(const void* vector, char* to);  // Rounds it to the dtype.
  DotLoop dots;
  SoftmaxLoops softmax;
};

}  // namespace phi
