// A header is listed in CUDA_SOURCES like any other source. NVRTC compiles them on the machine that has the GPU.
#pragma once

#include <cstdint>
#include <cuda_fp16.h>

__device__ inline uint32_t thread_index() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}
