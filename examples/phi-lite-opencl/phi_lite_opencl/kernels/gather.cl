enum Mode { RAISE, CLIP, FILL };
#define NOWHERE (-1)

#if ELEMENT_SIZE == 4 || ELEMENT_SIZE == 8
// For each row of the index, where its slice starts in x. Here ELEMENT has the index's size.
__kernel void find_slices(long rows, Input index, Table index_view, Table batch_view, long depth,
                          Table sizes, Table strides, long mode, __global long* starts,
                          __global int* has_bad_index) {
  long row = get_global_id(0);
  if (row >= rows) return;
  long start = locate(batch_view, row);
  for (long axis = 0; axis < depth; ++axis) {
    ELEMENT bits = index[locate(index_view, row * depth + axis)];
    long at = ELEMENT_SIZE == 4 ? (int)bits : (long)bits, size = sizes[axis];
    if (mode == CLIP && size > 0) at = clamp(at, -size, size - 1);
    if (at < -size || at >= size) {
      atomic_or(has_bad_index, 1);
      starts[row] = NOWHERE;
      return;
    }
    start += (at < 0 ? at + size : at) * strides[axis];
  }
  starts[row] = start;
}
#endif

__kernel void copy_slices(long size, Input x, Table starts, long slice_size, Table slice_view,
                          ELEMENT fill, Output out) {
  long i = get_global_id(0);
  if (i >= size) return;
  long start = starts[i / slice_size];
  if (start == NOWHERE) {
    out[i] = fill;
  } else {
    out[i] = x[start + locate(slice_view, i % slice_size)];
  }
}
