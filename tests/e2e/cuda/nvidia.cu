// What kernels have where NVIDIA's headers are installed.

#include <cstdint>
#include <limits>

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/cub.cuh>
#include <cuda_bf16.h>

#include <cfloat>
#include <cmath>

namespace cg = cooperative_groups;

// One block of 64 threads.
extern "C" __global__ void collectives(const double* values, double* out) {
  using Reduce = cub::BlockReduce<double, 64>;
  using Scan = cub::BlockScan<int, 64>;
  __shared__ Reduce::TempStorage reducing;
  __shared__ Scan::TempStorage scanning;
  const cg::thread_block block = cg::this_thread_block();
  const double value = values[block.thread_rank()], sum = Reduce(reducing).Sum(value);
  int before;
  Scan(scanning).ExclusiveSum(int(value), before);
  const double most = cg::reduce(cg::tiled_partition<16>(block), value, cg::greater<double>());
  block.sync();
  if (block.thread_rank() == 0) out[0] = sum;
  if (block.thread_rank() == 40) {
    const __nv_bfloat16 coarse = __float2bfloat16(value + 217);
    out[1] = before, out[2] = most, out[3] = __bfloat162float(coarse * coarse + coarse);
  }
}
