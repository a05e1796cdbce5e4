// Compaction in three passes: count each strip's true elements, scan the counts, write.

// Tested on the bits, so that a device that flushes subnormals still finds them true.
bool is_true(ELEMENT element, ulong value_bits) {
#if ELEMENT_SIZE == 16
  return (element.x | element.y) & value_bits;
#else
  return element & value_bits;
#endif
}

__kernel void count_strips(long strips, long strip_size, long size, Input x, Table x_view,
                           ulong value_bits, __global long* counts) {
  long strip = get_global_id(0);
  if (strip >= strips) return;
  long count = 0;
  for (long i = strip * strip_size; i < min(size, (strip + 1) * strip_size); ++i) {
    count += is_true(x[locate(x_view, i)], value_bits);
  }
  counts[strip] = count;
}

// One work-group turns the counts into starts, each work-item a share of them.
__kernel void scan_counts(long workers, long strips, __global long* counts, __global long* total) {
  __local long sums[GROUP];
  long worker = get_local_id(0), share = (strips + workers - 1) / workers;
  long first = worker * share, last = min(strips, first + share), sum = 0;
  for (long i = first; i < last; ++i) sum += counts[i];
  sums[worker] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);

  long start = 0;
  for (long other = 0; other < worker; ++other) start += sums[other];
  for (long i = first; i < last; ++i) {
    long count = counts[i];
    counts[i] = start;
    start += count;
  }
  if (worker == workers - 1) *total = start;
}

__kernel void write_coordinates(long strips, long strip_size, long size, Input x, Table x_view,
                                ulong value_bits, Table starts, long rank, Table shape,
                                __global long* out) {
  long strip = get_global_id(0);
  if (strip >= strips) return;
  long row = starts[strip];
  for (long i = strip * strip_size; i < min(size, (strip + 1) * strip_size); ++i) {
    if (!is_true(x[locate(x_view, i)], value_bits)) continue;
    for (long axis = rank - 1, rest = i; axis >= 0; rest /= shape[axis--]) {
      out[row * rank + axis] = rest % shape[axis];
    }
    ++row;
  }
}

__kernel void write_selected(long strips, long strip_size, long size, Input x, Table x_view,
                             Mask mask, Table mask_view, Table starts, Output out) {
  long strip = get_global_id(0);
  if (strip >= strips) return;
  long next = starts[strip];
  for (long i = strip * strip_size; i < min(size, (strip + 1) * strip_size); ++i) {
    if (mask[locate(mask_view, i)]) out[next++] = x[locate(x_view, i)];
  }
}
