// What the parts of scatter_nd and segment_reduce share.
#pragma once

#include <cfenv>
#include <functional>

#include "core/bits.hpp"
#include "ops/combine.hpp"
#include "ops/indexer.hpp"

namespace phi {

constexpr DType kFloat32{Kind::kFloat, 4}, kFloat64{Kind::kFloat, 8};

// A call with at least one update, into an x that is not empty.
struct Scatter {
  int indexed_axes() const { return index.batch_dims + index.coordinates.shape.back(); }
  int64_t target_rows() const { return x.shape.product(0, indexed_axes()); }
  int64_t update_rows() const { return updates.size() / length; }
  bool adds() const { return reduce == Reduce::kAdd || reduce == Reduce::kMean; }
  bool ignores_old_values() const { return reduce == Reduce::kSet || (is_segmented && !adds()); }
  // Wider vectors only slow down a row that does not fill one.
  const Isa& isa_for_rows() const { return length < 8 ? kPortable : call.isa; }
  // A target with one byte to a row, whose offsets are row numbers.
  View row_numbers() const { return View(x.data, kByte, x.axes(0, indexed_axes()).shape); }

  // Whether the call adds in float32, and must keep the error of a long sum from growing.
  bool limits_error() const {
    const DType dtype = updates.dtype;
    const bool is_narrow = dtype == kFloat32 || dtype == DType{Kind::kComplex, 8} || half_loops();
    return adds() && is_narrow && !call.adds_in_order();
  }

  // The conversions to and from float32 if the call adds 16-bit floats, or else null.
  const HalfLoops* half_loops() const {
    if (!adds() || updates.dtype.size != 2) return nullptr;
    const Kind kind = updates.dtype.kind;
    return kind == Kind::kFloat    ? &call.isa.float16
           : kind == Kind::kBfloat ? &call.isa.bfloat16
                                   : nullptr;
  }

  Call& call;
  const View& x;
  const Index& index;
  const View& updates;  // Broadcast and merged.
  int64_t length;       // Of a row, in elements.
  Reduce reduce;
  // As in segment_reduce: the target starts as zeros, which take no part in a minimum or maximum,
  // and a sum may be grouped in any way that does not depend on the thread count.
  bool is_segmented;
};

// Gives a worker the caller's rounding and flush-to-zero modes for a while.
class FloatMode {
 public:
  explicit FloatMode(const std::fenv_t* wanted) : active_(wanted) {
    if (!active_) return;
    std::fegetenv(&own_);
    std::fesetenv(wanted);
  }
  ~FloatMode() {
    if (active_) std::fesetenv(&own_);
  }

 private:
  bool active_;
  std::fenv_t own_;
};

// Calls `body(ranges)` as `in_parallel` does, with the same floating-point results on any thread.
template <class Body>
void in_parallel_floats(Call& call, const Work& work, Body body) {
  std::fenv_t callers;
  const bool threaded = thread_count(call, work.bytes) > 1 && std::fegetenv(&callers) == 0;
  in_parallel(call, work, [&](Ranges& ranges) {
    const FloatMode mode(threaded ? &callers : nullptr);
    body(ranges);
  });
}

// Returns false only if no row of the target gets more than kLongestSum updates, and the index is
// in range. The answer does not depend on the thread count.
bool may_have_long_sums(const Scatter& scatter);

// Into how many stretches `fold_owned` may cut a sum. It changes the bits of a result, so it
// follows from the shapes alone. Clearing and merging a table must cost little beside filling it.
inline int64_t count_stretches(int64_t updates, int64_t rows) {
  const int64_t most = std::min(updates / 8 / std::max<int64_t>(rows, 1), updates >> 15);
  return int64_t{1} << std::clamp(bit_width(most) - 1, 0, 5);
}

// Folds the updates into `target`, which has the shape of x and any strides. A sum's target may
// have a wider type than the updates, and must for 16-bit floats. A mean is left as a sum, and old
// values always take part.
void fold_owned(const Scatter& scatter, const View& target);

// One way of `fold_owned`, for these rows of the index. The target spans `bytes` from its start.
void fold_routed(const Scatter& scatter, Indexer& indexer, const View& target, Combine combine,
                 int64_t bytes, int threads, Range rows);

// As `fold_owned`, but it also divides a mean, for which `counts` has room for each row of a
// C-order target.
void fold_directly(const Scatter& scatter, const View& target, int64_t* counts);

// Writes the values that a target starts from. It runs once all large scratch memory is allocated,
// so that a call which runs out of memory leaves `out=` unchanged.
using Initialise = std::function<void()>;

// Does all of a call, on a target with any strides. It needs `SortedHits::fit`.
void fold_sorted(const Scatter& scatter, const View& target, const Initialise& initialise);

// Does all of a call that adds in float32, on a target with any strides. Its scratch memory is a
// float32 or a float64 for each element of the target.
void fold_wide(const Scatter& scatter, const View& target, bool in_float64,
               const Initialise& initialise);

}  // namespace phi
