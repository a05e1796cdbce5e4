// PyTorch's selection and indexing ops in terms of ours, for any backend.
//
// A translation declines whatever is invalid, so that PyTorch raises its own error.
#include <ATen/Context.h>
#include <ATen/core/List.h>
#include <ATen/ops/_assert_async.h>
#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <limits>

#include "indices.hpp"
#include "thresholds.hpp"

namespace phi::bridge {
namespace {

// Whether PyTorch would sort the indices of a write, so that its results repeat.
bool sorts_writes(const Tensor& x) {
  return x.is_cuda() && at::globalContext().deterministicAlgorithms();
}

// PyTorch rounds a sum of these after each term, except in its CPU scatters. It always counts the
// terms of a mean that way.
bool is_16_bit_float(const Tensor& x) {
  return x.scalar_type() == at::kHalf || x.scalar_type() == at::kBFloat16;
}

// Repeats coordinates for the axes of `x` before `axis`, as `batch_dims` wants.
Tensor for_each_batch(const Tensor& x, int axis, const Tensor& points) {
  return axis ? points.expand(replaced(x, axis, x.dim(), points.sizes())) : points;
}

Tensor scatter(Call& call, const Tensor& x, int axis, const Tensor& points, const Tensor& values,
               std::string_view reduce, IndexRule rule, const Tensor& into) {
  return call.run(kScatterNd, {x, for_each_batch(x, axis, points), values},
                  {{"reduce", reduce}, {"batch_dims", axis}}, rule, into);
}

Outcome nonzero(Call& call) {
  const Tensor& x = call.tensor(0);
  // After `torch.set_flush_denormal(True)`, PyTorch takes such a number for zero.
  const volatile float subnormal = 1e-40f;
  const bool is_inexact = x.is_floating_point() || x.is_complex();
  PHI_DECLINE_UNLESS(!x.is_cpu() || !is_inexact || subnormal > 0, kFlushed);
  PHI_DECLINE_UNLESS(call.proceeds(kFind, {double(x.numel())}), kTooSmall);
  // PyTorch's result is column-major, and torch.compile asserts that.
  const Tensor rows = call.run(kNonzero, {x}, {});
  const int64_t count = rows.size(1), step = x.is_cuda() ? std::max<int64_t>(count, 1) : count;
  call.result = rows.as_strided({count, x.dim()}, {1, step});
  return kTaken;
}

Outcome masked_select(Call& call) {
  const Tensor &x = call.tensor(0), &mask = call.tensor(1);
  PHI_DECLINE_UNLESS(is_mask(mask), kUnusualDtype);
  const bool fits =
      broadcasts_to(mask.sizes(), x.sizes()) || broadcasts_to(x.sizes(), mask.sizes());
  PHI_DECLINE_UNLESS(fits && mask.dim() <= kMostAxes, kUnusual);
  PHI_DECLINE_UNLESS(call.proceeds(kMask, {double(std::max(x.numel(), mask.numel()))}), kTooSmall);
  call.result = call.run(kMaskedSelect, {x, mask}, {});
  return kTaken;
}

Outcome index(Call& call) {
  const Tensor& x = call.tensor(0);
  Subscript at;
  if (const Outcome reason = at.read(x, call.arguments[1].toListRef())) return reason;
  PHI_DECLINE_UNLESS(keeps_order(x, at.axis, at.last), kTransposed);
  if (is_mask(at.first())) {
    PHI_DECLINE_UNLESS(call.proceeds(kMask, at.extent), kTooSmall);
    call.result = call.run(kBooleanMask, {x, at.first()}, {{"axis", at.axis}});
    if (call.result.numel() > 0) return kTaken;
    // The strides of an empty result follow rules of PyTorch's own, and it makes one at once.
    c10::List<std::optional<Tensor>> nothing;
    const Tensor none = x.new_empty({0}, at::kLong);
    for (int axis = 0; axis < at.last; ++axis) {
      nothing.push_back(axis < at.axis ? std::nullopt : std::optional(none));
    }
    call.result = x.index(nothing);
    return kTaken;
  }
  PHI_DECLINE_UNLESS(at.is_in_c_order(), kTransposed);
  const bool is_single = at.indices.size() == 1;
  PHI_DECLINE_UNLESS(call.proceeds(is_single ? kIndex : kCoordinates, at.extent), kTooSmall);
  call.result = is_single ? call.run(kTake, {x, at.first()}, {{"axis", at.axis}}, IndexRule::kWraps,
                                     call.target())
                          : call.run(kGatherNd, {x, for_each_batch(x, at.axis, at.coordinates())},
                                     {{"batch_dims", at.axis}}, IndexRule::kWraps, call.target());
  return kTaken;
}

template <bool kIsRepeated>
Outcome select_slices(Call& call) {
  Line line;
  if (const Outcome reason = line.read(call, kIsRepeated)) return reason;
  PHI_DECLINE_UNLESS(call.proceeds(kIsRepeated ? kGather : kSelect, line.extent), kTooSmall);
  call.result = call.run(kTake, {call.tensor(0), line.ids()}, {{"axis", line.axis}},
                         IndexRule::kNotNegative, call.target());
  return kTaken;
}

Outcome write_by_mask(Call& call, const Subscript& at, const Tensor& values, bool adds) {
  const Tensor& x = call.tensor(0);
  // The kernel compares the number of rows in `values` with the number of true places.
  const int row_axis = values.dim() - (x.dim() - at.last + 1);
  const int64_t rows = row_axis < 0 ? 1 : values.size(row_axis);
  PHI_DECLINE_UNLESS(broadcasts_to(values.sizes(), replaced(x, at.axis, at.last, {rows})),
                     kUnusual);
  // For a single value, PyTorch needs no search for the places.
  const Action& action = values.numel() == 1 && !adds ? kFillMasked
                         : adds || sorts_writes(x)    ? kAddMasked
                                                      : kWriteMasked;
  PHI_DECLINE_UNLESS(call.proceeds(action, at.extent, values), kTooSmall);
  if (adds) {
    const Tensor points = call.run(kWhereIndex, {at.first()}, {});
    PHI_DECLINE_UNLESS(rows == 1 || rows == points.size(0), kUnusual);
    call.result = scatter(call, x, at.axis, points, values, "add", IndexRule::kUnchecked, x);
  } else {
    call.result = call.run(kBooleanScatter, {x, at.first(), values}, {{"axis", at.axis}},
                           IndexRule::kNoIndex, x);
  }
  return kTaken;
}

Outcome index_put(Call& call) {
  const Tensor &x = call.tensor(0), &values = call.tensor(2);
  const bool adds = call.arguments[3].toBool(), is_unchecked = adds && call.arguments[4].toBool();
  Subscript at;
  if (const Outcome reason = at.read(x, call.arguments[1].toListRef())) return reason;
  PHI_DECLINE_UNLESS(values.dtype() == x.dtype() && !(adds && is_mask(x)), kUnusualDtype);
  PHI_DECLINE_UNLESS(!adds || !is_16_bit_float(x), kNarrowSum);
  if (is_mask(at.first())) return write_by_mask(call, at, values, adds);
  const Shape selected = replaced(x, at.axis, at.last, at.first().sizes());
  PHI_DECLINE_UNLESS(broadcasts_to(values.sizes(), selected), kUnusual);
  // Of repeated indices the last one wins, and PyTorch visits them in the order of memory.
  PHI_DECLINE_UNLESS(adds || at.first().dim() == 1 || (keeps_order(values) && at.is_in_c_order()),
                     kTransposed);
  const Action& action = adds || sorts_writes(x) ? kAccumulate : kWrite;
  PHI_DECLINE_UNLESS(call.proceeds(action, at.extent, values), kTooSmall);
  call.result = scatter(call, x, at.axis, at.coordinates(), values, adds ? "add" : "set",
                        is_unchecked ? IndexRule::kUnchecked : IndexRule::kWraps, x);
  return kTaken;
}

Outcome masked_scatter(Call& call) {
  const Tensor &x = call.tensor(0), &mask = call.tensor(1), &source = call.tensor(2);
  PHI_DECLINE_UNLESS(is_mask(mask) && source.dtype() == x.dtype(), kUnusualDtype);
  PHI_DECLINE_UNLESS(source.device() == x.device(), kTwoDevices);
  PHI_DECLINE_UNLESS(broadcasts_to(mask.sizes(), x.sizes()), kUnusual);
  const int64_t repeats = mask.dim() && mask.sizes().back() > 1 ? x.numel() / mask.numel() : 1;
  PHI_DECLINE_UNLESS(call.proceeds(kScatterMasked, {double(x.numel()), 1, repeats}, source),
                     kTooSmall);
  // We would keep `x` past the end of a short source, which is an error in PyTorch.
  if (source.numel() < x.numel()) {
    Shape axes;
    for (int axis = 0; axis < x.dim(); ++axis) axes.push_back(axis);
    const Tensor count = call.run(kCountNonzero, {mask.expand(x.sizes())}, {{"axis", axes}});
    if (x.is_cuda()) {
      at::_assert_async(count.le(source.numel()), "masked_scatter: source has too few elements");
    } else {
      PHI_DECLINE_UNLESS(count.item<int64_t>() <= source.numel(), kUnusual);
    }
  }
  call.result =
      call.run(kMaskedScatter, {x, mask, source}, {{"exact", false}}, IndexRule::kNoIndex, x);
  return kTaken;
}

// Returns the value that a minimum or a maximum starts from.
at::Scalar identity(const Tensor& x, bool is_minimum) {
  if (is_mask(x)) return is_minimum;
  if (x.is_floating_point()) return (is_minimum ? 1 : -1) * std::numeric_limits<double>::infinity();
  if (x.scalar_type() == at::kByte) return is_minimum ? 255 : 0;
  const int64_t largest = INT64_MAX >> (64 - 8 * x.itemsize());
  return is_minimum ? largest : -largest - 1;
}

// Folds slice `i` of the fourth argument into slice `ids[i]` of the first. `name` is PyTorch's.
Outcome reduce_slices(Call& call, const Action& usual, std::string_view name, bool includes_x) {
  const Tensor &x = call.tensor(0), &values = call.tensor(3);
  const bool is_repeated = &usual != &kAdd, is_mean = name == "mean";
  const bool adds = is_mean || name == "sum";
  Line line;
  if (const Outcome reason = line.read(call, is_repeated)) return reason;
  PHI_DECLINE_UNLESS(adds || name == "amin" || name == "amax", kUnusual);
  const bool is_defined = is_mean ? x.is_floating_point()
                          : adds  ? !is_mask(x)
                                  : !x.is_complex() && !(is_mask(x) && x.is_cuda());
  PHI_DECLINE_UNLESS(is_defined && values.dtype() == x.dtype(), kUnusualDtype);
  const bool is_sum_wide = is_repeated && !is_mean && !x.is_cuda();
  PHI_DECLINE_UNLESS(!adds || !is_16_bit_float(x) || is_sum_wide, kNarrowSum);
  PHI_DECLINE_UNLESS(values.device() == x.device(), kTwoDevices);
  const Shape shape = replaced(x, line.axis, line.axis + 1, {line.count});
  PHI_DECLINE_UNLESS(values.sizes() == IntArrayRef(shape), kUnusual);
  const Action& action = adds && sorts_writes(x)      ? kAddSorted
                         : adds && is_16_bit_float(x) ? kScatterHalves
                                                      : usual;
  PHI_DECLINE_UNLESS(call.proceeds(action, line.extent, values), kTooSmall);

  const Tensor points = line.ids().unsqueeze(1);
  const auto fold = [&](const Tensor& start, int axis, const Tensor& updates,
                        std::string_view reduce, const Tensor& into) {
    return scatter(call, start, axis, points, updates, reduce, IndexRule::kNotNegative, into);
  };
  Tensor counts, start = x, into = call.target();
  if (is_mean) {
    // In the dtype of x, as PyTorch counts, and before any write that an error would spoil.
    counts = x.new_full({x.size(line.axis)}, int(includes_x));
    counts = fold(counts, 0, x.new_ones({}), "add", counts).clamp_min_(1);
  }
  if (!includes_x) {
    const at::Scalar first = adds ? at::Scalar(0) : identity(x, name == "amin");
    start = into = fold(x, line.axis, x.new_full({}, first), "set", into);
  }
  call.result = fold(start, line.axis, values, adds ? "add" : name.substr(1), into);
  if (is_mean) {
    Shape along(x.dim() - line.axis, 1);
    along[0] = -1;
    call.result.div_(counts.view(along));
  }
  return kTaken;
}

Outcome index_add(Call& call) {
  const c10::IValue& alpha = call.arguments[4];
  PHI_DECLINE_UNLESS(alpha.isInt() && alpha.toInt() == 1, kUnusual);
  return reduce_slices(call, kAdd, "sum", true);
}

Outcome scatter_add(Call& call) { return reduce_slices(call, kScatter, "sum", true); }

Outcome scatter_reduce(Call& call) {
  return reduce_slices(call, kReduce, call.arguments[4].toStringView(), call.arguments[5].toBool());
}

// Returns `number` as a 0-d tensor on the CPU, or declines if it does not fit the dtype of `x`.
Tensor element_like(const Tensor& x, const at::Scalar& number) {
  try {
    // These two check the range, which `scalar_tensor` does only for other dtypes.
    if (x.scalar_type() == at::kHalf) number.toHalf();
    if (x.scalar_type() == at::kBFloat16) number.toBFloat16();
    return at::scalar_tensor(number, x.scalar_type());
  } catch (const std::exception&) {
    throw Declined{kUnusual};
  }
}

// `scatter`, whose fourth argument is a tensor or a number.
Outcome write_slices(Call& call) {
  const Tensor& x = call.tensor(0);
  Line line;
  if (const Outcome reason = line.read(call, true)) return reason;
  const bool is_number = !call.arguments[3].isTensor();
  Tensor number;
  const Tensor& values = is_number ? number : call.tensor(3);
  if (!is_number) {
    PHI_DECLINE_UNLESS(values.dtype() == x.dtype(), kUnusualDtype);
    PHI_DECLINE_UNLESS(values.sizes() == line.index->sizes(), kUnusual);
  }
  PHI_DECLINE_UNLESS(call.proceeds(is_number ? kFill : kPut, line.extent, values), kTooSmall);
  if (is_number) number = element_like(x, call.arguments[3].toScalar());
  call.result = scatter(call, x, line.axis, line.ids().unsqueeze(1), values, "set",
                        IndexRule::kNotNegative, call.target());
  return kTaken;
}

// Whether over three quarters of a sample of `ids` are `value`.
bool is_mostly(const Tensor& ids, int64_t value) {
  const Tensor flat = ids.contiguous();
  const void* data = flat.const_data_ptr();
  int64_t seen = 0, found = 0;
  for (int64_t at = 0; at < flat.numel(); at += flat.numel() / 64 | 1, ++seen) {
    found += value == (flat.itemsize() == 4 ? static_cast<const int32_t*>(data)[at]
                                            : static_cast<const int64_t*>(data)[at]);
  }
  return 4 * found > 3 * seen;
}

Outcome embedding_backward(Call& call) {
  const Tensor& gradient = call.tensor(0);
  Tensor ids = call.tensor(1);
  const int64_t count = call.arguments[2].toInt(), padding = call.arguments[3].toInt();
  const int64_t row = gradient.sizes().back();
  PHI_DECLINE_UNLESS(gradient.is_floating_point() && is_integer_index(ids), kUnusualDtype);
  PHI_DECLINE_UNLESS(!is_16_bit_float(gradient) || gradient.is_cuda(), kNarrowSum);
  const bool scales = call.arguments[4].toBool();
  const bool is_usual = count > 0 && padding < count && count < INT32_MAX && !scales;
  PHI_DECLINE_UNLESS(is_usual && ids.sizes() == gradient.sizes().slice(0, gradient.dim() - 1),
                     kUnusual);
  // Up to this many ids, PyTorch's CUDA kernel needs no sort.
  const Action& action = ids.is_cuda() && ids.numel() <= 3072 ? kEmbeddingFew : kEmbedding;
  PHI_DECLINE_UNLESS(call.proceeds(action, {double(gradient.numel()), row}), kTooSmall);
  if (padding >= 0) {
    PHI_DECLINE_UNLESS(!ids.is_cpu() || !is_mostly(ids, padding), kMostlyPadding);
    ids = ids.masked_fill(ids.eq(padding), count);  // Out of range, so its rows are skipped.
  }
  const Tensor sums = gradient.new_zeros({count, row});
  call.result =
      scatter(call, sums, 0, ids.unsqueeze(-1), gradient, "add", IndexRule::kSkipsBad, sums);
  return kTaken;
}

// Completes a call of one of the `unique` ops, which give an empty tensor for a result that was not
// asked for.
Outcome find_distinct(Call& call, bool by_rows, bool wants_inverse, bool wants_counts) {
  const Tensor& x = call.tensor(0);
  // PyTorch keeps each NaN apart.
  PHI_DECLINE_UNLESS(at::isIntegralType(x.scalar_type(), true), kUnusualDtype);
  const int64_t row = by_rows ? x.numel() / x.size(0) : 1;
  const Action& action = by_rows ? kUniqueRows : kUniqueValues;
  PHI_DECLINE_UNLESS(call.proceeds(action, {double(x.numel()), row}), kTooSmall);
  const Results found = call.run_all(kUnique, {x},
                                     {by_rows ? Setting{"axis", 0} : Setting{"axis", std::nullopt},
                                      {"return_index", false},
                                      {"return_inverse", wants_inverse},
                                      {"return_counts", wants_counts}});
  call.result = found[0];
  call.later_results = {wants_inverse ? found[1] : x.new_empty({0}, at::kLong),
                        wants_counts ? found[1 + wants_inverse] : x.new_empty({0}, at::kLong)};
  return kTaken;
}

Outcome unique(Call& call) {
  // PyTorch only counts bools, which is faster at every size.
  PHI_DECLINE_UNLESS(!is_mask(call.tensor(0)), kTooSmall);
  return find_distinct(call, false, call.arguments[2].toBool(), call.arguments[3].toBool());
}

Outcome unique_rows(Call& call) {
  const Tensor& x = call.tensor(0);
  const int64_t dim = call.arguments[1].toInt();
  PHI_DECLINE_UNLESS(dim == 0 || dim == -x.dim(), kUnusual);
  // PyTorch's CPU kernel gives all three results, whatever it is asked for.
  return find_distinct(call, true, x.is_cpu() || call.arguments[3].toBool(),
                       x.is_cpu() || call.arguments[4].toBool());
}

// build.py reads the names in this table, so that listing kernels needs no compiler.
constexpr std::pair<std::string_view, Translation> kTranslations[] = {
    {"aten::nonzero", nonzero},
    {"aten::nonzero.out", nonzero},
    {"aten::masked_select", masked_select},
    {"aten::masked_select.out", masked_select},
    {"aten::index.Tensor", index},
    {"aten::index.Tensor_out", index},
    {"aten::index_select", select_slices<false>},
    {"aten::index_select.out", select_slices<false>},
    {"aten::gather", select_slices<true>},
    {"aten::gather.out", select_slices<true>},
    {"aten::_index_put_impl_", index_put},
    {"aten::masked_scatter_", masked_scatter},
    {"aten::index_add", index_add},
    {"aten::index_add_", index_add},
    {"aten::index_add.out", index_add},
    {"aten::scatter_add", scatter_add},
    {"aten::scatter_add_", scatter_add},
    {"aten::scatter_add.out", scatter_add},
    {"aten::scatter_reduce.two", scatter_reduce},
    {"aten::scatter_reduce_.two", scatter_reduce},
    {"aten::scatter_reduce.two_out", scatter_reduce},
    {"aten::scatter.src", write_slices},
    {"aten::scatter_.src", write_slices},
    {"aten::scatter.src_out", write_slices},
    {"aten::scatter.value", write_slices},
    {"aten::scatter_.value", write_slices},
    {"aten::scatter.value_out", write_slices},
    {"aten::embedding_dense_backward", embedding_backward},
    {"aten::_unique2", unique},
    {"aten::unique_dim", unique_rows},
};

// PyTorch refuses the wide unsigned integers in some of its indexing kernels.
bool is_usual_dtype(at::ScalarType type) {
  return (type <= at::kBool && type != at::kComplexHalf) || type == at::kBFloat16;
}

// PyTorch has rules and messages of its own for every kind of overlap.
bool overlaps_out(const Call& call, const c10::IValue& argument) {
  bool overlaps = false;
  auto look_at = [&](const Tensor& other) {
    overlaps |= &other != call.out && other.has_storage() && other.is_alias_of(*call.out);
  };
  for_tensors(c10::ArrayRef<c10::IValue>(&argument, 1), look_at);
  return overlaps;
}

// Gives an `out` the result, which the kernel could not write there itself.
Outcome fill_out(const Tensor& out, const Tensor& result) {
  PHI_DECLINE_UNLESS(out.dtype() == result.dtype(), kUnusualDtype);
  // PyTorch has rules of its own for the strides of an empty `out`, and warns if it resizes
  // another.
  PHI_DECLINE_UNLESS(result.numel() > 0, kEmpty);
  if (out.sizes() != result.sizes()) {
    PHI_DECLINE_UNLESS(out.numel() == 0, kUnusual);
    out.resize_(result.sizes()).as_strided_(result.sizes(), result.strides());
  }
  out.copy_(result);
  return kTaken;
}

}  // namespace

Translation translation_for(std::string_view op) {
  for (const auto& [name, translation] : kTranslations) {
    if (name == op) return translation;
  }
  return nullptr;
}

Outcome translate(Translation translation, Call& call) {
  const Tensor& x = call.tensor(0);
  PHI_DECLINE_UNLESS(x.defined() && is_usual_dtype(x.scalar_type()), kUnusualDtype);
  PHI_DECLINE_UNLESS(x.dim() > 0 && x.dim() <= kMostAxes && x.numel() > 0, kEmpty);
  for (const c10::IValue& argument : call.arguments) {
    PHI_DECLINE_UNLESS(!call.out || !overlaps_out(call, argument), kOverlapping);
    if (!argument.isTensor()) continue;
    const Tensor& other = argument.toTensor();
    PHI_DECLINE_UNLESS(other.defined() && other.layout() == at::kStrided, kUnusual);
    const bool is_number = other.is_cpu() && other.dim() == 0 && translation == index_put;
    PHI_DECLINE_UNLESS(other.device() == x.device() || is_number, kTwoDevices);
  }
  try {
    const Outcome outcome = translation(call);
    if (outcome != kTaken || !call.out || call.result.is_same(*call.out)) return outcome;
    const Tensor result = std::exchange(call.result, *call.out);
    return fill_out(*call.out, result);
  } catch (const Declined& declined) {
    return declined.reason;
  }
}

}  // namespace phi::bridge
