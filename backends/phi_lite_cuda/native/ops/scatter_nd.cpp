// `scatter_nd` and `segment_reduce`.
#include "ops/ops.hpp"
#include "output.hpp"
#include "scatter.hpp"

namespace phi::cuda {
namespace {

Programs programs_for(DType dtype, std::initializer_list<Reduce> reductions) {
  Programs all = output_programs(dtype);
  for (Reduce reduce : reductions) all = joined(all, scatter_programs(dtype, reduce));
  return all;
}

Programs scatter_nd_programs(DType dtype) {
  return programs_for(dtype, {Reduce::kSet, Reduce::kAdd, Reduce::kMin, Reduce::kMax});
}

Programs segment_programs(DType dtype) {
  return programs_for(dtype, {Reduce::kAdd, Reduce::kMin, Reduce::kMax});
}

void scatter_nd(KernelCall& call) {
  require_counts(call, 3, 3);
  const DType dtype = call.input(0).dtype;
  const Reduce reduce = reduce_of(call.attributes[0]);
  Launcher gpu(call, [dtype, reduce] { return programs_for(dtype, {reduce}); });
  const View x = gpu.input(0);
  Output out(gpu, call, x.shape, dtype, Output::Sharing::kInPlace);
  Index index(out.unshared_input(1), x.shape, int(call.attributes[1].integer),
              mode_of(call.attributes[2]));
  index.follow_rules_of(call, gpu);
  if (out.writes_to_caller()) index.check_first(gpu);
  scatter(gpu, &x, index, out.unshared_input(2), reduce, out.view());
  out.finish();
}

View with_axis_first(const View& view, int axis) {
  View result = view.axes(axis, axis + 1);
  for (int other = 0; other < view.rank(); ++other) {
    if (other != axis) result.add_axis(view.shape[other], view.strides[other]);
  }
  return result;
}

void segment_reduce(KernelCall& call) {
  require_counts(call, 2, 4);
  const View &values = call.input(0), &ids = call.input(1);
  const int64_t size = call.attributes[0].integer, axis = call.attributes[2].integer;
  const Reduce reduce = reduce_of(call.attributes[1]);
  require(size >= 0 && axis >= 0 && axis < values.rank() && ids.rank() == 1 &&
              ids.shape[0] == values.shape[axis] && reduce != Reduce::kSet,
          "size, reduce, axis or ids does not suit values.");
  Launcher gpu(call, [&] { return programs_for(values.dtype, {reduce}); });
  Dims shape = values.shape;
  shape[axis] = size;
  Output out(gpu, call, shape, values.dtype);
  // With `axis` first, the ids are sorted once for all the other axes.
  const View slots = with_axis_first(out.view(), axis);
  Index index = Index::of_segments(ids, slots.shape, axis, mode_of(call.attributes[3]));
  if (out.writes_to_caller()) index.check_first(gpu);
  scatter(gpu, nullptr, index, with_axis_first(values, axis), reduce, slots);
  out.finish();
}

}  // namespace

const Op kScatterNd{"scatter_nd", kernel_capsule<scatter_nd>, scatter_nd_programs};
const Op kSegmentReduce{"segment_reduce", kernel_capsule<segment_reduce>, segment_programs};

}  // namespace phi::cuda
