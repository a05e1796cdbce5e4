// The ops. Each is defined in the file of its name or of a close relative, and listed in
// module.cpp.
#pragma once

#include "launcher.hpp"

namespace phi::cuda {

struct Op {
  const char* name;
  // Returns the kernel, for the dispatcher.
  PyObject* (*capsule)();
  // Lists the programs that a call may need, by the dtype that the op is dispatched on.
  Programs (*programs)(DType dtype);
};

extern const Op kBooleanMask, kBooleanScatter, kCompress, kCountNonzero, kGatherDot, kGatherNd,
    kGatherReduce, kMaskedScatter, kMaskedSelect, kMaskedSelectStatic, kNonzero, kScatterNd,
    kSegmentReduce, kSegmentSoftmax, kTake, kUnique, kWhere, kWhereGrad, kWhereIndex,
    kWhereIndexStatic;

// Guards memory safety for callers that go around the op's schema.
inline void require_counts(const KernelCall& call, int inputs, int attributes) {
  require(call.input_count == inputs && call.attribute_count == attributes,
          "the kernel got the wrong number of inputs or attributes.");
}

inline Programs joined(Programs programs, const Programs& more) {
  programs.insert(programs.end(), more.begin(), more.end());
  return programs;
}

}  // namespace phi::cuda
