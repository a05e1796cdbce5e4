// where and where_grad.
#include "access/copy.hpp"
#include "access/reader.hpp"
#include "ops/ops.hpp"
#include "threads/parallel.hpp"

namespace phi {
namespace {

// Writes the choice between `x` and `y` to `out`, and the opposite one to `opposite`.
// Either may be null. The views are merged.
void choose(Call& call, const View& mask, const View& x, const View& y, char* out, char* opposite) {
  const int size = x.dtype.size;
  const auto blend = call.isa.sized[x.dtype.size_class()].blend;
  const auto count = call.isa.sized[0].count;
  const Work work{x.size(), x.size() * (1 + 3.0 * size), kTile,
                  std::max({transposed_span(mask), transposed_span(x), transposed_span(y)})};
  in_parallel(call, work, [&](Ranges& ranges) {
    Reader mask_reader(mask), x_reader(x), y_reader(y);
    for (Range range; ranges.next(range);) {
      for (Reader* reader : {&mask_reader, &x_reader, &y_reader}) {
        reader->expect_reads_until(range.end);
      }
      for (int64_t at = range.begin; at < range.end; at += kTile) {
        const int64_t n = std::min(kTile, range.end - at);
        const char* flags = mask_reader.read(at, n);
        // A uniform tile needs only one input. A short look rules that out for most others.
        const bool uniform = n == kTile && count(flags, 256, ~0ull) % 256 == 0;
        const int64_t chosen = uniform ? count(flags, n, ~0ull) : -1;
        const auto write = [&](Reader& if_true, Reader& if_false, char* to) {
          if (chosen == 0 || chosen == n) {
            std::memcpy(to, (chosen ? if_true : if_false).read(at, n), n * size);
          } else {
            blend(flags, n, if_true.read(at, n), if_false.read(at, n), to);
          }
        };
        if (out) write(x_reader, y_reader, out + at * size);
        if (opposite) write(y_reader, x_reader, opposite + at * size);
      }
    }
  });
}

}  // namespace

void where(Call& call, const View& condition, const View& x, const View& y) {
  require(condition.dtype.size == 1 && x.dtype.size == y.dtype.size, "the dtypes do not match.");
  const Dims shape = broadcast_shapes(condition.shape, broadcast_shapes(x.shape, y.shape));
  char* out = call.allocate(0, shape, Output::kLikeInput);
  choose(call, condition.broadcast_to(shape).merged(), x.broadcast_to(shape).merged(),
         y.broadcast_to(shape).merged(), out, nullptr);
}

void where_grad(Call& call, const View& condition, const View& dout, bool need_dx, bool need_dy) {
  static constexpr char kZero[16] = {};
  require(condition.dtype.size == 1, "condition must be bool.");
  if (!need_dx && !need_dy) return;
  char* dx = need_dx ? call.allocate(0, dout.shape, Output::kLikeInput) : nullptr;
  char* dy = need_dy ? call.allocate(1, dout.shape, Output::kLikeInput) : nullptr;
  choose(call, condition.broadcast_to(dout.shape).merged(), dout.merged(),
         View(kZero, dout.dtype).broadcast_to(dout.shape).merged(), dx, dy);
}

}  // namespace phi
