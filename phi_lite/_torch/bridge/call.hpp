// One call of an ATen op, as a translation sees it.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

namespace phi::bridge {

using at::Tensor;

// How a call ended. Each but the first is a reason to leave it to PyTorch.
enum Outcome {
  kTaken,
  kTooSmall,
  kUnusual,
  kUnusualDtype,
  kEmpty,
  kTwoDevices,
  kSeveralIndices,
  kTransposed,
  kOverlapping,
  kIndexPerLine,
  kNarrowSum,
  kMostlyPadding,
  kFlushed,
  kWrappedNumber,
  kUnavailable,
  kNoGil,
  kOutcomeCount
};

inline constexpr const char* kOutcomeNames[kOutcomeCount] = {
    "",
    "PyTorch is faster at this size",
    "an invalid or unusual call",
    "an unusual dtype",
    "an empty, 0-d or high-rank tensor",
    "tensors on two devices",
    "indices that broadcast, or mix with masks or slices",
    "transposed inputs",
    "overlapping arguments",
    "an index that differs along other axes",
    "a 16-bit sum",
    "ids that are mostly padding",
    "flushed subnormals",
    "a number in place of a tensor",
    "the kernel cannot be compiled or loaded",
    "a thread that cannot wait for the GIL"};

// Thrown where a call turns out to be PyTorch's after a kernel has started. Nothing that PyTorch's
// kernel reads has been written then.
struct Declined {
  Outcome reason;
};

// What one index, or one element of a mask, selects. The tuning file calls an action with
// one of these a form.
enum RowClass {
  kElements,
  kUnalignedRows,  // On a GPU, not a multiple of 16 bytes. On a CPU, under 16 elements.
  kNarrowRows,     // Up to 64 bytes.
  kRows,           // Up to 512 bytes.
  kWideRows,
  // Only a CPU tells the rest apart.
  kColumns,           // Few or short rows, in each slice along the axes before the index.
  kStridedShortRows,  // Under 16 elements, of a tensor whose last axis has gaps.
  kStridedRows,       // Longer ones.
  kStridedValues,     // The last axis of the values that are written has gaps.
  kRowClassCount
};
inline constexpr const char* kRowClassNames[kRowClassCount] = {
    "elements", "unaligned rows",     "narrow rows",  "rows",          "wide rows",
    "columns",  "strided short rows", "strided rows", "strided values"};

// What a call does, and for each RowClass the power of two from which our kernel is faster.
struct Action {
  const char* name;
  std::array<int8_t, kRowClassCount> on_one_thread, on_few_threads, on_many_threads;
  std::array<int8_t, kColumns> on_cuda;
};
inline constexpr int8_t kNever = 127;
inline constexpr int kFewThreads = 4;

inline int usable_threads() { return at::in_parallel_region() ? 1 : at::get_num_threads(); }

// What a call selects from its first argument.
struct Extent {
  // Those that the mask covers, or else those that are read or written by index.
  double elements;
  int64_t row = 1;     // In elements.
  int64_t slices = 1;  // Along the axes before the index.
};

struct Size {
  const Action* action = nullptr;
  RowClass rows = kElements;
  // Those that the mask covers, or else those that are read or written by index.
  double elements = 0;
  bool reaches_threshold = false;
};

// The phi-lite ops that translations call.
enum Op {
  kNonzero,
  kWhereIndex,
  kCountNonzero,
  kMaskedSelect,
  kBooleanMask,
  kTake,
  kGatherNd,
  kBooleanScatter,
  kMaskedScatter,
  kScatterNd,
  kUnique,
  kOpCount
};
inline constexpr const char* kOpNames[kOpCount] = {
    "nonzero",   "where_index",     "count_nonzero",  "masked_select", "boolean_mask", "take",
    "gather_nd", "boolean_scatter", "masked_scatter", "scatter_nd",    "unique"};

// An attribute of such an op. A call gives them in the order of its schema, without the last ones:
// `mode`, which follows from the IndexRule, and `fill_value`.
struct Setting {
  const char* name;
  std::variant<int64_t, bool, std::string_view, at::IntArrayRef, std::nullopt_t> value;
};

// How PyTorch's op treats its index, which is the second input.
enum class IndexRule { kNoIndex, kWraps, kNotNegative, kUnchecked, kSkipsBad };

// The results of such an op, in its order. The unused ones are undefined.
using Results = std::array<Tensor, 4>;

// Calls `visit(tensor)` for each tensor among some arguments, those in lists included.
template <class Visit>
void for_tensors(c10::ArrayRef<c10::IValue> values, Visit& visit) {
  for (const c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
    if (value.isList()) for_tensors(value.toListRef(), visit);
  }
}

// Zero tensors, and tensors whose storage was freed or shrunk, have a shape and no memory for it.
inline void require_memory(const Tensor& tensor) {
  if (!tensor.has_storage()) throw Declined{kUnusual};
  if (tensor.numel() == 0) return;
  double end = tensor.storage_offset() + 1;
  for (int axis = 0; axis < tensor.dim(); ++axis) {
    end += (tensor.sizes()[axis] - 1.0) * tensor.strides()[axis];
  }
  const c10::Storage& storage = tensor.storage();
  if (!storage.data() || end * tensor.itemsize() > storage.nbytes()) throw Declined{kUnusual};
}

class Call {
 public:
  // `arguments` follow the op's schema. `out` is what the op writes to, if anything.
  Call(c10::ArrayRef<c10::IValue> arguments, const Tensor* out) : arguments(arguments), out(out) {}

