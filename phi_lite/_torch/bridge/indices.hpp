// Reads the indices among the arguments of an ATen op, for translations.cpp.
#pragma once

#include <ATen/ops/stack.h>

#include <algorithm>

#include "call.hpp"

#define PHI_DECLINE_UNLESS(condition, reason) \
  if (!(condition)) return reason

namespace phi::bridge {

using at::IntArrayRef;
using Shape = at::DimVector;
constexpr int kMostAxes = 25;  // PyTorch's kernels take no more.

inline bool is_mask(const Tensor& index) { return index.scalar_type() == at::kBool; }

inline bool is_integer_index(const Tensor& index) {
  return index.scalar_type() == at::kLong || index.scalar_type() == at::kInt;
}

inline int64_t product(IntArrayRef sizes) { return c10::multiply_integers(sizes); }

// Returns the sizes of `x`, with `middle` in place of the axes from `first` to `last`.
inline Shape replaced(const Tensor& x, int first, int last, IntArrayRef middle) {
  Shape shape(x.sizes().slice(0, first));
  shape.append(middle.begin(), middle.end());
  shape.append(x.sizes().begin() + last, x.sizes().end());
  return shape;
}

inline bool broadcasts_to(IntArrayRef shape, IntArrayRef target) {
  return shape.size() <= target.size() &&
         std::equal(shape.rbegin(), shape.rend(), target.rbegin(),
                    [](int64_t own, int64_t size) { return own == 1 || own == size; });
}

// Whether PyTorch would keep the order of the axes outside `first` to `last`. It lays a result out
// as its inputs are, and ours are in C order.
inline bool keeps_order(const Tensor& tensor, int first = 0, int last = 0) {
  std::pair<int64_t, int64_t> outer{INT64_MAX, INT64_MAX};
  for (int axis = 0; axis < tensor.dim(); ++axis) {
    const std::pair inner{tensor.strides()[axis], tensor.sizes()[axis]};
    if ((axis >= first && axis < last) || inner.first == 0) continue;
    if (outer < inner) return false;
    outer = inner;
  }
  return true;
}

// What `x[...]` selects by: one mask, or integer indices for the axes from `axis` to `last`.
struct Subscript {
  Outcome read(const Tensor& x, c10::ArrayRef<c10::IValue> items) {
    for (int at = 0; at < int(items.size()); ++at) {
      if (!items[at].isTensor() || !items[at].toTensor().defined()) continue;
      if (indices.empty()) axis = at;
      PHI_DECLINE_UNLESS(at == axis + int(indices.size()), kSeveralIndices);
      indices.push_back(&items[at].toTensor());
    }
    PHI_DECLINE_UNLESS(!indices.empty(), kUnusual);
    const Tensor& lead = first();
    last = axis + int(is_mask(lead) ? lead.dim() : indices.size());
    PHI_DECLINE_UNLESS(last + int(items.size() - indices.size()) - axis <= x.dim(), kUnusual);
    for (const Tensor* index : indices) {
      PHI_DECLINE_UNLESS(index->device() == x.device(), kTwoDevices);
      const bool is_alike = index->sizes() == lead.sizes() && index->dtype() == lead.dtype();
      PHI_DECLINE_UNLESS(is_alike && (indices.size() == 1 || !is_mask(lead)), kSeveralIndices);
    }
    PHI_DECLINE_UNLESS(lead.dim() > 0 && lead.numel() > 0, kEmpty);
    extent = {double(x.numel()), product(x.sizes().slice(last)), product(x.sizes().slice(0, axis))};
    if (is_mask(lead)) return lead.sizes() == x.sizes().slice(axis, lead.dim()) ? kTaken : kUnusual;
    PHI_DECLINE_UNLESS(is_integer_index(lead), kUnusualDtype);
    extent.elements = double(extent.slices) * lead.numel() * extent.row;
    return lead.dim() + x.dim() <= kMostAxes ? kTaken : kEmpty;
  }

  const Tensor& first() const { return *indices[0]; }

  bool is_in_c_order() const {
    return std::all_of(indices.begin(), indices.end(), [](auto* one) { return keeps_order(*one); });
  }

  // Returns the indices side by side along a new last axis, with no copy where they lie so.
  Tensor coordinates() const {
    const Tensor& lead = first();
    if (indices.size() == 1) return lead.unsqueeze(-1);
    const int64_t step = indices[1]->storage_offset() - lead.storage_offset();
    std::vector<Tensor> columns;
    bool are_in_line = step >= 0;
    for (const Tensor* index : indices) {
      are_in_line &= index->is_alias_of(lead) && index->strides() == lead.strides() &&
                     index->storage_offset() == lead.storage_offset() + step * int(columns.size());
      columns.push_back(*index);
    }
    if (!are_in_line) return at::stack(columns, -1);
    Shape sizes(lead.sizes()), strides(lead.strides());
    sizes.push_back(indices.size());
    strides.push_back(step);
    return lead.as_strided(sizes, strides);
  }

  c10::SmallVector<const Tensor*, 4> indices;
  int axis, last;
  Extent extent;
};

// The arguments `dim, index`. The index of `gather` and the scatters must repeat one line along the
// other axes of `x`.
struct Line {
  Outcome read(const Call& call, bool is_repeated) {
    const Tensor &x = call.tensor(0), &given = call.tensor(2);
    const int64_t dim = call.arguments[1].toInt();
    PHI_DECLINE_UNLESS(dim >= -x.dim() && dim < x.dim(), kUnusual);
    PHI_DECLINE_UNLESS(given.dim() == (is_repeated ? x.dim() : 1), kUnusual);
    PHI_DECLINE_UNLESS(given.numel() > 0, kEmpty);
    // PyTorch's CPU kernels misread a repeated int32 index, so our right result would differ.
    const bool is_usual = is_repeated ? given.scalar_type() == at::kLong : is_integer_index(given);
    PHI_DECLINE_UNLESS(is_usual, kUnusualDtype);
    index = &given;
    axis = int(dim < 0 ? dim + x.dim() : dim);
    for (int other = 0; is_repeated && other < x.dim(); ++other) {
      const int64_t size = given.sizes()[other];
      const bool repeats = size == x.sizes()[other] && (size == 1 || given.strides()[other] == 0);
      PHI_DECLINE_UNLESS(other == axis || repeats, kIndexPerLine);
    }
    count = given.sizes()[is_repeated ? axis : 0];
    const int64_t row = product(x.sizes().slice(axis + 1)),
                  slices = product(x.sizes().slice(0, axis));
    extent = {double(slices) * count * row, row, slices};
    return kTaken;
  }

  Tensor ids() const {
    return index->dim() == 1 ? *index : index->as_strided({count}, {index->strides()[axis]});
  }

  const Tensor* index;
  int axis;
  int64_t count;
  Extent extent;
};

}  // namespace phi::bridge
