// What a CPU kernel needs from its caller.
#pragma once

#include "core/buffer.hpp"
#include "phi/kernel.hpp"
#include "simd/isa.hpp"

namespace phi {

// Only the caller's thread may use the methods.
class Call {
 public:
  Call(KernelCall& call, const Isa& isa) : isa(isa), threads(call.threads), call_(call) {}

  // Makes result number `slot` in C order, replacing any earlier one, or throws OutOfMemory.
  char* allocate(int slot, const Dims& shape, DType dtype) {
    require_room(shape, dtype);
    char* data = call_.allocate(slot, shape, dtype);
    advise(data, shape.product() * dtype.size);
    return data;
  }

  // Makes an array for `return_tuple`. The GIL is held after this, whether or not it throws.
  Ref new_array(const Dims& shape, DType dtype, char** data) {
    call_.hold_gil();
    require_room(shape, dtype);
    Ref array = call_.new_array(shape, dtype, data);
    advise(*data, shape.product() * dtype.size);
    return array;
  }

  void return_tuple(std::vector<Ref> items) { call_.return_tuple(std::move(items)); }
  void return_rows(int count) { call_.return_rows(count); }

  // The caller's `out=` if it can hold such a result, or null.
  const View* out_like(const Dims& shape, DType dtype) const {
    return call_.out_fits(shape, dtype) ? call_.out : nullptr;
  }

  // Makes `out=` the result. The kernel must then find every error before its first write.
  const View& claim_out() {
    call_.wrote_out = true;
    return *call_.out;
  }

  bool writes_out() const { return call_.wrote_out; }

  // Returns the address of the only result, in C order. That is `out=` if it is in C order and
  // clear of the inputs. Otherwise it is a new array.
  char* output(const Dims& shape, DType dtype) {
    const View* out = out_like(shape, dtype);
    const bool is_safe = out && is_c_order(*out) && !call_.out_overlaps_inputs();
    return is_safe ? const_cast<char*>(claim_out().data) : allocate(0, shape, dtype);
  }

  int64_t* allocate_int64(int slot, const Dims& shape) {
    return reinterpret_cast<int64_t*>(allocate(slot, shape, kInt64));
  }

  bool serves_pytorch() const { return call_.caller != nullptr; }
  bool wraps_index() const { return call_.wraps_index; }
  bool adds_in_order() const { return call_.adds_in_order; }

  // Releases the GIL, which costs more than a small kernel.
  void expect_long_work() { call_.release_gil(); }

  Threads library_threads() { return call_.library_threads(); }

  const Isa& isa;
  const int threads;  // At most this many; 0 for the default.

 private:
  static void require_room(const Dims& shape, DType dtype) {
    double bytes = dtype.size;
    for (int64_t size : shape) bytes *= size;
    require_within_memory(bytes);
  }

  void advise(char* result, int64_t bytes) {
    if (bytes >= kHugePagesFrom) advice_.push_back(advise_huge_pages(result, bytes));
  }

  KernelCall& call_;
  std::vector<HugePageAdvice> advice_;
};

}  // namespace phi
