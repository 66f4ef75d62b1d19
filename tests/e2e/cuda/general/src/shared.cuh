#pragma once
#include "../detail/types.cuh"

template <class T, int COUNT = 2> __global__ void fill(T* out, Line line, __half offset) {
  for (int at = 0; at < COUNT; ++at) out[at] = T(double(GAIN * (line.start + at * line.step) + float(offset)));
}