  const Tensor& tensor(int position) const { return arguments[position].toTensor(); }
  // The tensor to write to, or an undefined one.
  Tensor target() const { return out ? *out : Tensor(); }

  // A translation calls this once it knows that it can take the call, and before any work. If the
  // answer is false, it returns kTooSmall. `values` are those that it writes, if any.
  bool proceeds(const Action& action, const Extent& extent, const Tensor& values = {}) {
    const RowClass rows = class_of(extent, values);
    const int threads = usable_threads();
    const int power = !tensor(0).is_cpu()      ? action.on_cuda[rows]
                      : threads == 1           ? action.on_one_thread[rows]
                      : threads <= kFewThreads ? action.on_few_threads[rows]
                                               : action.on_many_threads[rows];
    size = {&action, rows, extent.elements,
            power != kNever && extent.elements >= double(int64_t{1} << power)};
    if (!is_wanted()) return false;
    for_tensors(arguments, require_memory);
    return true;
  }

  // Runs a phi-lite op, and returns its results. The first is `into` if it fits there.
  virtual Results run_all(Op op, at::ArrayRef<Tensor> inputs, at::ArrayRef<Setting> settings,
                          IndexRule rule = IndexRule::kNoIndex, const Tensor& into = {}) = 0;

  Tensor run(Op op, at::ArrayRef<Tensor> inputs, at::ArrayRef<Setting> settings,
             IndexRule rule = IndexRule::kNoIndex, const Tensor& into = {}) {
    return std::move(run_all(op, inputs, settings, rule, into)[0]);
  }

  const c10::ArrayRef<c10::IValue> arguments;
  const Tensor* const out;
  Size size;
  Tensor result;
  std::vector<Tensor> later_results;  // For an ATen op that has several.

 protected:
  ~Call() = default;
  virtual bool is_wanted() = 0;

 private:
  static bool is_strided(const Tensor& tensor) {
    int axis = tensor.dim() - 1;
    while (axis >= 0 && tensor.sizes()[axis] == 1) --axis;
    return axis >= 0 && tensor.strides()[axis] > 1;
  }

  RowClass class_of(const Extent& extent, const Tensor& values) const {
    const Tensor& x = tensor(0);
    const int64_t row = extent.row;
    const double bytes = double(row) * x.itemsize();
    if (x.is_cpu()) {
      if (is_strided(x)) return row < 16 ? kStridedShortRows : kStridedRows;
      if (values.defined() && is_strided(values)) return kStridedValues;
      const bool has_few_rows = extent.elements < 16.0 * row * extent.slices;
      if (extent.slices > 1 && (row < 16 || has_few_rows)) return kColumns;
    }
    if (row == 1) return kElements;
    if (x.is_cpu() ? row < 16 : row % 16 * x.itemsize() % 16) return kUnalignedRows;
    return bytes <= 64 ? kNarrowRows : bytes <= 512 ? kRows : kWideRows;
  }
};

using Translation = Outcome (*)(Call&);

// Returns null if the op, such as "aten::index.Tensor", has none.
Translation translation_for(std::string_view op);

// Checks what all translations need of their arguments, runs one, and completes an `out`.
Outcome translate(Translation translation, Call& call);

}  // namespace phi::bridge
