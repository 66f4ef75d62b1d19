#include "common.cuh"

extern "C" __global__ void scale(const __half* input, float* output, float gain, uint32_t count) {
    uint32_t at = thread_index();
    if (at < count) {
        output[at] = __half2float(input[at]) * gain;
    }
}
