// An attribute's value after the op's check has normalised it.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "phi/view.hpp"

namespace phi {

struct Attribute {
  enum class Type { kInteger, kFlag, kText, kIntegers, kFlags, kPerInput, kElement, kNone };

  Type type;
  int64_t integer;        // For kInteger and kFlag.
  std::string_view text;  // For kText. The caller's string keeps it alive.
  Dims integers;          // For kIntegers and kFlags.
  // For kPerInput: one integer for each repeat of a variadic input, of which there may be more
  // than fit `integers`. A tuple that comes from Python fills this too.
  std::vector<int64_t> per_input;
  DType dtype;  // For kElement, one array element such as a fill value.
  alignas(16) char bits[16];

  // Returns the position of `text` among `names`, as an enumerator.
  template <class Enum>
  Enum choice(std::initializer_list<std::string_view> names) const {
    const auto found = std::find(names.begin(), names.end(), text);
    require(type == Type::kText && found != names.end(), "an attribute has an unknown value.");
    return static_cast<Enum>(found - names.begin());
  }
};

}  // namespace phi
