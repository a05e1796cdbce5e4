// The gate: our entry in PyTorch's dispatch table for one op and key. It sends each call to
// PyTorch's kernel, to a translation or to Python. Only the last needs the GIL.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/jit/python/pybind_utils.h>
#include <torch/csrc/utils/tensor_memoryformats.h>

#include <bit>

#include "allocator.hpp"
#include "kernels.hpp"
#include "operator.hpp"
#include "timing.hpp"
#include "unboxed.hpp"

namespace phi::bridge {
namespace {

using c10::DispatchKey;

// A list with an item for each open `options` or `trace` block of any thread. Its length is read
// without the GIL, which a thread needs to see its own blocks.
PyObject* open_scopes;

bool is_in_a_scope() {
  if (Py_SIZE(open_scopes) == 0 || !may_take_gil()) return false;
  const Gil gil;
  return call(python_side.attr("is_in_a_scope")).cast<bool>();
}

// The same as `bucket_of` in the registry's tuning/records.py.
int bucket_of(double size) {
  const uint64_t count = std::min(size, 0x1p61);
  return std::bit_width(count + count / 2);
}

py::object to_python(const c10::Argument& argument, const IValue& value) {
  const c10::TypePtr& declared = argument.real_type();
  const auto optional = declared->cast<c10::OptionalType>();
  const c10::TypeKind kind = (optional ? optional->getElementType() : declared)->kind();
  const auto borrowed = [](auto* object) {
    return py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(object));
  };
  // A stack holds these three as plain integers.
  if (value.isInt() && kind == c10::TypeKind::ScalarTypeType) {
    return borrowed(torch::getTHPDtype(value.toScalarType()));
  } else if (value.isInt() && kind == c10::TypeKind::LayoutType) {
    return borrowed(torch::getTHPLayout(value.toLayout()));
  } else if (value.isInt() && kind == c10::TypeKind::MemoryFormatType) {
    return borrowed(torch::utils::getTHPMemoryFormat(value.toMemoryFormat()));
  }
  return torch::jit::toPyObject(value);
}

// Returns the address of `count` items in a row of _torch/tally.py. The row is never released,
// since other threads may count while Python exits.
template <class Item>
Item* items_in(const py::buffer& row, size_t count) {
  const auto* view = new py::buffer_info(row.request(true));
  TORCH_INTERNAL_ASSERT(size_t(view->size * view->itemsize) == count * sizeof(Item));
  return static_cast<Item*>(view->ptr);
}

// PyTorch's dispatcher takes no lock for a call, so a thread may be inside a gate, or may read its
// table entry, while it is opened or closed. So a gate is never freed, and its entry is a function
// with no state, which finds the gate by the op. A call may also see a mix of old and new rules,
// which is harmless, since any kernel gives the right result.
class Gate {
 public:
  // `handler` takes the op's arguments, and may return NotImplemented to leave it to PyTorch.
  Gate(const Operator& op, DispatchKey key, py::object handler)
      : op_(op), key_(key), handler_(handler.release()) {
    std::atomic<Gate*>& first = bucket_for(op.handle);
    next_ = first;
    first = this;
  }

  // Python gets the calls in which a tensor has at least `python_from` elements, and those that the
  // translation can take whose size has its bit set in `tuned_buckets`. Other calls that it can
  // take, and that are large enough, are translated here, unless Python `wraps` them.
  void open(bool translates, bool at_any_size, bool wraps, double python_from,
            uint64_t tuned_buckets) {
    translates_ = translates && op_.translation;
    at_any_size_ = at_any_size;
    wraps_ = wraps;
    python_from_ = python_from;
    tuned_buckets_ = tuned_buckets;
    if (registration_) return;
    sampler_.reset();
    // Each such lookup leaves a token in the dispatcher for good.
    if (std::string entry = table_entry(); entry != replaced_entry_) {
      replaced_ = new c10::SafeKernelFunction(op_.handle.getComputedKernelForDispatchKey(key_));
      replaced_entry_ = std::move(entry);
    }
    struct Silent final : c10::WarningHandler {  // PyTorch warns of each override.
      void process(const c10::Warning&) override {}
    } silent;
    const c10::WarningUtils::WarningHandlerGuard guard(&silent);
    c10::KernelFunction kernel = entry();
    share_functor(kernel, *replaced_.load());
    registration_ = c10::Dispatcher::singleton().registerImpl(
        op_.handle.operator_name(), key_, kernel, std::nullopt, nullptr, kLabel);
  }

