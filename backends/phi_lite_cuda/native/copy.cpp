#include "copy.hpp"

#include <numeric>

#include "walk.hpp"

namespace phi::cuda {

void copy_into(Launcher& gpu, const View& view, DType dtype, char* out) {
  if (view.size() == 0) return;
  const bool casts = view.dtype != dtype;
  const int size = std::max(view.dtype.size, dtype.size);
  const Program program = casts ? cast_program(view.dtype, dtype) : copy_program(size);
  const View inputs[] = {with_zero_strides(view)};
  walk_elements(inputs, size,
                [&](LayoutKind layout_kind, const char* variant, int64_t blocks, const auto& walk) {
                  using Walk = std::decay_t<decltype(walk)>;
                  gpu.launch({program.in(layout_kind), casts ? "cast" : "copy", variant}, blocks,
                             CopyArguments<Walk>{view.data, out, walk});
                });
}

View as_bytes(const View& view, bool swaps) {
  const int part = view.dtype.size / (view.dtype.kind == Kind::kComplex ? 2 : 1);
  View bytes = view.merged();
  bytes.dtype = kByte;
  bytes.data += swaps ? part - 1 : 0;
  bytes.add_axis(view.dtype.size / part, part);
  bytes.add_axis(part, swaps ? -1 : 1);
  return bytes;
}

void copy_bytewise(Launcher& gpu, const View& view, bool swaps, char* out) {
  copy_into(gpu, as_bytes(view, swaps), kByte, out);
}

void copy_to_view(Launcher& gpu, const View& view, const View& out) {
  if (out.size() == 0) return;
  // Sort the axes by the output's strides. A transposed output then has C order, and writes to any
  // other are coalesced as far as possible.
  int order[kMaxRank];
  std::iota(order, order + out.rank(), 0);
  std::stable_sort(order, order + out.rank(), [&](int a, int b) {
    return std::abs(out.strides[a]) > std::abs(out.strides[b]);
  });
  View from(view.data, view.dtype), to(out.data, out.dtype);
  for (int k = 0; k < out.rank(); ++k) {
    from.add_axis(out.shape[order[k]], view.strides[order[k]]);
    to.add_axis(out.shape[order[k]], out.strides[order[k]]);
  }
  char* data = const_cast<char*>(out.data);
  if (is_c_order(to)) return copy_into(gpu, from, from.dtype, data);
  copy_in_order(gpu, from, to);
}

void copy_in_order(Launcher& gpu, const View& view, const View& out) {
  const View from = view.merged(), to = out.merged();
  const LayoutKind layout_kind = LayoutBounds{&from, &to}.layout_kind();
  with_layout(layout_kind, [&](auto tag) {
    using Layout = typename decltype(tag)::Type;
    gpu.launch({copy_program(to.dtype.size).in(layout_kind), "copy_to_view"}, blocks_for(to.size()),
               CopyToViewArguments<Layout>{from.data, const_cast<char*>(to.data),
                                           layout_of<Layout>(from), layout_of<Layout>(to)});
  });
}

View contiguous_copy(Launcher& gpu, const View& view) {
  const View stored = view.without_repeats(view.rank());
  const int64_t bytes = Dims{stored.size(), view.dtype.size}.product();
  char* out = gpu.workspace(bytes);
  copy_into(gpu, stored, view.dtype, out);
  gpu.record("copy", "d2d", bytes);
  return View(out, view.dtype, stored.shape).broadcast_to(view.shape);
}

}  // namespace phi::cuda
