// The reductions of a scatter. `to_accumulator` turns an element's bits into an accumulator,
// `combine` reduces two accumulators to one, and `to_element` turns the result back into bits.
#pragma once

#include "dtypes.cuh"

struct Last {
  using T = Element;
  using Accumulator = T;
  static constexpr bool kOverwrites = true, kHasAtomic = false;
};

template <class Dtype>
struct Add {
  using T = typename Dtype::T;
  using Accumulator =
      typename Choose<Dtype::kKind == Kind::kFloat, decltype(Dtype::decode(0)), T>::Type;
  static constexpr bool kOverwrites = false, kAdds = true;
  static constexpr bool kAddsFloat32 = Dtype::kKind == Kind::kFloat && sizeof(Accumulator) == 4;
  static constexpr bool kHasAtomic = Dtype::kKind == Kind::kInteger && sizeof(T) >= 4;

  PHI_INLINE static Accumulator to_accumulator(T bits) { return Accumulator(Dtype::decode(bits)); }
  PHI_INLINE static Accumulator combine(Accumulator a, Accumulator b) {
    if constexpr (kAddsFloat32) {
      return exact_add(a, b);
    } else {
      return Accumulator(a + b);
    }
  }
  PHI_INLINE static Accumulator mean(Accumulator sum, i64 count) {
    if constexpr (Dtype::kKind != Kind::kFloat) {
      return sum;  // The host refuses it.
    } else {
      return exact_divide(sum, Accumulator(count));
    }
  }
  PHI_INLINE static T to_element(Accumulator sum) {
    if constexpr (Dtype::kKind == Kind::kFloat) {
      return Dtype::encode(sum);
    } else {
      return sum;
    }
  }

  PHI_INLINE static void atomically(T* cell, T update) { atomicAdd(cell, update); }
};

// Picks by a total order on the bits, so the order in which updates arrive cannot matter.
template <class Dtype, bool kLargest>
struct MinOrMax {
  using T = typename Dtype::T;
  using Accumulator = T;
  static constexpr bool kOverwrites = false, kAdds = false, kAddsFloat32 = false, kHasAtomic = true;

  // A float becomes an unsigned key, of which the largest wins, so `combine` is one instruction.
  // Flipping bits puts the floats in order, with NaNs at both ends. Subtracting the number of NaNs
  // at the low end then wraps those around to the top.
  static constexpr T kSign = T(1) << (8 * sizeof(T) - 1), kReversal = kLargest ? 0 : T(~0ull);

  PHI_INLINE static T nans_of_one_sign() { return T(~(kSign | Dtype::kInfinity)); }

  PHI_INLINE static T to_accumulator(T bits) {
    if constexpr (Dtype::kKind == Kind::kFloat) {
      return T((T(bits & kSign ? ~bits : bits | kSign) ^ kReversal) - nans_of_one_sign());
    } else {
      return bits;
    }
  }

  PHI_INLINE static T to_element(T key) {
    if constexpr (Dtype::kKind == Kind::kFloat) {
      const T flipped = T(key + nans_of_one_sign()) ^ kReversal;
      return T(flipped & kSign ? flipped ^ kSign : ~flipped);
    } else {
      return key;
    }
  }

  PHI_INLINE static T combine(T a, T b) {
    if constexpr (Dtype::kKind == Kind::kBool) {
      return kLargest ? a || b : a && b;
    } else if constexpr (Dtype::kKind == Kind::kInteger) {
      return (Dtype::decode(a) < Dtype::decode(b)) == kLargest ? b : a;
    } else {
      return a < b ? b : a;
    }
  }

  PHI_INLINE static void atomically(T* cell, T update) {
    if constexpr (Dtype::kKind == Kind::kInteger && sizeof(T) >= 4) {
      auto* number = reinterpret_cast<decltype(Dtype::decode(0))*>(cell);
      kLargest ? atomicMax(number, Dtype::decode(update))
               : atomicMin(number, Dtype::decode(update));
    } else {
      // An element of 1 or 2 bytes is updated by a compare-and-swap of the 32-bit word that holds
      // it, so the array must end on a whole word.
      using Word = typename Choose<sizeof(T) == 8, u64, u32>::Type;
      const u64 address = reinterpret_cast<u64>(cell), within = address % sizeof(Word);
      Word* word = reinterpret_cast<Word*>(address - within);
      Word seen = *const_cast<volatile Word*>(word);
      while (true) {
        const T old = T(seen >> 8 * within);
        const T wanted = to_element(combine(to_accumulator(old), to_accumulator(update)));
        const Word change = Word(T(old ^ wanted)) << 8 * within, expected = seen;
        if (change == 0) return;
        seen = atomicCAS(word, expected, expected ^ change);
        if (seen == expected) return;
      }
    }
  }
};

template <class Dtype>
using Min = MinOrMax<Dtype, false>;
template <class Dtype>
using Max = MinOrMax<Dtype, true>;
