// masked_scatter and boolean_scatter.
#include <string>

#include "access/copy.hpp"
#include "access/reader.hpp"
#include "access/rows.hpp"
#include "ops/destination.hpp"
#include "ops/ops.hpp"
#include "ops/selection.hpp"

namespace phi {
namespace {

// Rows shorter than this are faster element by element.
constexpr int64_t kShortestRowBytes = 128;

void scatter_elements(Call& call, const Selection& selection, const View& x, const View& source,
                      char* out) {
  const int size = x.dtype.size;
  const auto expand = call.isa.sized[x.dtype.size_class()].expand;
  const Work work{x.size(), (2.0 * x.size() + selection.count()) * size + x.size(), kTile,
                  std::max(transposed_span(x), transposed_span(source))};
  in_parallel(call, work, [&](Ranges& ranges) {
    Reader rest(x), chosen(source);
    for (Range range; ranges.next(range);) {
      int64_t used = selection.count_before(std::min(range.begin, selection.size()));
      rest.expect_reads_until(range.end);
      chosen.expect_reads_until(selection.count_before(std::min(range.end, selection.size())));
      for (int64_t at = range.begin, n; at < range.end; at += n) {
        // The selection ends early if the source does.
        const bool selected = at < selection.size();
        n = std::min(kTile, (selected ? std::min(range.end, selection.size()) : range.end) - at);
        const int64_t count = selected ? call.isa.count_bits(selection.words(at), n) : 0;
        if (count == 0 || count == n) {
          std::memcpy(out + at * size, count ? chosen.read(used, n) : rest.read(at, n), n * size);
        } else {
          const int64_t available = source.is_flat() ? source.size() - used : count;
          expand(selection.words(at), n, chosen.read(used, count), available, rest.read(at, n),
                 out + at * size);
        }
        used += count;
      }
    }
  });
}

// Each bit of `selection` stands for `length` elements, so the result is runs of either input.
void scatter_rows(Call& call, const Selection& selection, int64_t length, const View& x,
                  const View& source, char* out) {
  const int size = x.dtype.size;
  in_parallel(call, {x.size(), 2.0 * size * x.size(), kTile}, [&](Ranges& ranges) {
    Reader rest(x), chosen(source);
    const auto copy = [&](Reader& reader, bool flat, int64_t first, int64_t n, int64_t at) {
      for (int64_t done = 0, step; done < n; done += step) {
        step = flat ? n : std::min(kTile, n - done);
        std::memcpy(out + (at + done) * size, reader.read(first + done, step), step * size);
      }
    };
    for (Range range; ranges.next(range);) {
      int64_t row = range.begin / length;
      const int64_t end_row = ceil_div(range.end, length);
      rest.expect_reads_until(range.end);
      chosen.expect_reads_until(std::min(source.size(), selection.count_before(end_row) * length));
      int64_t used = selection.count_before(row) * length;
      bool value = selection.next(true, row, row + 1) == row;
      if (value) used += range.begin % length;
      for (int64_t at = range.begin; at < range.end; value = !value) {
        row = selection.next(!value, row, end_row);
        const int64_t n = std::min(row * length, range.end) - at;
        const int64_t taken = value ? std::clamp<int64_t>(source.size() - used, 0, n) : 0;
        copy(chosen, source.is_flat(), used, taken, at);
        copy(rest, x.is_flat(), at + taken, n - taken, at + taken);
        used += taken;
        at += n;
      }
    }
  });
}

// Writes the rows of `source` to the chosen rows of `target`, and touches no others. `selection`
// covers the axes from `first` to `last`, and applies to each of the slices before.
void put_selected(Call& call, const Selection& selection, const View& target, int first, int last,
                  const View& source) {
  const int64_t count = selection.count();
  if (count == 0 || target.size() == 0) return;
  const View slices = target.axes(0, first).merged(), masked = target.axes(first, last).merged();
  const View row = target.axes(last, target.rank()).merged();
  const View slice = target.axes(first, target.rank()).merged();
  const int64_t rows = slices.size() * count, length = row.size();
  in_parallel(call, {rows, rows * (2.0 * row.size() * row.dtype.size + 32)}, [&](Ranges& ranges) {
    Reader reader(source);
    int64_t offsets[kOffsetBatch];
    bool holds_all = false;  // A short list of offsets serves every slice.
    for (Range range; ranges.next(range);) {
      reader.expect_reads_until(range.end * row.size());
      for (int64_t at = range.begin, n, position = 0; at < range.end; at += n) {
        const int64_t nth = at % count;
        n = std::min({kOffsetBatch, count - nth, range.end - at});
        if (!holds_all || n < count) {
          if (nth == 0 || at == range.begin) position = selection.find(nth);
          if (n == kOffsetBatch && selection.next(false, position, position + n) == position + n) {
            // A long run of true places needs no offsets.
            const int64_t most = std::min(count - nth, range.end - at),
                          shift = slices.offset_of(at / count);
            n = selection.next(false, position, position + most) - position;
            for (int64_t done = 0, step; done < n * length; done += step) {
              step = std::min(kTile, n * length - done);
              write_range(slice, position * length + done, step,
                          reader.read(at * length + done, step), shift);
            }
            position += n;
            continue;
          }
          position = selection.list(position, n, offsets);
          locate(masked, offsets, n);
          holds_all = n == count;
        }
        put_rows(row, slices.offset_of(at / count), offsets, n, reader, at);
      }
    }
  });
}

}  // namespace

void masked_scatter(Call& call, const View& x, const View& mask, const View& source, bool exact) {
  require(source.dtype.size == x.dtype.size, "source must have the dtype of x.");
  const Dims shape = broadcast_shapes(x.shape, mask.shape);
  const View full_mask = mask.broadcast_to(shape), full_x = x.broadcast_to(shape);
  const View flat_x = full_x.merged();
  const Destination result(call, full_x);
  int last = first_constant_axis(full_mask);
  if (flat_x.size() == 0 || shape.product(last, shape.rank()) * x.dtype.size < kShortestRowBytes) {
    last = shape.rank();
  }
  int64_t length = shape.product(last, shape.rank());
  std::optional<Selection> chosen(std::in_place, call, full_mask.axes(0, last));
  // A short source may end within a row, which only `scatter_rows` can handle.
  if (result.is_x() && !exact && length > 1 && chosen->count() * length > source.size()) {
    last = shape.rank(), length = 1;
    chosen.emplace(call, full_mask);
  }
  Selection& selection = *chosen;
  if (exact && selection.count() * length != source.size()) {
    throw InvalidArgument{"mask has " + std::to_string(selection.count() * length) +
                          " true places but source has " + std::to_string(source.size()) +
                          " elements. Make them equal, or pass exact=False."};
  }
  Buffer<char> snapshot;
  const View values = result.protect(source, snapshot).merged();
  if (length == 1) selection.keep_first(source.size());
  if (result.is_x()) return put_selected(call, selection, full_x, 0, last, values);
  if (length > 1) return scatter_rows(call, selection, length, flat_x, values, result.data());
  scatter_elements(call, selection, flat_x, values, result.data());
}

void boolean_scatter(Call& call, const View& x, const View& mask, const View& source, int axis) {
  require(source.dtype.size == x.dtype.size, "source must have the dtype of x.");
  const int last = end_of_masked_axes(x, mask, axis), from_end = x.rank() - last + 1;
  const int64_t rows = from_end <= source.rank() ? source.shape[source.rank() - from_end] : 1;
  const auto require_rows = [&](int64_t count) {
    if (rows == 1 || rows == count) return;
    throw InvalidArgument{"mask has " + std::to_string(count) + " true places but source has " +
                          std::to_string(rows) + " rows. Make them equal, or pass one row."};
  };
  const Destination result(call, x);
  if (x.size() == 0) return require_rows(count_true(call, mask));
  const Selection selection(call, mask);
  require_rows(selection.count());
  Buffer<char> snapshot;
  const Dims shape = selected_shape(x, axis, last, selection.count());
  const View values = result.protect(source, snapshot).broadcast_to(shape).merged();
  if (!result.is_x()) {
    const View flat_x = x.merged();
    const int64_t length = x.shape.product(last, x.rank());
    if (x.size() == mask.size()) {
      return scatter_elements(call, selection, flat_x, values, result.data());
    }
    if (x.size() == mask.size() * length && length * x.dtype.size >= kShortestRowBytes) {
      return scatter_rows(call, selection, length, flat_x, values, result.data());
    }
    copy_all(call, flat_x, result.data());
  }
  put_selected(call, selection, result.view(), axis, last, values);
}

PHI_KERNEL(masked_scatter);
PHI_KERNEL(boolean_scatter);

}  // namespace phi
