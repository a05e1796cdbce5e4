// Runs phi-lite's ops for a translation: a native kernel with no Python, or any other through
// `run`.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/stack.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/stable/c/shim.h>

#include <atomic>
#include <map>

#include "call.hpp"
#include "phi/host_memory.hpp"
#include "phi/kernel.hpp"
#include "python.hpp"

namespace phi::bridge {

// The module aten/translations.py, which chooses kernels and runs those that are not native.
inline py::handle python_side;

// The `Launch` of a native kernel. Its objects are never freed, so it is read without the GIL.
struct NativeKernel {
  KernelFunction function = nullptr;  // Null if the registry would choose another kind of kernel.
  PyObject *op = nullptr, *ctx = nullptr;
  int threads = 0;
};

// What the registry chooses for each op and device, where no options are set.
class KernelCache {
 public:
  static const NativeKernel* find(Op op, at::Device device) {
    const auto* slot = slot_of(op, device);
    return slot ? slot->load() : nullptr;
  }

  // These two need the GIL.
  static const NativeKernel* ask(Op op, at::Device device, bool follows_options) {
    static const NativeKernel kInPython;
    static auto& known = *new std::map<PyObject*, NativeKernel>;
    const uint64_t as_of = generation_;
    py::object launch =
        call(python_side.attr("find_launch"), kOpNames[op], device, follows_options);
    const NativeKernel* kernel = &kInPython;
    if (!launch.is_none()) {
      const NativeKernel read{
          reinterpret_cast<KernelFunction>(py::capsule(launch.attr("kernel")).get_pointer()),
          launch.attr("op").ptr(), launch.attr("ctx").ptr(), launch.attr("threads").cast<int>()};
      const auto [entry, is_new] = known.emplace(launch.ptr(), read);
      if (is_new) launch.release();
      kernel = &entry->second;
    }
    auto* slot = slot_of(op, device);
    if (slot && !follows_options && as_of == generation_) *slot = kernel;
    return kernel;
  }

  static void clear() {
    ++generation_;
    for (auto& of_device : slots_) std::fill_n(of_device, kOpCount, nullptr);
  }

 private:
  static constexpr int kDevices = 65;

  static std::atomic<const NativeKernel*>* slot_of(Op op, at::Device device) {
    const int number = device.is_cpu() ? 0 : device.is_cuda() ? 1 + device.index() : kDevices;
    return number < kDevices ? &slots_[number][op] : nullptr;
  }

  static inline std::atomic<const NativeKernel*> slots_[kDevices][kOpCount];
  static inline uint64_t generation_ = 0;
};

inline DType dtype_of(at::ScalarType type) {
  const Kind kind = type == at::kBool           ? Kind::kBool
                    : type == at::kBFloat16     ? Kind::kBfloat
                    : type == at::kByte         ? Kind::kUnsigned
                    : c10::isFloatingType(type) ? Kind::kFloat
                    : c10::isComplexType(type)  ? Kind::kComplex
                                                : Kind::kSigned;
  return {kind, int(c10::elementSize(type))};
}

// Throws Declined for a tensor that a kernel cannot take as it is.
inline Operand operand_of(const Tensor& tensor, bool is_written) {
  const bool is_empty = tensor.numel() == 0;
  if (tensor.is_conj() || tensor.is_neg() || tensor.dim() > kMaxRank) throw Declined{kUnusual};
  Operand operand;
  operand.device = tensor.is_cpu() ? kHost : tensor.device().index();
  operand.is_number = false;
  // Only a write ends the sharing of a copy-on-write tensor.
  const void* data = is_empty     ? no_elements
                     : is_written ? tensor.data_ptr()
                                  : tensor.const_data_ptr();
  View& view = operand.view = View(static_cast<const char*>(data), dtype_of(tensor.scalar_type()));
  const int size = view.dtype.size;
  for (int axis = 0; axis < tensor.dim(); ++axis) {
    const int64_t count = tensor.sizes()[axis], stride = tensor.strides()[axis];
    view.add_axis(count, count > 1 ? uint64_t(stride) * size : size);
  }
  if (tensor.numel() >> 56 || reinterpret_cast<uintptr_t>(data) % size) throw Declined{kUnusual};
  if (is_written && !has_nested_axes(view)) throw Declined{kOverlapping};
  return operand;
}

inline Attribute attribute_of(const Setting& setting) {
  Attribute attribute;
  if (const auto* text = std::get_if<std::string_view>(&setting.value)) {
    attribute.type = Attribute::Type::kText;
    attribute.text = *text;
  } else if (const auto* integers = std::get_if<at::IntArrayRef>(&setting.value)) {
    attribute.type = Attribute::Type::kIntegers;
    for (int64_t value : *integers) attribute.integers.push(value);
  } else if (std::holds_alternative<std::nullopt_t>(setting.value)) {
    attribute.type = Attribute::Type::kNone;
  } else {
    const bool* flag = std::get_if<bool>(&setting.value);
    attribute.type = flag ? Attribute::Type::kFlag : Attribute::Type::kInteger;
    attribute.integer = flag ? *flag : std::get<int64_t>(setting.value);
  }
  return attribute;
}

// One native kernel's access to PyTorch's memory, stream and threads.
class TensorCaller final : public NativeCaller {
 public:
  explicit TensorCaller(const Tensor& first) : first_(first), guard_(first.device()) {}

