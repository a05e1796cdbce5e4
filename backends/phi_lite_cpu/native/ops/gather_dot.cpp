// Each edge has a result of its own, so the order of the edges changes no bit. They are taken as
// they come, unless long rows of both arrays would be read at random. Then they are sorted by their
// row of `b`, so that each row of `b` is read only once.
#include "access/copy.hpp"
#include "ops/edges.hpp"

namespace phi {
namespace {

// In edges. Prefetching stops at the end of a batch, so a short one would often wait for memory.
constexpr int64_t kBatch = 1024;
// In bytes. With ten edges to a row on an AMD EPYC, a sort broke even here, and saved a third of
// the time at twice this.
constexpr int64_t kLongestUnsortedRow = 256;

// Whether, in a sample of the index, most consecutive rows lie more than a cache's size apart.
bool jumps(EdgeIndex& index, const NodeRows& rows) {
  constexpr int64_t kSample = 64;
  int64_t sample[kSample], far = 0;
  if (index.count() < 2 * kSample) return false;
  if (!EdgeIndex::Cursor(index).read(index.count() / 2, kSample, sample)) return false;
  for (int64_t i = 1; i < kSample; ++i) {
    far += exceeds_cache(std::abs((sample[i] - sample[i - 1]) * rows.stride));
  }
  return far > kSample / 2;
}

}  // namespace

void gather_dot(Call& call, const View& a, const View& a_index, const View& b, const View& b_index,
                Mode mode) {
  require_real_floats(a);
  require(a.dtype == b.dtype && a.rank() > 1 && a_index.shape == b_index.shape &&
              a.axes(1, a.rank()).shape == b.axes(std::min(1, b.rank()), b.rank()).shape,
          "a and b must have rows of one shape, and their indices one length.");
  EdgeIndex a_ends(call, a_index, 0, a.shape[0], mode, true);
  EdgeIndex b_ends(call, b_index, 1, b.shape[0], mode, true);
  Dims shape{a_ends.count()};
  shape.append(a.shape, 1, a.rank() - 1);
  char* out = call.allocate(0, shape, a.dtype);
  if (shape.product() == 0 || a.shape.back() == 0) {
    a_ends.check();
    b_ends.check();
    return fill_zeros(call, shape.product() * a.dtype.size, out);
  }

  const NodeRows a_rows(call, a, mode), b_rows(call, b, mode);
  const Dots dots{a_rows, b_rows, shape.product(1, shape.rank()), a.shape.back()};
  const DotLoop loop = call.isa.edge_loops(a.dtype, dots.length).dots;
  const int64_t count = shape[0], out_stride = dots.heads * a.dtype.size;
  const int64_t row_bytes = out_stride * dots.length;
  std::optional<SortedEdges> sorted;
  if (row_bytes > kLongestUnsortedRow && count / 3 >= b.shape[0] && bit_width(count) <= 32 &&
      jumps(a_ends, a_rows) && jumps(b_ends, b_rows)) {
    sorted.emplace(call, &a_ends, b_ends, true, 0);
  }
  const Work work{count, count * traffic(a_rows, 2.0 * row_bytes + kCacheLine)};
  in_parallel_floats(call, work, [&](Ranges& ranges) {
    EdgeIndex::Cursor a_cursor(a_ends), b_cursor(b_ends);
    alignas(kCacheLine) int64_t from_a[kBatch], from_b[kBatch], places[kBatch];
    for (Range range; ranges.next(range);) {
      for (int64_t at = range.begin; at < range.end; at += kBatch) {
        const int64_t n = std::min(kBatch, range.end - at);
        if (sorted) {
          const EdgeList edges = *sorted;
          for (int64_t i = 0; i < n; ++i) {
            from_a[i] = edges.source(at + i);
            from_b[i] = edges.target(at + i);
            places[i] = edges.edge(at + i);
          }
          loop(dots, from_a, from_b, places, n, out);
        } else if (a_cursor.read(at, n, from_a) && b_cursor.read(at, n, from_b)) {
          loop(dots, from_a, from_b, nullptr, n, out + at * out_stride);
        }
      }
    }
  });
  a_ends.throw_if_bad();
  b_ends.throw_if_bad();
}

PHI_KERNEL(gather_dot);

}  // namespace phi
