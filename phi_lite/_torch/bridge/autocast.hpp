// The autocast rules of a PyTorch device.
#pragma once

#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <span>

namespace phi::bridge {

using at::autocast::CastPolicy;
using c10::DispatchKey;

constexpr c10::DeviceType kPhi = c10::kPrivateUse1;

// Replaces each tensor in an argument with `convert(tensor)`.
inline void map_tensors(c10::IValue& value,
                        const std::function<at::Tensor(const at::Tensor&)>& convert) {
  if (value.isTensor()) {
    value = convert(value.toTensor());
  } else if (value.isList()) {
    const c10::List<c10::IValue> list = value.toList().copy();  // The caller's must not change.
    for (size_t i = 0; i < list.size(); ++i) {
      c10::IValue item = list.get(i);
      map_tensors(item, convert);
      list.set(i, std::move(item));
    }
    value = list;
  }
}

// Autocast follows the lists that PyTorch keeps for accelerators. One boxed kernel serves a whole
// list, since PyTorch's templates would be compiled once for each op.
template <CastPolicy kPolicy>
void autocast(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard guard(DispatchKey::AutocastPrivateUse1);
  const auto arguments = std::span(*stack).last(op.schema().arguments().size());
  auto dtype = kPolicy == CastPolicy::fp32 ? at::kFloat : at::autocast::get_autocast_dtype(kPhi);
  const auto widen = [&](const at::Tensor& tensor) {
    if (tensor.defined()) dtype = at::autocast::prioritize(dtype, tensor, kPhi);
    return tensor;
  };
  const auto cast = [&](const at::Tensor& one) {
    return at::autocast::cached_cast(dtype, one, kPhi);
  };
  if (kPolicy == CastPolicy::promote) {
    for (c10::IValue& value : arguments) map_tensors(value, widen);
  }
  for (c10::IValue& value : arguments) map_tensors(value, cast);
  op.callBoxed(stack);
}

// Autocast must not see the pieces with which a device serves an op that is one kernel on CUDA.
inline void pass_autocast(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                          c10::Stack* stack) {
  const c10::DispatchKeySet key(DispatchKey::AutocastPrivateUse1);
  const bool is_one_kernel = op.operator_name().name.starts_with("aten::") &&
                             !op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd);
  const c10::impl::ExcludeDispatchKeyGuard guard(is_one_kernel ? key : c10::DispatchKeySet());
  op.redispatchBoxed(keys - key, stack);
}

inline torch::Library* new_library(const char* name, DispatchKey key) {
  return new torch::Library(torch::Library::IMPL, name, key, __FILE__, __LINE__);
}

inline void register_autocast() {
  const DispatchKey key = DispatchKey::AutocastPrivateUse1;
  new_library("_", key)->fallback(torch::CppFunction::makeFromBoxedFunction<pass_autocast>());
  const auto add =
      [aten = new_library("aten", key)]<CastPolicy kPolicy>(std::vector<const char*> names) {
        for (const char* name : names) {
          aten->impl(name, torch::CppFunction::makeFromBoxedFunction<autocast<kPolicy>>());
        }
      };
#define PHI_NAME(op, ...) #op __VA_OPT__("." #__VA_ARGS__),
#define PHI_SECOND(function, name, ...) name,
  add.operator()<CastPolicy::lower_precision_fp>({AT_FORALL_LOWER_PRECISION_FP(PHI_NAME)});
  add.operator()<CastPolicy::promote>({AT_FORALL_PROMOTE(PHI_NAME)});
  add.operator()<CastPolicy::fp32>({AT_FORALL_FP32(PHI_NAME) "binary_cross_entropy"});
  add.operator()<CastPolicy::fp32>({AT_FORALL_FP32_SET_OPT_DTYPE(PHI_NAME)});
  add.operator()<CastPolicy::fp32>({AT_FORALL_DIFFERENT_REDISPATCH_SIGNATURE(PHI_SECOND)});
}

}  // namespace phi::bridge
