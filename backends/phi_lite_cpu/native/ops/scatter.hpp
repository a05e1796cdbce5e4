// What the parts of scatter_nd share.
#pragma once

#include <cfenv>

#include "ops/combine.hpp"
#include "ops/indexer.hpp"

namespace phi {

struct Scatter {
  Call& call;
  const View& x;
  const View& index;
  const View& updates;  // Broadcast and merged.
  int batch_dims;
  Mode mode;
  int64_t length;  // Of a row, in elements.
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

// Folds the updates into `target`, which has the shape of x, in index order. With `halves`, the
// updates are 16-bit floats and the target is float32.
void apply_updates(const Scatter& scatter, const View& target, Combine combine,
                   const HalfLoops* halves = nullptr);

// Adds to 16-bit floats in `out`, accumulating in float32.
void add_halves(const Scatter& scatter, char* out);

}  // namespace phi
