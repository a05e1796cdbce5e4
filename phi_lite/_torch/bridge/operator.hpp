// One ATen op, as a gate or Python calls it: through its translation, or past every gate.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/jit/python/pybind_utils.h>

#include "kernels.hpp"

namespace phi::bridge {

using c10::IValue;

// Marks an op, or with null every op, as PyTorch's for the calls that this thread makes meanwhile.
// So a kernel that calls the op that it serves reaches PyTorch's own.
class Bypass {
 public:
  explicit Bypass(const c10::OperatorHandle* op)
      : op_(op), outer_(std::exchange(innermost_, this)) {}
  ~Bypass() { innermost_ = outer_; }

  static bool covers(const c10::OperatorHandle& op) {
    for (const Bypass* one = innermost_; one; one = one->outer_) {
      if (!one->op_ || *one->op_ == op) return true;
    }
    return false;
  }

 private:
  static inline thread_local const Bypass* innermost_ = nullptr;
  const c10::OperatorHandle* op_;
  const Bypass* outer_;
};

// One ATen op, with its translation if it has one.
class Operator {
 public:
  explicit Operator(const std::string& name)
      : handle(find(name)), translation(translation_for(name)) {
    const auto& arguments = handle.schema().arguments();
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i].alias_info() && arguments[i].alias_info()->isWrite()) written_ = i;
    }
  }

  const Tensor* out_among(c10::ArrayRef<IValue> arguments) const {
    return written_ ? &arguments[*written_].toTensor() : nullptr;
  }

  // Autograd has seen the call, so it must not see the views and the writes that serve it.
  Outcome translate_below_autograd(Call& call) const {
    const Bypass bypass(&handle);
    const at::AutoDispatchBelowADInplaceOrView guard;
    return translate(translation, call);
  }

  // Runs the translation for Python, or with `is_dry` only asks it. `values` follow the schema.
  // Returns the result, or else the reason for declining, and then the call's form and size.
  py::tuple call_translation(const py::sequence& values, bool is_dry, bool is_traced) const {
    struct FromPython final : RunningCall {
      using RunningCall::RunningCall;
      bool is_wanted() override { return !is_dry; }
      bool is_dry;
    };
    std::vector<IValue> arguments;
    for (const c10::Argument& argument : handle.schema().arguments()) {
      arguments.push_back(torch::jit::toIValue(values[arguments.size()], argument.type()));
    }
    FromPython call(arguments, out_among(arguments));
    call.is_dry = is_dry;
    call.follows_options = true;
    call.is_traced = is_traced;
    Outcome outcome;
    {
      struct Released {
        ~Released() {
          park_if_ended([&] { PyEval_RestoreThread(state); });
        }
        PyThreadState* state = PyEval_SaveThread();
      } released;
      outcome = translate_below_autograd(call);
    }
    const Size& size = call.size;
    const bool can_take = is_dry ? size.action != nullptr : outcome == kTaken;
    const std::string form =
        size.action ? std::string(size.action->name) + " " + kRowClassNames[size.rows] : "";
    py::object result = outcome == kTaken ? py::cast(call.result) : py::none();
    if (!call.later_results.empty())
      result = py::make_tuple(result) + py::tuple(py::cast(call.later_results));
    return py::make_tuple(result, can_take ? "" : kOutcomeNames[outcome], form,
                          int64_t(std::min(size.elements, 0x1p62)), size.reaches_threshold);
  }

  py::object call_bypassed(const py::function& function) const {
    const Bypass bypass(&handle);
    return call(function);
  }

  const c10::OperatorHandle handle;
  const Translation translation;

 private:
  static c10::OperatorHandle find(const std::string& name) {
    const size_t dot = std::min(name.find('.'), name.size());
    const std::string overload = name.substr(std::min(dot + 1, name.size()));
    return c10::Dispatcher::singleton().findSchemaOrThrow(name.substr(0, dot).c_str(),
                                                          overload.c_str());
  }

  std::optional<size_t> written_;
};

}  // namespace phi::bridge
