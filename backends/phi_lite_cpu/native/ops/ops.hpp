// The ops. Each makes its results through `Call::allocate`, in the order that the op returns them.
#pragma once

#include <cstdint>

#include "core/call.hpp"

namespace phi {

enum class Mode { kRaise, kClip, kFill };
enum class Reduce { kSet, kAdd, kMin, kMax };

void where_index(Call& call, const View& condition);
void where_index_static(Call& call, const View& condition, int64_t size, const Dims& padding);

// Bit i of `axes` is set if axis i is reduced.
void count_nonzero(Call& call, const View& x, uint64_t axes);

void masked_select(Call& call, const View& x, const View& mask);
void masked_select_static(Call& call, const View& x, const View& mask, int64_t size,
                          const char* fill_value);
void boolean_mask(Call& call, const View& x, const View& mask, int axis);
void masked_scatter(Call& call, const View& x, const View& mask, const View& source, bool exact);

void where(Call& call, const View& condition, const View& x, const View& y);
void where_grad(Call& call, const View& condition, const View& dout, bool need_dx, bool need_dy);

void gather_nd(Call& call, const View& x, const View& index, int batch_dims, Mode mode,
               const char* fill_value);
void scatter_nd(Call& call, const View& x, const View& index, const View& updates, Reduce reduce,
                int batch_dims, Mode mode);

// The number of true elements. Broadcast axes are multiplied, not walked.
int64_t count_true(Call& call, const View& x);

}  // namespace phi