  void close() {
    translates_ = false;
    python_from_ = INFINITY;
    // An override that was made after ours calls ours for what it declines, so ours must then stay.
    if (registration_ && table_entry().find(kLabel) != std::string::npos) registration_.reset();
  }

  bool is_registered() const { return registration_.has_value(); }

  // Python calls these before `open`, and again in a forked child.
  void count_in(const py::buffer& row) { counts_ = items_in<Counter>(row, kOutcomeCount); }
  void time_in(const py::buffer& row) { times_ = items_in<Times>(row, 2); }

 private:
  static constexpr const char* kLabel = "registered by phi_lite";

  static std::atomic<Gate*>& bucket_for(const c10::OperatorHandle& op) {
    static std::atomic<Gate*> buckets[509];
    return buckets[std::hash<c10::OperatorHandle>()(op) % std::size(buckets)];
  }

  template <DispatchKey kKey>
  static void enter(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    Gate* gate = bucket_for(op);
    while (gate->key_ != kKey || gate->op_.handle != op) gate = gate->next_;
    const auto leave_to_pytorch = [&] { gate->replaced_.load()->callBoxed(op, keys, stack); };
    if (gate->is_closed() || Bypass::covers(op)) return leave_to_pytorch();
    if constexpr (kKey == DispatchKey::CPU || kKey == DispatchKey::CUDA) {
      auto timer = gate->timer<kKey>(gate->arguments_on(*stack));
      if (!(timer.was_taken = gate->serve(*stack))) leave_to_pytorch();
    } else if (!gate->serve(*stack)) {  // What it serves is timed by the gate below autograd.
      leave_to_pytorch();
    }
  }

  // The entry of one of the UnboxedOps. A call that it cannot decline at once goes on to `enter`.
  template <class Op, DispatchKey kKey, class Schema = typename Op::schema>
  struct Unboxed;

  template <class Op, DispatchKey kKey, class Result, class... Arguments>
  struct Unboxed<Op, kKey, Result(Arguments...)> {
    static Result enter(c10::DispatchKeySet keys, Arguments... arguments) {
      Gate& self = *gate;
      const c10::OperatorHandle& op = self.op_.handle;
      if (const c10::KernelFunction* replaced = kernel_in(*self.replaced_.load())) {
        if (self.is_closed() || Bypass::covers(op)) {
          return replaced->call<Result, Arguments...>(op, keys, arguments...);
        }
        const BorrowedArguments<sizeof...(Arguments)> borrowed(arguments...);
        if (self.declines_at_once(borrowed)) {
          const auto timer = self.timer<kKey>(borrowed);
          return replaced->call<Result, Arguments...>(op, keys, arguments...);
        }
      }
      const auto boxed = c10::BoxedKernel::makeFromFunction<Gate::enter<kKey>>();
      return c10::impl::BoxedKernelWrapper<Result(Arguments...)>::call(boxed, op, keys,
                                                                       arguments...);
    }

    static inline std::atomic<Gate*> gate;
  };

  bool is_closed() const { return !translates_ && python_from_ == INFINITY; }

  c10::ArrayRef<IValue> arguments_on(const c10::Stack& stack) const {
    return torch::jit::last(stack, op_.handle.schema().arguments().size());
  }

  template <DispatchKey kKey>
  auto timer(c10::ArrayRef<IValue> arguments) {
    if constexpr (kKey == DispatchKey::CPU) {
      return CpuTimer(times_);
    } else {
      return gpu_timer(arguments);
    }
  }

  GpuTimer gpu_timer(c10::ArrayRef<IValue> arguments) {
    c10::Device device = at::kCUDA;  // The current one, for an op that takes no tensor.
    unsigned size_class = 0;
    auto look_at = [&](const Tensor& tensor) {
      if (tensor.is_cuda()) device = tensor.device();
      size_class += std::bit_width(uint64_t(tensor.numel()));
    };
    for_tensors(arguments, look_at);
    return {times_, sampler_, device, size_class};
  }

