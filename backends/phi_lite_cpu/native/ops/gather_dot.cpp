// Each edge has a result of its own, so the edges are taken in their order, with no sort.
#include "access/copy.hpp"
#include "ops/edges.hpp"

namespace phi {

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
  const int64_t out_stride = dots.heads * a.dtype.size;
  const Work work{shape[0], shape[0] * (2.0 * out_stride * dots.length + kCacheLine)};
  in_parallel_floats(call, work, [&](Ranges& ranges) {
    EdgeIndex::Batch a_batch(a_ends), b_batch(b_ends);
    for (Range range; ranges.next(range);) {
      for (int64_t at = range.begin; at < range.end; at += kOffsetBatch) {
        const int64_t n = std::min(kOffsetBatch, range.end - at);
        const int64_t *from_a = a_batch.read(at, n), *from_b = b_batch.read(at, n);
        if (from_a && from_b) loop(dots, from_a, from_b, n, out + at * out_stride);
      }
    }
  });
  a_ends.throw_if_bad();
  b_ends.throw_if_bad();
}

PHI_KERNEL(gather_dot);

}  // namespace phi
