// Ways to share global memory. Each kernel has three blocks of 64 threads, and `values` counts from 0 to 191.

#define KERNEL(name) extern "C" __global__ void name(double* values, double* out)
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL(sum_plainly) { *out += values[INDEX]; }

KERNEL(shift_in_place) {
  if (INDEX < 191) values[INDEX] = values[INDEX + 1];
}

// The read is by the first block, before anything is written.
KERNEL(shift_by_a_block) {
  if (blockIdx.x == 0) out[1] = values[INDEX + 64] * 0;
  if (blockIdx.x == 1) values[INDEX] = -1;
}

KERNEL(use_the_sum_too_soon) {
  atomicAdd(out, values[INDEX]);
  __syncthreads();
  values[INDEX] = *out;
}

KERNEL(overwrite_a_byte) {
  if (INDEX == 0) values[0] = 7.5;
  if (INDEX == 64) ((char*)values)[3] = 1;
}

// The second block's store changes nothing, and does not make the value its own.
KERNEL(store_again_and_add) {
  if (threadIdx.x != 0) return;
  double* same = out + int(values[0]);
  *out = 1;
  if (blockIdx.x == 1) *same += 2;
}

KERNEL(store_what_is_there) {
  if (INDEX == 0) values[5] = 5;
  if (INDEX == 64) *out = values[5];
}

KERNEL(sum_atomically) { atomicAdd(out, values[INDEX]); }

KERNEL(all_raise_a_flag) { *out = 1; }

KERNEL(swap_after_a_barrier) {
  const double other = values[INDEX ^ 63];
  __syncthreads();
  values[INDEX] = other;
  __syncthreads();
  if (INDEX == 1) *out = values[0];
}

KERNEL(greatest_by_exchange) {
  unsigned long long *word = (unsigned long long*)out, seen = *word, assumed;
  do {
    assumed = seen;
    seen = atomicCAS(word, assumed, __double_as_longlong(fmax(values[INDEX], __longlong_as_double(assumed))));
  } while (seen != assumed);
}

KERNEL(last_block_sums) {
  if (threadIdx.x > 0) return;
  for (int at = 1; at < 64; ++at) values[INDEX] += values[INDEX + at];
  __threadfence();
  if (atomicAdd(out + 1, 1) == 2) *out = values[0] + values[64] + values[128];
}
