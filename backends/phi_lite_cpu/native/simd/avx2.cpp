// The loops for AVX2.
#ifdef __x86_64__
#include <immintrin.h>

#include "simd/target.hpp"

PHI_BEGIN_TARGET("avx2,bmi,bmi2,popcnt,f16c")
#include "simd/avx2.hpp"
#include "simd/loops.hpp"

const phi::Isa phi::kAvx2 = kIsaOf<Avx2>;
PHI_END_TARGET
#endif
