// <cuda_fp16.h>, where NVIDIA's is not installed: __half and __half2, with conversions, arithmetic, comparisons and
// the common functions. Arithmetic is rounded once, as there.
#ifndef TALLYHO_HALF
#define TALLYHO_HALF

#define TALLYHO_INLINE static __device__ __forceinline__

struct __align__(2) __half {
  unsigned short bits;

  __half() = default;
  __device__ __half(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  __device__ __half(double value) { asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value)); }
  __device__ __half(int value) : __half((double)value) {}
  __device__ __half(unsigned value) : __half((double)value) {}

  __device__ operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

struct __align__(4) __half2 {
  __half x, y;

  __half2() = default;
  __device__ __half2(__half low, __half high) : x(low), y(high) {}
};

typedef __half half;
typedef __half2 half2;

TALLYHO_INLINE __half __float2half(float value) { return value; }
TALLYHO_INLINE __half __float2half_rn(float value) { return value; }
TALLYHO_INLINE __half __double2half(double value) { return value; }
TALLYHO_INLINE __half __int2half_rn(int value) { return value; }
TALLYHO_INLINE float __half2float(__half value) { return value; }
TALLYHO_INLINE int __half2int_rn(__half value) { return __float2int_rn(value); }
TALLYHO_INLINE int __half2int_rz(__half value) { return __float2int_rz(value); }
TALLYHO_INLINE unsigned short __half_as_ushort(__half value) { return value.bits; }
TALLYHO_INLINE __half __ushort_as_half(unsigned short bits) {
  __half value;
  value.bits = bits;
  return value;
}

TALLYHO_INLINE __half2 make_half2(__half low, __half high) { return {low, high}; }
TALLYHO_INLINE __half2 __halves2half2(__half low, __half high) { return {low, high}; }
TALLYHO_INLINE __half2 __half2half2(__half value) { return {value, value}; }
TALLYHO_INLINE __half2 __floats2half2_rn(float low, float high) { return {low, high}; }
TALLYHO_INLINE __half2 __float2half2_rn(float value) { return {value, value}; }
TALLYHO_INLINE __half2 __float22half2_rn(float2 pair) { return {pair.x, pair.y}; }
TALLYHO_INLINE float2 __half22float2(__half2 pair) { return {pair.x, pair.y}; }
TALLYHO_INLINE __half __low2half(__half2 pair) { return pair.x; }
TALLYHO_INLINE __half __high2half(__half2 pair) { return pair.y; }
TALLYHO_INLINE float __low2float(__half2 pair) { return pair.x; }
TALLYHO_INLINE float __high2float(__half2 pair) { return pair.y; }

// A float has more than twice the digits of a half, so these come out as if they had been rounded only once.
#define TALLYHO_ARITHMETIC(sign, name, name_of_pair)                                                        \
  TALLYHO_INLINE __half name(__half a, __half b) { return (float)a sign (float)b; }                         \
  TALLYHO_INLINE __half2 name_of_pair(__half2 a, __half2 b) { return {name(a.x, b.x), name(a.y, b.y)}; }    \
  TALLYHO_INLINE __half operator sign(const __half& a, const __half& b) { return name(a, b); }              \
  TALLYHO_INLINE __half2 operator sign(const __half2& a, const __half2& b) { return name_of_pair(a, b); }   \
  TALLYHO_INLINE __half& operator sign##=(__half& a, const __half& b) { return a = name(a, b); }            \
  TALLYHO_INLINE __half2& operator sign##=(__half2& a, const __half2& b) { return a = name_of_pair(a, b); }
TALLYHO_ARITHMETIC(+, __hadd, __hadd2)
TALLYHO_ARITHMETIC(-, __hsub, __hsub2)
TALLYHO_ARITHMETIC(*, __hmul, __hmul2)
TALLYHO_ARITHMETIC(/, __hdiv, __h2div)

TALLYHO_INLINE __half __hfma(__half a, __half b, __half c) {
  asm("fma.rn.f16 %0, %1, %2, %0;" : "+h"(c.bits) : "h"(a.bits), "h"(b.bits));
  return c;
}
TALLYHO_INLINE __half2 __hfma2(__half2 a, __half2 b, __half2 c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; }

#define TALLYHO_COMPARISON(sign, name)                                          \
  TALLYHO_INLINE bool name(__half a, __half b) { return (float)a sign (float)b; } \
  TALLYHO_INLINE bool operator sign(const __half& a, const __half& b) { return name(a, b); }
TALLYHO_COMPARISON(==, __heq)
TALLYHO_COMPARISON(<, __hlt)
TALLYHO_COMPARISON(<=, __hle)
TALLYHO_COMPARISON(>, __hgt)
TALLYHO_COMPARISON(>=, __hge)
TALLYHO_INLINE bool __hne(__half a, __half b) { return a < b || a > b; }
TALLYHO_INLINE bool operator!=(const __half& a, const __half& b) { return !(a == b); }
TALLYHO_INLINE bool __hisnan(__half a) { return a != a; }
TALLYHO_INLINE __half __hmax(__half a, __half b) { return fmaxf(a, b); }
TALLYHO_INLINE __half __hmin(__half a, __half b) { return fminf(a, b); }

#define TALLYHO_FUNCTION(name, name_of_pair, of_float)                  \
  TALLYHO_INLINE __half name(__half a) { return of_float((float)a); }   \
  TALLYHO_INLINE __half2 name_of_pair(__half2 a) { return {name(a.x), name(a.y)}; }
TALLYHO_FUNCTION(__hneg, __hneg2, -)
TALLYHO_FUNCTION(operator-, operator-, -)
TALLYHO_FUNCTION(__habs, __habs2, fabsf)
TALLYHO_FUNCTION(hrcp, h2rcp, 1.0f /)
TALLYHO_FUNCTION(hsqrt, h2sqrt, sqrtf)
TALLYHO_FUNCTION(hrsqrt, h2rsqrt, rsqrtf)
TALLYHO_FUNCTION(hexp, h2exp, expf)
TALLYHO_FUNCTION(hlog, h2log, logf)
TALLYHO_FUNCTION(hsin, h2sin, sinf)
TALLYHO_FUNCTION(hcos, h2cos, cosf)
TALLYHO_FUNCTION(hfloor, h2floor, floorf)
TALLYHO_FUNCTION(hceil, h2ceil, ceilf)
TALLYHO_FUNCTION(hrint, h2rint, rintf)

#define TALLYHO_SHUFFLE(name, By)                                                            \
  TALLYHO_INLINE __half name(unsigned members, __half value, By by, int width = 32) {        \
    return __ushort_as_half(name(members, (unsigned)value.bits, by, width));                 \
  }
TALLYHO_SHUFFLE(__shfl_sync, int)
TALLYHO_SHUFFLE(__shfl_up_sync, unsigned)
TALLYHO_SHUFFLE(__shfl_down_sync, unsigned)
TALLYHO_SHUFFLE(__shfl_xor_sync, int)

TALLYHO_INLINE __half atomicAdd(__half* place, __half value) {
  asm volatile("atom.add.noftz.f16 %0, [%1], %0;" : "+h"(value.bits) : "l"(place) : "memory");
  return value;
}

#undef TALLYHO_SHUFFLE
#undef TALLYHO_FUNCTION
#undef TALLYHO_COMPARISON
#undef TALLYHO_ARITHMETIC
#undef TALLYHO_INLINE

#endif