  c10::KernelFunction entry() {
    using Function = c10::KernelFunction;
    return key_ == DispatchKey::CPU    ? backend_entry<DispatchKey::CPU>(UnboxedOps())
           : key_ == DispatchKey::CUDA ? backend_entry<DispatchKey::CUDA>(UnboxedOps())
           : key_ == DispatchKey::AutogradCPU
               ? Function::makeFromBoxedFunction<enter<DispatchKey::AutogradCPU>>()
               : Function::makeFromBoxedFunction<enter<DispatchKey::AutogradCUDA>>();
  }

  template <DispatchKey kKey, class... Ops>
  c10::KernelFunction backend_entry(std::tuple<Ops...>) {
    auto entry = c10::KernelFunction::makeFromBoxedFunction<enter<kKey>>();
    if constexpr (Unboxable<c10::SafeKernelFunction>) {
      const auto consider = [&]<class Op>(Op) {
        if (op_.handle.operator_name() != c10::OperatorName(Op::name, Op::overload_name)) return;
        using Entry = Unboxed<Op, kKey>;
        Entry::gate = this;
        entry = c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(Entry::enter));
      };
      (consider(Ops()), ...);
    }
    return entry;
  }

  // Returns the line of the dispatch table that says which kernel is in front for this key.
  std::string table_entry() const {
    const std::string table = "\n" + op_.handle.dumpComputedTable();
    const size_t start = table.find(std::string("\n") + c10::toString(key_) + ":");
    return start == table.npos ? "none" : table.substr(start, table.find('\n', start + 1) - start);
  }

  bool count(Outcome outcome) {
    counts_[outcome].add(1);
    return outcome == kTaken;
  }

  // Returns whether the call is PyTorch's by its shapes and dtypes alone, and if so counts it.
  bool declines_at_once(c10::ArrayRef<IValue> arguments) {
    if (!translates_ || python_from_ < INFINITY) return false;
    struct Question final : RunningCall {
      using RunningCall::RunningCall;
      bool is_wanted() override { return false; }
    } call(arguments, op_.out_among(arguments));
    const Outcome outcome = translate(op_.translation, call);
    if (call.size.action && (is_large(call.size) || is_tuned(call.size))) return false;
    return !count(outcome);
  }

  bool is_large(const Size& size) const { return size.reaches_threshold || at_any_size_; }
  bool is_tuned(const Size& size) const { return tuned_buckets_ >> bucket_of(size.elements) & 1; }

  // Returns false, and leaves the stack as it was, if the call is PyTorch's.
  bool serve(c10::Stack& stack) {
    const double python_from = python_from_;
    const bool translates = translates_;
    if (!translates && python_from == INFINITY) return false;  // It has just been closed.
    const c10::ArrayRef<IValue> arguments = arguments_on(stack);
    if (python_from < INFINITY) {
      int64_t largest = 0;
      auto measure = [&](const Tensor& tensor) {  // A gate above autograd meets symbolic sizes.
        largest = std::max(largest, tensor.sym_numel().maybe_as_int().value_or(0));
      };
      for_tensors(arguments, measure);
      if (largest >= python_from) return serve_in_python(stack, arguments);
      if (!translates) return count(kTooSmall);
    }

    struct FromGate final : RunningCall {
      using RunningCall::RunningCall;
      bool is_wanted() override {
        const bool is_large = gate->is_large(size);
        needs_python = gate->is_tuned(size) || (is_large && (gate->wraps_ || is_in_a_scope()));
        return is_large && !needs_python;
      }
      const Gate* gate;
      bool needs_python = false;
    } call(arguments, op_.out_among(arguments));
    call.gate = this;
    const Outcome outcome = op_.translate_below_autograd(call);
    if (call.needs_python) return serve_in_python(stack, arguments);
    if (!count(outcome)) return false;
    torch::jit::drop(stack, arguments.size());
    stack.emplace_back(std::move(call.result));
    for (Tensor& later : call.later_results) stack.emplace_back(std::move(later));
    return true;
  }

