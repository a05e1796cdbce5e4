// The edges are sorted by segment. A short segment is then read once and written once. A long one
// is measured in pieces, whose maxima and sums are merged in float64, and is read again to be
// written.
#include <cmath>

#include "ops/edges.hpp"

namespace phi {
namespace {

// Threads share a wider row by parts of this many vectors.
constexpr int64_t kPartVectors = 256;
// All vectors of about this many edges are done together, while their rows are in the cache.
constexpr int64_t kEdgesAtOnce = 64;

// `Real` is the type that the loops compute in.
template <class Real>
class Normaliser {
 public:
  Normaliser(const Softmax& softmax, const SortedEdges& edges, const Columns& columns)
      : softmax_(softmax),
        edges_(edges),
        columns_(columns),
        loops_(columns.loops.softmax),
        lanes_(columns.loops.lanes),
        block_moments_(edges.blocks.empty()
                           ? 0
                           : edges.count / edges.block_size * columns.count * 2 * lanes_) {}

  // Does the first `count` edges.
  void run(Call& call, int64_t count) {
    const int64_t parts = ceil_div(columns_.count, kPartVectors), size = edges_.block_size;
    const double edge_bytes = 8.0 * softmax_.out_stride + 2 * kCacheLine;
    const auto for_blocks = [&](auto body) {
      const int64_t blocks = edges_.blocks.size();
      for_parts(call, parts, blocks, blocks * size * edge_bytes, [&](int64_t part, Range range) {
        for (int64_t i = range.begin; i < range.end; ++i) {
          for_vectors(part, [&](int64_t vector) { body(edges_.blocks[i], vector); });
        }
      });
    };
    for_blocks([&](int64_t block, int64_t vector) {
      Moments total(lanes_);
      measure(vector, block * size, (block + 1) * size, total);
      total.round(block_moments(block, vector));
    });
    for_parts(call, parts, count, count * edge_bytes, [&](int64_t part, Range range) {
      write_segments(part, boundary(range.begin), boundary(range.end));
    });
    for_blocks([&](int64_t block, int64_t vector) {
      write(vector, block * size, (block + 1) * size, block_moments(block, vector));
    });
  }

 private:
  // The `moments` of SoftmaxLoops, with sums in float64.
  struct Moments {
    explicit Moments(int lanes) : lanes(lanes) {
      std::fill_n(most, lanes, std::numeric_limits<Real>::lowest());
    }

    void merge(const Real* other) {
      for (int i = 0; i < lanes; ++i) {
        const double gap = other[i] - most[i], factor = std::exp(-std::abs(gap));
        const double sum = other[lanes + i];
        sums[i] = gap > 0 ? sums[i] * factor + sum : sums[i] + sum * factor;
        if (gap > 0) most[i] = other[i];
      }
    }

    void round(Real* to) const { std::copy_n(sums, lanes, std::copy_n(most, lanes, to)); }

    const int lanes;
    double most[kMostLanes], sums[kMostLanes] = {};
  };

  Real* block_moments(int64_t block, int64_t vector) const {
    return &block_moments_[(block * columns_.count + vector) * 2 * lanes_];
  }

  // The start of the first segment at or after this edge.
  int64_t boundary(int64_t at) const { return at ? edges_.end_of(at - 1) : 0; }

  template <class Body>
  void for_vectors(int64_t part, Body body) const {
    const int64_t end = std::min(columns_.count, (part + 1) * kPartVectors);
    for (int64_t vector = part * kPartVectors; vector < end; ++vector) body(vector);
  }

  void measure(int64_t vector, int64_t at, int64_t end, Moments& total) const {
    for (Real moments[2 * kMostLanes]; at < end; at += kLongestSum) {
      loops_.measure(softmax_, columns_.all[vector], at, std::min(end, at + kLongestSum), moments);
      total.merge(moments);
    }
  }

  void write(int64_t vector, int64_t at, int64_t end, const Real* moments) const {
    loops_.write(softmax_, columns_.all[vector], at, end, moments);
  }

  // Its blocks are written later, and get the moments of the whole segment for that.
  void write_long(int64_t vector, int64_t at, int64_t end) const {
    Moments total(lanes_);
    edges_.walk(
        at, end, [&](int64_t first, int64_t last) { measure(vector, first, last, total); },
        [&](int64_t block) { total.merge(block_moments(block, vector)); });
    Real moments[2 * kMostLanes];
    total.round(moments);
    edges_.walk(
        at, end, [&](int64_t first, int64_t last) { write(vector, first, last, moments); },
        [&](int64_t block) { total.round(block_moments(block, vector)); });
  }

  void write_segments(int64_t part, int64_t at, int64_t end) const {
    while (at < end) {
      const int64_t first = at;
      const int64_t stop = columns_.count > 1 ? boundary(std::min(end, at + kEdgesAtOnce)) : end;
      for_vectors(part, [&](int64_t vector) {
        at = loops_.segments(softmax_, columns_.all[vector], first, stop);
      });
      if (at == stop) continue;
      const int64_t last = edges_.end_of(at);
      for_vectors(part, [&](int64_t vector) { write_long(vector, at, last); });
      at = last;
    }
  }

  const Softmax& softmax_;
  const SortedEdges& edges_;
  const Columns& columns_;
  const SoftmaxLoops& loops_;
  const int lanes_;
  const Buffer<Real> block_moments_;
};

}  // namespace

void segment_softmax(Call& call, const View& values, const View& ids, int64_t size, Mode mode) {
  require_real_floats(values);
  EdgeIndex segments(call, ids, 0, size, mode, false);
  require(values.rank() > 0 && values.shape[0] == segments.count(),
          "ids must have one element for each slice of values.");
  char* out = call.allocate(0, values.shape, values.dtype);
  if (values.size() == 0) return segments.check();

  const View row = values.axes(1, values.rank());
  const SortedEdges edges(call, nullptr, segments, true, row.size());
  const Columns columns(call.isa, row, false);
  const Softmax softmax{edges, edge_rows(values, edges), out, row.size() * values.dtype.size};
  const int64_t kept = edges.first_of(size), skipped = edges.count - kept;
  for_ranges(call, {skipped, 1.0 * skipped * (softmax.out_stride + kCacheLine)}, [&](Range range) {
    for (int64_t at = kept + range.begin; at < kept + range.end; ++at) {
      std::memset(softmax.result(edges.edge(at)), 0, softmax.out_stride);
    }
  });
  if (values.dtype.size == 8) return Normaliser<double>(softmax, edges, columns).run(call, kept);
  Normaliser<float>(softmax, edges, columns).run(call, kept);
}

PHI_KERNEL(segment_softmax);

}  // namespace phi
