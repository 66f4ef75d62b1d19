// What kernels have with or without NVIDIA's headers.

#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <limits>
#include <stdint.h>

template <class T> using Limits = std::numeric_limits<T>;
static_assert(sizeof(int64_t) == 8 && sizeof(std::uint16_t) == 2 && sizeof(half2) == 4, "");
static_assert(Limits<int64_t>::min() == INT64_MIN && Limits<uint32_t>::max() == UINT_MAX && Limits<uint8_t>::min() == 0, "");

extern "C" __global__ void limits(double* out) {
  const double values[] = {
      FLT_MAX, FLT_MIN, FLT_EPSILON, Limits<double>::lowest(), DBL_MIN, DBL_EPSILON, Limits<int16_t>::min(), INT_MAX,
      M_PI, std::sqrt(out[0] + 4), double(1 / Limits<float>::infinity() == 1 / INFINITY), double(std::isnan(NAN + out[0])),
  };
  for (const double value : values) *out++ = value;
}

// A row of results for each pair of neighbours in `xs`.
extern "C" __global__ void halves(const double* xs, double* rows) {
  const __half a = __double2half(xs[threadIdx.x]), b = __float2half(xs[threadIdx.x + 1]);
  const __half2 pair = __hfma2(__halves2half2(a, b), __halves2half2(b, b), __halves2half2(a, a)) + __half2half2(b);
  const __half results[] = {
      a, b, a + b, __hsub(a, b), a * b, __hfma(a, b, a), -a, __habs(a), __hmax(a, b), __int2half_rn(a < b),
      __low2half(pair), __high2half(pair), hfloor(a), __shfl_xor_sync(__activemask(), a, 1),
  };
  rows += threadIdx.x * (sizeof results / sizeof a);
  for (const __half result : results) *rows++ = __half_as_ushort(__hisnan(result) ? __ushort_as_half(0x7fff) : result);
}

__device__ __half total;

extern "C" __global__ void sum_halves(double* out) {
  atomicAdd(&total, __float2half(0.5f * threadIdx.x));
  __syncthreads();
  *out = __half2float(total);
}
