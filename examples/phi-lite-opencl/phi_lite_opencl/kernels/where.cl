__kernel void choose(long size, Mask condition, Table condition_view, Input x, Table x_view,
                     Input y, Table y_view, Output out) {
  long i = get_global_id(0);
  if (i >= size) return;
  if (condition[locate(condition_view, i)]) {
    out[i] = x[locate(x_view, i)];
  } else {
    out[i] = y[locate(y_view, i)];
  }
}