  char* allocate_result(int slot, const Dims& shape, DType dtype) noexcept override {
    try {
      Tensor& result = results[slot];
      result.reset();
      // Unlike `at::empty`, this does not fill the memory in the deterministic mode.
      const c10::DispatchKeySet keys(first_.is_cpu() ? c10::DispatchKey::CPU
                                                     : c10::DispatchKey::CUDA);
      result = at::detail::empty_generic({shape.begin(), shape.end()}, allocator(), keys,
                                         dtype == kInt64 ? at::kLong : first_.scalar_type(), {});
      return result.numel() ? static_cast<char*>(result.data_ptr()) : no_elements;
    } catch (const std::exception&) {
      return nullptr;  // PyTorch's kernel then meets the real error.
    }
  }

  char* allocate_workspace(int64_t bytes) noexcept override {
    try {
      return static_cast<char*>(workspaces_.emplace_back(allocator()->allocate(bytes)).get());
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  void* stream() noexcept override {
    return c10::impl::VirtualGuardImpl(at::kCUDA).getStream(first_.device()).native_handle();
  }

  Threads threads() noexcept override { return {usable_threads(), torch_parallel_for}; }

  bool take_gil() noexcept override {
    if (!gil_ && may_take_gil()) gil_.emplace();
    return gil_.has_value();
  }

  void release_gil() noexcept override { gil_.reset(); }

  Results results;

 private:
  c10::Allocator* allocator() const {
    return first_.is_cpu() ? c10::GetCPUAllocator()
                           : at::detail::getCUDAHooks().getCUDADeviceAllocator();
  }

  const Tensor& first_;
  const c10::DeviceGuard guard_;
  std::vector<c10::DataPtr> workspaces_;
  std::optional<Gil> gil_;
};

// A call whose ops go to the kernels that the registry chooses.
class RunningCall : public Call {
 public:
  using Call::Call;

  Results run_all(Op op, at::ArrayRef<Tensor> inputs, at::ArrayRef<Setting> settings,
                  IndexRule rule, const Tensor& into) override {
    const at::Device device = inputs[0].device();
    const NativeKernel* kernel = follows_options ? nullptr : KernelCache::find(op, device);
    if (!kernel || !kernel->function) {
      if (!may_take_gil()) throw Declined{kNoGil};
      const Gil gil;
      try {
        if (!kernel) kernel = KernelCache::ask(op, device, follows_options);
        if (!kernel->function) return run_in_python(op, inputs, settings, rule, into);
      } catch (const py::error_already_set& error) {
        decline_for(error, device);
      }
    }
    return launch(*kernel, op, inputs, settings, rule, into);
  }

  // Both hold only for a call that came through Python.
  bool follows_options = false, is_traced = false;

 protected:
  ~RunningCall() = default;

 private:
  static bool wraps(IndexRule rule) {
    return rule != IndexRule::kNotNegative && rule != IndexRule::kSkipsBad;
  }
  static bool is_checked(IndexRule rule) {
    return rule == IndexRule::kNotNegative || rule == IndexRule::kWraps;
  }

  // On a GPU, "raise" would wait. An assert reports a bad index there instead.
  static std::string_view mode_for(IndexRule rule, at::Device device) {
    return device.is_cuda() || rule == IndexRule::kSkipsBad ? "fill" : "raise";
  }

  // Python raises `error` again if it is not about the call or the device, as an interrupt is not.
  [[noreturn]] static void decline_for(const py::error_already_set& error, at::Device device) {
    const bool is_unavailable =
        call(python_side.attr("is_unavailable"), error.value(), device).cast<bool>();
    throw Declined{is_unavailable ? kUnavailable : kUnusual};
  }

  Results launch(const NativeKernel& kernel, Op op, at::ArrayRef<Tensor> inputs,
                 at::ArrayRef<Setting> settings, IndexRule rule, const Tensor& into) const {
    const Tensor& first = inputs[0];
    // It comes first, since ending a copy-on-write moves the memory.
    const bool has_out = into.defined() && into.numel() > 0 && into.dtype() == first.dtype();
    const Operand out = has_out ? operand_of(into, true) : Operand{};
    Operand operands[3];
    for (size_t i = 0; i < inputs.size(); ++i) {
      operands[i] = operand_of(inputs[i], false);
      operands[i].is_number = inputs[i].device() != first.device();
      if (operands[i].is_number)
        std::memcpy(operands[i].bits, operands[i].view.data, first.itemsize());
    }
    Attribute attributes[4];
    int count = 0;
    for (const Setting& setting : settings) attributes[count++] = attribute_of(setting);
    if (rule != IndexRule::kNoIndex) {
      attributes[count++] = attribute_of({"mode", mode_for(rule, first.device())});
    }
    if (op == kTake || op == kGatherNd) {
      Attribute& fill_value = attributes[count++];
      fill_value.type = Attribute::Type::kElement;
      fill_value.dtype = operands[0].view.dtype;
      std::memset(fill_value.bits, 0, sizeof fill_value.bits);
    }

    TensorCaller caller(first);
    KernelCall native;
    native.inputs = operands;
    native.input_count = int(inputs.size());
    native.attributes = attributes;
    native.attribute_count = count;
    native.caller = &caller;
    native.device = operands[0].device;
    native.threads = kernel.threads;
    native.is_traced = is_traced;
    native.op = kernel.op;
    native.ctx = kernel.ctx;
    native.wraps_index = wraps(rule);
    native.asserts_index = is_checked(rule);
    native.adds_in_order = true;
    native.out = has_out ? &out.view : nullptr;
    if (kernel.function(native))
      return native.wrote_out ? Results{into} : std::move(caller.results);
    if (!caller.take_gil()) throw Declined{kUnusual};
    decline_for(py::error_already_set(), first.device());
  }

  static Results run_in_python(Op op, at::ArrayRef<Tensor> inputs, at::ArrayRef<Setting> settings,
                               IndexRule rule, const Tensor& into) {
    py::dict attrs;
    for (const Setting& setting : settings) {
      const auto* integers = std::get_if<at::IntArrayRef>(&setting.value);
      attrs[setting.name] = integers
                                ? py::tuple(py::cast(integers->vec()))
                                : std::visit([](auto v) { return py::cast(v); }, setting.value);
    }
    if (rule != IndexRule::kNoIndex) attrs["mode"] = mode_for(rule, inputs[0].device());
    const bool is_in_place = into.is_same(inputs[0]);
    const py::object result = call(python_side.attr("run_op"), kOpNames[op], inputs.vec(), attrs,
                                   is_in_place, !wraps(rule), is_checked(rule));
    if (is_in_place) return {into};
    if (!py::isinstance<py::tuple>(result)) return {result.cast<Tensor>()};
    Results results;
    int slot = 0;
    for (const py::handle item : result) results.at(slot++) = item.cast<Tensor>();
    return results;
  }
};

}  // namespace phi::bridge
