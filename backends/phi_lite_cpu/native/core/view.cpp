#include "core/view.hpp"

namespace phi {

View::View(const char* data, DType dtype, const Dims& shape)
    : data(data), dtype(dtype), shape(shape), strides(shape) {
  int64_t stride = dtype.size;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
}

View View::axes(int first, int last) const {
  View result(data, dtype);
  result.shape.append(shape, first, last);
  result.strides.append(strides, first, last);
  return result;
}

View View::broadcast_to(const Dims& target) const {
  const int added = target.rank() - rank();
  require(added >= 0, "the shapes do not broadcast.");
  View result(data, dtype);
  for (int axis = 0; axis < target.rank(); ++axis) {
    const bool repeats = axis < added || shape[axis - added] == 1;
    require(repeats || shape[axis - added] == target[axis], "the shapes do not broadcast.");
    result.add_axis(target[axis], repeats ? 0 : strides[axis - added]);
  }
  return result;
}

View View::merged() const {
  View result(data, dtype);
  const int64_t count = size();
  for (int axis = 0; axis < rank() && count > 1; ++axis) {
    if (shape[axis] == 1) continue;
    if (result.rank() > 0 && result.strides.back() == strides[axis] * shape[axis]) {
      result.shape.back() *= shape[axis];
      result.strides.back() = strides[axis];
    } else {
      result.add_axis(shape[axis], strides[axis]);
    }
  }
  if (result.rank() == 0) result.add_axis(count, dtype.size);
  return result;
}

View View::without_repeats(int last) const {
  View result = *this;
  for (int axis = 0; axis < last; ++axis) {
    if (strides[axis] == 0 && shape[axis] > 1) result.shape[axis] = 1;
  }
  return result;
}

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  const Dims& shorter = a.rank() < b.rank() ? a : b;
  Dims result = a.rank() < b.rank() ? b : a;
  const int added = result.rank() - shorter.rank();
  for (int axis = 0; axis < shorter.rank(); ++axis) {
    if (shorter[axis] != 1) result[added + axis] = shorter[axis];
  }
  if (result.product() == INT64_MAX) {
    double elements = 1;
    for (int64_t size : result) elements *= size;
    throw OutOfMemory{elements};
  }
  return result;
}

int first_constant_axis(const View& view) {
  int axis = view.rank();
  while (axis > 0 && (view.strides[axis - 1] == 0 || view.shape[axis - 1] == 1)) --axis;
  return axis;
}

}  // namespace phi
