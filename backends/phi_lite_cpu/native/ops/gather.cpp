// gather_nd and take.
#include "access/copy.hpp"
#include "access/plane.hpp"
#include "access/rows.hpp"
#include "access/runs.hpp"
#include "ops/indexer.hpp"
#include "ops/ops.hpp"

namespace phi {
namespace {

int64_t take_plainly(const PlainIndex& index, const Rows& rows, int64_t at, int64_t end,
                     char* out) {
  with_run_copy(rows.bytes(), [&, from = rows.source().data](auto copy) {
    const auto take = [=](int64_t row, int64_t offset) {
      copy(out + row * copy.bytes, from + offset);
    };
    at = index.depth == 1 ? index.visit_at_depth<1>(at, end, take) : index.visit<2>(at, end, take);
  });
  return at;
}

void fill_skipped(const Resolver& resolver, int size, int64_t row_bytes, const char* fill_value,
                  char* to) {
  char* first = to + resolver.skipped[0] * row_bytes;
  copy_plane(size, {1, row_bytes / size, 0, 0, row_bytes}, fill_value, first);
  with_run_copy(row_bytes, [&](auto copy) {
    for (int64_t i = 1; i < resolver.n_skipped; ++i)
      copy(to + resolver.skipped[i] * row_bytes, first);
  });
}

// For a result that is not empty, from an x that is not either.
void gather(Call& call, const View& x, const Index& index, Element fill_value, char* out) {
  const Dims& shape = index.coordinates.shape;
  const int depth = shape.back();
  const Rows rows(call, x, index.batch_dims + depth, shape.product(0, shape.rank() - 1), out);
  Indexer indexer(rows.source(), index);
  const bool prefetch = should_prefetch(x, rows.bytes() / x.dtype.size);
  // Past the caches, only the very shortest loop keeps as many misses in flight as prefetching.
  const bool fuses = rows.are_contiguous() &&
                     (!exceeds_cache(x.size() * x.dtype.size) || (prefetch && depth == 1));
  const std::optional<PlainIndex> plain = fuses ? indexer.plain() : std::nullopt;
  in_parallel(call, rows.work(16.0 * depth + kCacheLine / 2), [&](Ranges& ranges) {
    Resolver resolver(indexer, prefetch);
    for (Range range; ranges.next(range);) {
      for (int64_t at = range.begin; at < range.end; at += kOffsetBatch) {
        if (plain) at = take_plainly(*plain, rows, at, range.end, out);
        if (at == range.end) break;
        const int64_t n = std::min(kOffsetBatch, range.end - at);
        if (!resolver.resolve(at, n, range.end)) break;
        char* to = out + at * rows.bytes();
        if (resolver.n_skipped < n) rows.take(resolver.offsets, n, to);
        if (resolver.n_skipped) fill_skipped(resolver, x.dtype.size, rows.bytes(), fill_value, to);
      }
    }
  });
  indexer.throw_if_bad();
}

// Resolves `index` once for all slices before `axis`. Returns false if it has rows to fill.
bool take_by_table(Call& call, const View& x, int axis, const Index& index, char* out) {
  const int64_t count = index.coordinates.size();
  const Rows rows(call, x, axis + 1, x.shape.product(0, axis) * count, out);
  const View slice = rows.source().axes(axis, x.rank());
  Indexer indexer(slice, index);
  return rows.take_from_slices(axis, count, out, [&](int64_t* table) {
    Resolver resolver(indexer, false);
    for (int64_t at = 0; at < count; at += kOffsetBatch) {
      const int64_t n = std::min(kOffsetBatch, count - at);
      if (!resolver.resolve(at, n, count)) indexer.throw_if_bad();
      if (resolver.n_skipped) return false;
      std::copy_n(resolver.offsets, n, table + at);
    }
    return true;
  });
}

// `x` with its axes before `axis` merged.
View with_merged_slices(const View& x, int axis) {
  View result = x.axes(0, axis).merged();
  for (; axis < x.rank(); ++axis) result.add_axis(x.shape[axis], x.strides[axis]);
  return result;
}

}  // namespace

void gather_nd(Call& call, const View& x, const View& coordinates, int batch_dims, Mode mode,
               Element fill_value) {
  const Dims shape = gathered_shape(x, coordinates, batch_dims);
  const Index index{coordinates, batch_dims, mode};
  char* out = call.output(shape, x.dtype);
  const bool reads = x.size() > 0 && shape.product() > 0;
  if (call.writes_out() || !reads) check_index(call, x, index);
  if (!reads) return fill(call, fill_value, x.dtype.size, shape.product(), out);
  gather(call, x, index, fill_value, out);
}

void take(Call& call, const View& x, const View& values, int axis, Mode mode, Element fill_value) {
  require(axis >= 0 && axis < x.rank(), "axis is out of range.");
  Dims shape;
  shape.append(x.shape, 0, axis);
  shape.append(values.shape, 0, values.rank());
  shape.append(x.shape, axis + 1, x.rank());
  const AxisIndex chosen(values, axis, x.shape[axis], mode, call.wraps_index());
  char* out = call.output(shape, x.dtype);
  const bool reads = x.size() > 0 && shape.product() > 0;
  if (call.writes_out() || !reads) chosen.check(call);
  if (!reads) return fill(call, fill_value, x.dtype.size, shape.product(), out);

  const Index index = chosen.repeated({});
  const int64_t slices = x.shape.product(0, axis);
  // A table of offsets is as large as an index, so it only pays if it is short or used often.
  if (slices == 1 || (slices <= 8 && values.size() > 16 * kTile)) {
    const View leading = x.axes(0, axis).merged();
    View slice = x.axes(axis, x.rank());
    for (int64_t i = 0; i < slices; ++i, out += shape.product() / slices * x.dtype.size) {
      slice.data = x.data + leading.offset_of(i);
      chosen.reword_errors(index, [&] { gather(call, slice, index, fill_value, out); });
    }
    return;
  }
  chosen.reword_errors(index, [&] {
    if (take_by_table(call, x, axis, index, out)) return;
    const View batched = with_merged_slices(x, axis);
    const Dims batches = batched.axes(0, batched.rank() - (x.rank() - axis)).shape;
    gather(call, batched, chosen.repeated(batches), fill_value, out);
  });
}

PHI_KERNEL(gather_nd);
PHI_KERNEL(take);

}  // namespace phi
