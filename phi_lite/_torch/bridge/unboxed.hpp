// What a gate needs to decline a call without boxing its arguments.
//
// Boxing copies each tensor. PyTorch takes the GIL when a tensor that only Python held gains its
// second reference, and again when it loses it, which costs more than the rest of a declined call.
#pragma once

#include <ATen/core/boxing/KernelFunction.h>
#include <ATen/ops/_index_put_impl_ops.h>
#include <ATen/ops/gather_ops.h>
#include <ATen/ops/index_add_ops.h>
#include <ATen/ops/index_ops.h>
#include <ATen/ops/index_select_ops.h>
#include <ATen/ops/masked_select_ops.h>
#include <ATen/ops/nonzero_ops.h>
#include <ATen/ops/scatter_add_ops.h>
#include <ATen/ops/scatter_ops.h>

#include <tuple>

#include "call.hpp"

namespace phi::bridge {

// The ops that programs call most often on small tensors. Each makes the build a little longer.
using UnboxedOps =
    std::tuple<at::_ops::nonzero, at::_ops::masked_select, at::_ops::index_Tensor,
               at::_ops::index_select, at::_ops::gather, at::_ops::_index_put_impl_,
               at::_ops::index_add, at::_ops::index_add_, at::_ops::scatter_add,
               at::_ops::scatter_add_, at::_ops::scatter__src, at::_ops::scatter__value>;

// A SafeKernelFunction can only be called boxed, so we read its private members. If a release of
// PyTorch renames them, the bridge still builds, and boxes every call.
template <class Safe>
concept Unboxable = requires(const Safe& safe, const c10::KernelFunction* kernel) {
  kernel = &safe.kernel_;
  safe.kernel_.boxed_kernel_func_.functor_;
  safe.token_->isValid();
};

// Returns null if the kernel has been deregistered, or cannot be read.
const c10::KernelFunction* kernel_in(const auto&) { return nullptr; }
const c10::KernelFunction* kernel_in(const Unboxable auto& safe) {
  return safe.token_ && safe.token_->isValid() ? &safe.kernel_ : nullptr;
}

// A thread that reads a table entry while it is replaced may call one kernel's function with the
// other's functor. Our entries need none, so they take that of the kernel that they replace.
template <class Function>
void share_functor(Function& entry, const auto& replaced) {
  if constexpr (Unboxable<decltype(replaced)>) {
    entry.boxed_kernel_func_.functor_ = replaced.kernel_.boxed_kernel_func_.functor_;
  }
}

// The arguments of a call as IValues, whose tensors hold no reference.
template <size_t kCount>
class BorrowedArguments {
 public:
  explicit BorrowedArguments(const auto&... arguments) {
    c10::IValue* next = values_;
    (set(*next++, arguments), ...);
  }

  ~BorrowedArguments() {
    for (c10::IValue& value : values_) {
      if (value.isTensor()) value.toTensor().unsafeReleaseTensorImpl();
    }
  }

  operator c10::ArrayRef<c10::IValue>() const { return values_; }

 private:
  static void set(c10::IValue& value, const auto& argument) { value = argument; }

  static void set(c10::IValue& value, const Tensor& tensor) {
    using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
    value = Tensor(Pointer::reclaim(tensor.unsafeGetTensorImpl()));
  }

  c10::IValue values_[kCount];
};

}  // namespace phi::bridge
