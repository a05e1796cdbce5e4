// scatter_nd and segment_reduce, and the choice between the ways to fold their updates.
#include "ops/scatter.hpp"

#include "access/copy.hpp"
#include "ops/destination.hpp"
#include "ops/hits.hpp"

namespace phi {
namespace {

// 8 MiB of float64 sums. It changes the bits of a result, so it must follow from no setting.
constexpr int64_t kLargestCheapTable = 1 << 20;

// Divides each row of `sums` by the number of updates that it got. `counts` has room for each row.
void divide_by_counts(const Scatter& scatter, const View& sums, int64_t* counts) {
  static constexpr int64_t kOne = 1;
  const int64_t rows = scatter.target_rows(), length = scatter.length;
  const View tally(reinterpret_cast<char*>(counts), kInt64,
                   sums.axes(0, scatter.indexed_axes()).shape);
  const View ones =
      View(reinterpret_cast<const char*>(&kOne), kInt64).broadcast_to({scatter.update_rows()});
  fill_zeros(scatter.call, rows * sizeof(int64_t), reinterpret_cast<char*>(counts));
  fold_owned({scatter.call, tally, scatter.index, ones, 1, Reduce::kAdd, true}, tally);
  in_parallel_floats(scatter.call, {rows, 16.0 * sums.size()}, [&](Ranges& ranges) {
    for (Range range; ranges.next(range);) {
      for (int64_t row = range.begin; row < range.end; ++row) {
        divide(const_cast<char*>(sums.data) + row * length * sums.dtype.size, sums.dtype, length,
               std::max<int64_t>(counts[row], 1));
      }
    }
  });
}

// Folds the updates into `target`, which has the shape of x and any strides. If `is_unchecked`, a
// bad index must be found before the first write.
void fold_updates(const Scatter& scatter, const View& target, bool is_unchecked,
                  const Initialise& initialise) {
  const int64_t length = scatter.length, rows = scatter.target_rows();
  const int64_t updates = scatter.update_rows();
  const bool has_long_rows = length * target.dtype.size >= 2 * kCacheLine;
  const bool can_sort = SortedHits::fit(scatter);
  const bool is_one_run = target.axes(scatter.indexed_axes(), target.rank()).merged().is_flat();
  if (can_sort && has_long_rows && (scatter.is_segmented || scatter.half_loops() || !is_one_run)) {
    return fold_sorted(scatter, target, initialise);
  }

  bool is_long = false;
  const int64_t batches = target.shape.product(0, scatter.index.batch_dims);
  if (scatter.limits_error() && updates / batches > kLongestSum) {
    // A small table of float64 sums costs less than counting the updates of each row.
    const bool is_table_cheap =
        !has_long_rows && updates / 2 >= rows * length && target.size() <= kLargestCheapTable;
    is_long = is_table_cheap || may_have_long_sums(scatter);
    is_unchecked = false;
  }
  if (is_long || scatter.half_loops()) {
    // Sorting one update costs as much as 32 elements of a table. A table is also kept within a few
    // times the size of the updates, so that scratch memory does not grow with x.
    const bool is_sparse = updates < rows / 32 * std::max<int64_t>(length, 8);
    if (can_sort && (has_long_rows || is_sparse)) return fold_sorted(scatter, target, initialise);
    return fold_wide(scatter, target, is_long, initialise);
  }
  if (is_unchecked) check_index(scatter.call, scatter.x, scatter.index);
  Buffer<int64_t> counts(scatter.reduce == Reduce::kMean ? rows : 0);
  initialise();
  fold_directly(scatter, target, counts.data());
}

}  // namespace

void fold_directly(const Scatter& scatter, const View& target, int64_t* counts) {
  if (scatter.ignores_old_values() && scatter.reduce != Reduce::kSet) {
    Scatter seeding = scatter;  // A minimum or maximum starts from a value of its own.
    seeding.reduce = Reduce::kSet;
    fold_owned(seeding, target);
  }
  fold_owned(scatter, target);
  if (scatter.reduce == Reduce::kMean) divide_by_counts(scatter, target, counts);
}

void scatter_nd(Call& call, const View& x, const View& coordinates, const View& updates,
                Reduce reduce, int batch_dims, Mode mode) {
  require(updates.dtype.size == x.dtype.size, "updates must have the dtype of x.");
  require(reduce != Reduce::kMean, "reduce=\"mean\" is only for segment_reduce.");
  const Dims shape = gathered_shape(x, coordinates, batch_dims);
  const Destination result(call, x);
  Buffer<char> index_snapshot, updates_snapshot;
  const Index index{result.protect(coordinates, index_snapshot), batch_dims, mode,
                    call.wraps_index()};
  const View flat_updates = result.protect(updates, updates_snapshot).broadcast_to(shape).merged();
  const auto copy_x = [&] {
    if (!result.is_x()) copy_all(call, x.merged(), result.data());
  };
  if (x.size() == 0 || shape.product() == 0) {
    check_index(call, x, index);
    return copy_x();
  }
  const int64_t length = shape.product(coordinates.rank() - 1, shape.rank());
  fold_updates({call, x, index, flat_updates, length, reduce, false}, result.view(),
               result.is_out(), std::ref(copy_x));
}

void segment_reduce(Call& call, const View& values, const View& ids, int64_t size, Reduce reduce,
                    int axis, Mode mode) {
  require(axis >= 0 && axis < values.rank() && size >= 0 && ids.rank() == 1 &&
              ids.shape[0] == values.shape[axis],
          "ids must have one element for each slice of values.");
  require(reduce != Reduce::kSet, "reduce=\"set\" is only for scatter_nd.");
  Dims shape = values.shape;
  shape[axis] = size;
  const AxisIndex slots(ids, axis, size, mode, false);
  // Stretches take their memory late, and a failure must leave `out=` unchanged. Their result is
  // small beside the values, and so is its copy.
  char* out = count_stretches(ids.shape[0], size) > 1 ? call.allocate(0, shape, values.dtype)
                                                      : call.output(shape, values.dtype);
  const auto clear = [&] { fill_zeros(call, shape.product() * values.dtype.size, out); };
  if (values.size() == 0 || size == 0) {
    slots.check(call);
    return clear();
  }

  const int64_t slices = shape.product(0, axis), length = shape.product(axis + 1, shape.rank());
  const View target(out, values.dtype,
                    slices > 1 ? Dims{slices, size, length} : Dims{size, length});
  const Index index = slots.repeated(target.axes(0, slices > 1).shape);
  const View flat_values = values.merged();
  slots.reword_errors(index, [&] {
    fold_updates({call, target, index, flat_values, length, reduce, true}, target,
                 call.writes_out(), std::ref(clear));
  });
}

PHI_KERNEL(scatter_nd);
PHI_KERNEL(segment_reduce);

}  // namespace phi