  bool serve_in_python(c10::Stack& stack, c10::ArrayRef<IValue> arguments) {
    if (!may_take_gil()) return count(kNoGil);
    // The 1 of `x + 1` would reach Python as a number, and a kernel is promised tensors.
    bool has_number = false;
    auto find_number = [&](const Tensor& tensor) {
      has_number |= tensor.unsafeGetTensorImpl()->is_wrapped_number();
    };
    for_tensors(arguments, find_number);
    if (has_number && c10::isBackendDispatchKey(key_)) return count(kWrappedNumber);
    if (has_number) return false;

    const c10::FunctionSchema& schema = op_.handle.schema();
    std::vector<IValue> results;
    {
      const Gil gil;
      py::list args;
      py::dict kwargs;
      for (size_t i = 0; i < arguments.size(); ++i) {
        const c10::Argument& argument = schema.arguments()[i];
        const py::object value = to_python(argument, arguments[i]);
        if (argument.kwarg_only()) {
          kwargs[argument.name().c_str()] = value;
        } else {
          args.append(value);
        }
      }
      const py::object result = call(handler_, py::tuple(args), kwargs);
      if (result.ptr() == Py_NotImplemented) return false;
      for (const c10::Argument& output : schema.returns()) {
        const py::object value =
            schema.returns().size() == 1 ? result : py::sequence(result)[results.size()];
        results.push_back(torch::jit::toIValue(value, output.real_type()));
      }
    }
    torch::jit::drop(stack, arguments.size());
    stack.insert(stack.end(), results.begin(), results.end());
    return true;
  }

  const Operator op_;
  const DispatchKey key_;
  const py::handle handler_;
  Gate* next_;
  std::atomic<const c10::SafeKernelFunction*> replaced_ = nullptr;
  std::atomic<bool> translates_ = false, at_any_size_ = false, wraps_ = false;
  std::atomic<double> python_from_ = INFINITY;
  std::atomic<uint64_t> tuned_buckets_ = 0;
  Counter* counts_ = nullptr;
  Times* times_ = nullptr;
  Sampler sampler_;
  // The GIL guards these two.
  std::string replaced_entry_;
  std::optional<c10::RegistrationHandleRAII> registration_;
};

}  // namespace

}  // namespace phi::bridge

PYBIND11_MODULE(_bridge, module) {
  using namespace phi::bridge;
  define_device(module);
  module.def("connect", [](py::object translations, py::list scopes) {
    python_side = translations.release();
    open_scopes = scopes.release().ptr();
  });
  module.def("use_pool", [](std::optional<py::capsule> pool) {
    PooledAllocator::use(pool ? pool->get_pointer<phi::MemoryPool>() : nullptr);
  });
  module.def("count_pool_in", [](const py::capsule& pool, const py::buffer& row) {
    int64_t* const bytes = items_in<int64_t>(row, 2);
    pool.get_pointer<phi::MemoryPool>()->count_in(bytes, bytes + 1);
  });
  module.def("collect_gpu_times", GpuSample::collect);
  module.attr("outcomes") = std::vector<std::string>(kOutcomeNames, kOutcomeNames + kOutcomeCount);
  module.def("forget_kernels", KernelCache::clear);
  // A thread that may not take the GIL can only use what is known already.
  module.def("find_cpu_kernels", [] {
    for (int op = 0; op < kOpCount; ++op) KernelCache::ask(Op(op), at::kCPU, false);
  });
  module.def("call_with_all_bypassed", [](const py::function& function) {
    const Bypass bypass(nullptr);
    return call(function);
  });
  py::class_<Operator>(module, "Operator", py::module_local())
      .def(py::init<std::string>())
      .def("call_translation", &Operator::call_translation)
      .def("call_bypassed", &Operator::call_bypassed);
  py::class_<Gate, std::unique_ptr<Gate, py::nodelete>>(module, "Gate", py::module_local())
      .def(py::init([](const Operator& op, const std::string& key, py::object handler) {
        return new Gate(op, c10::parseDispatchKey(key), std::move(handler));
      }))
      .def("open", &Gate::open)
      .def("close", &Gate::close)
      .def("is_registered", &Gate::is_registered)
      .def("count_in", &Gate::count_in)
      .def("time_in", &Gate::time_in);
}
