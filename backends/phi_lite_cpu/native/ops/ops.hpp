// How a function becomes the CPU kernel of an op.
//
// It takes a Call, a View of each input and then each attribute, in the order of the op's schema.
// It makes its results with `Call::allocate`. `PHI_KERNEL(name)` after it is all that it takes for
// the backend to register it. An op with any number of inputs takes the whole KernelCall instead.
#pragma once

#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/call.hpp"

namespace phi {

enum class Mode { kRaise, kClip, kFill };
enum class Reduce { kSet, kAdd, kMin, kMax, kMean };

// One element that was given as an attribute, such as a fill value, in the dtype of the data.
using Element = const char*;

// The number of true elements. Broadcast axes are multiplied, not walked.
int64_t count_true(Call& call, const View& x);

// Throws Unavailable if the instruction set that was asked for cannot run.
const Isa& current_isa();

template <class Parameter>
Parameter argument(const KernelCall& call, int position) {
  if constexpr (std::is_same_v<Parameter, const View&>) {
    require(position < call.input_count && call.device == kHost, "an input is not on the CPU.");
    return call.input(position);
  } else {
    using Type = Attribute::Type;
    require(position >= call.input_count, "there are too many inputs.");
    const Attribute& value = call.attributes[position - call.input_count];
    if constexpr (std::is_same_v<Parameter, Mode>) {
      return value.choice<Mode>({"raise", "clip", "fill"});
    } else if constexpr (std::is_same_v<Parameter, Reduce>) {
      return value.choice<Reduce>({"set", "add", "min", "max", "mean"});
    } else if constexpr (std::is_same_v<Parameter, Element>) {
      require(value.type == Type::kElement, "an attribute must be a NumPy scalar.");
      return value.bits;
    } else if constexpr (std::is_same_v<Parameter, const Dims&>) {
      require(value.type == Type::kIntegers || value.type == Type::kFlags, "expected a tuple.");
      return value.integers;
    } else if constexpr (std::is_same_v<Parameter, std::optional<int64_t>>) {
      return value.type == Type::kNone ? Parameter() : argument<int64_t>(call, position);
    } else {
      require(value.type == Type::kInteger || value.type == Type::kFlag, "expected an integer.");
      return static_cast<Parameter>(value.integer);
    }
  }
}

template <class... Parameters, size_t... Positions>
void call_with_arguments(void (*kernel)(Call&, Parameters...), KernelCall& arguments,
                         std::index_sequence<Positions...>) {
  require(arguments.input_count + arguments.attribute_count == sizeof...(Parameters),
          "the arguments do not match the op's schema.");
  Call call(arguments, current_isa());
  kernel(call, argument<Parameters>(arguments, Positions)...);
}

template <class... Parameters>
constexpr auto positions_of(void (*)(Call&, Parameters...)) {
  return std::index_sequence_for<Parameters...>();
}

template <auto Kernel>
void unpacked(KernelCall& arguments) {
  if constexpr (std::is_invocable_v<decltype(Kernel), Call&, const KernelCall&>) {
    require(arguments.device == kHost, "an input is not on the CPU.");
    Call call(arguments, current_isa());
    Kernel(call, arguments);
  } else {
    call_with_arguments(Kernel, arguments, positions_of(Kernel));
  }
}

struct KernelEntry {
  const char* op;
  PyObject* (*make_capsule)();
};

inline std::vector<KernelEntry>& kernel_entries() {
  static std::vector<KernelEntry> entries;
  return entries;
}

#define PHI_KERNEL(op)               \
  static const bool op##_is_listed = \
      (kernel_entries().push_back({#op, kernel_capsule<unpacked<op>>}), true)

}  // namespace phi
