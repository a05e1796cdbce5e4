// Float instructions that keep subnormals. CuPy compiles with -ftz=true, which leaves these alone.
#pragma once

#include "kernel.cuh"

PHI_INLINE float exact_add(float a, float b) {
  float sum;
  asm("add.rn.f32 %0, %1, %2;" : "=f"(sum) : "f"(a), "f"(b));
  return sum;
}

PHI_INLINE float exact_multiply(float a, float b) {
  float product;
  asm("mul.rn.f32 %0, %1, %2;" : "=f"(product) : "f"(a), "f"(b));
  return product;
}

PHI_INLINE float exact_fma(float a, float b, float c) {
  float result;
  asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(result) : "f"(a), "f"(b), "f"(c));
  return result;
}

PHI_INLINE float exact_divide(float a, float b) {
  float quotient;
  asm("div.rn.f32 %0, %1, %2;" : "=f"(quotient) : "f"(a), "f"(b));
  return quotient;
}

// Doubles are never flushed.
PHI_INLINE double exact_add(double a, double b) { return a + b; }
PHI_INLINE double exact_multiply(double a, double b) { return a * b; }
PHI_INLINE double exact_fma(double a, double b, double c) { return fma(a, b, c); }
PHI_INLINE double exact_divide(double a, double b) { return a / b; }

PHI_INLINE double float_to_double(float value) {
  double result;
  asm("cvt.f64.f32 %0, %1;" : "=d"(result) : "f"(value));
  return result;
}

PHI_INLINE float double_to_float(double value) {
  float result;
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(value));
  return result;
}

PHI_INLINE float half_to_float(u16 bits) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
  return result;
}

PHI_INLINE u16 double_to_half(double value) {
  u16 bits;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value));
  return bits;
}

PHI_INLINE u16 float_to_half(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
