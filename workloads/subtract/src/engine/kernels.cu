// The kernels of `subtract`, in float64. engine/cuda.rs launches them, and docs/subtract.md counts their work.
//
// They work on a band of whole rows. A band's planes lie one after another, `pixels` values each, so
// neighbouring threads touch neighbouring addresses. No sum uses an atomic: each is taken in an order that
// depends only on the problem's size, so a result repeats to the last bit.

#define THREADS 256
#define TILE_WIDTH 64
#define TILE_HEIGHT 16
#define LARGEST 1.7976931348623157e308

__device__ inline double missing() { return __longlong_as_double(0x7ff8000000000000LL); }

__device__ inline bool present(double value) { return fabs(value) <= LARGEST; }

__device__ inline bool positive(double value) { return value > 0.0 && value <= LARGEST; }

// Convolves an image with every product of a filter along y and a filter along x.
//
// A block makes a tile of TILE_HEIGHT × TILE_WIDTH pixels. For each filter along y it leaves that half of
// the convolution in shared memory, and then finishes all products that share it: those numbered from
// starts[filter] up to starts[filter + 1], whose pairs in `products` give the filter along x and the plane.
// A thread makes four pixels of a column, so each tap that it loads is used four times. Taps arrive flipped.
extern "C" __global__ void __launch_bounds__(THREADS) convolve_basis(
    const double* __restrict__ image, int height, int width, int top, int rows,
    const double* __restrict__ along_y, int filters, int kernel_height,
    const double* __restrict__ along_x, int kernel_width,
    const int* __restrict__ starts, const int* __restrict__ products, double* __restrict__ planes) {
  extern __shared__ double halfway[];
  const int span = TILE_WIDTH + kernel_width - 1, reach_y = kernel_height / 2, reach_x = kernel_width / 2;
  const int tile_x = blockIdx.x * TILE_WIDTH, tile_y = blockIdx.y * TILE_HEIGHT;
  const int own_x = threadIdx.x % TILE_WIDTH, own_y = threadIdx.x / TILE_WIDTH * 4;
  const int x = tile_x + own_x;
  const size_t pixels = (size_t)rows * width;

  for (int filter = 0; filter < filters; ++filter) {
    for (int job = threadIdx.x; job < span * (TILE_HEIGHT / 4); job += THREADS) {
      // What is read in place of a pixel outside the image reaches only results that are set missing.
      const int column = job % span, row = job / span * 4, first = top + tile_y + row - reach_y;
      const double* source = image + min(max(tile_x + column - reach_x, 0), width - 1);
      const auto at = [&](int y) { return source[(size_t)min(max(y, 0), height - 1) * width]; };
      const double* taps = along_y + filter * kernel_height;
      double a = at(first), b = at(first + 1), c = at(first + 2), sums[4] = {};
#pragma unroll 4
      for (int tap = 0; tap < kernel_height; ++tap) {
        const double weight = taps[tap], d = at(first + tap + 3);
        sums[0] += weight * a, sums[1] += weight * b, sums[2] += weight * c, sums[3] += weight * d;
        a = b, b = c, c = d;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) halfway[(row + i) * span + column] = sums[i];
    }
    __syncthreads();

    for (int product = starts[filter]; product < starts[filter + 1] && x < width; ++product) {
      const double* taps = along_x + products[2 * product] * kernel_width;
      const double* source = halfway + own_y * span + own_x;
      double sums[4] = {};
#pragma unroll 4
      for (int tap = 0; tap < kernel_width; ++tap) {
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[i] += taps[tap] * source[i * span + tap];
      }
      double* out = planes + products[2 * product + 1] * pixels + x;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = tile_y + own_y + i, y = top + row;
        const bool inside = x >= reach_x && x < width - reach_x && y >= reach_y && y < height - reach_y;
        if (row < rows) out[(size_t)row * width] = inside ? sums[i] : missing();
      }
    }
    __syncthreads();
  }
}

// What the kernels below know of a band. A plane's number is ONE, GOAL, or an index into `planes`, where
// the convolutions come first and the sums after them.
#define ONE -1
#define GOAL -2
#define BAND_PARAMETERS                                                                     \
  const double *__restrict__ goal, const double *__restrict__ powers_x,                   \
      const double *__restrict__ powers_y, int height, int width, int top, int rows
#define PIXEL(index) Pixel(planes, goal, powers_x, powers_y, height, width, top, rows, index)

struct Pixel {
  const double *planes, *goal, *powers_x, *powers_y;
  int height, width;
  size_t pixels, in_image;

  __device__ Pixel(const double* band, BAND_PARAMETERS, unsigned index)
      : planes(band + index), height(height), width(width), pixels((size_t)rows * width),
        in_image((size_t)top * width + index) {
    this->goal = goal + in_image;
    this->powers_x = powers_x + index % width;
    this->powers_y = powers_y + top + index / width;
  }

  __device__ double plane(int number) const {
    return number >= 0 ? planes[number * pixels] : number == GOAL ? *goal : 1.0;
  }

  // The polynomials of degree i along x and j along y, multiplied.
  __device__ double polynomial(int i, int j) const {
    return (i | j) == 0 ? 1.0 : powers_x[i * width] * powers_y[j * height];
  }
};

// The optional images. One that is absent counts as 1 everywhere.
#define WEIGHT_PARAMETERS \
  const double *__restrict__ variance, int has_variance, const double *__restrict__ selection, int has_selection

// Writes sums of products of planes after the band's convolutions. Sum s has the terms from starts[s] up
// to starts[s + 1], and each term is two planes and two degrees.
extern "C" __global__ void __launch_bounds__(THREADS) combine_planes(
    double* planes, BAND_PARAMETERS, int first_sum, int sums, const int* __restrict__ starts,
    const int4* __restrict__ terms, const double* __restrict__ coefficients) {
  const unsigned index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= (unsigned)rows * width) return;
  const Pixel pixel = PIXEL(index);
  for (int sum = 0; sum < sums; ++sum) {
    double total = 0.0;
#pragma unroll 1
    for (int at = starts[sum], end = starts[sum + 1]; at < end; ++at) {
      const int4 term = terms[at];
      total += coefficients[at] * pixel.polynomial(term.z, term.w) * pixel.plane(term.x) * pixel.plane(term.y);
    }
    planes[(first_sum + sum) * pixel.pixels + index] = total;
  }
}

// Adds a band to the lower triangle of the weighted Gram matrix, which is cut into 4×4 squares.
//
// A block stages `tile` pixels of every column in shared memory, each times the root of its weight.
// `lanes` threads share a square and keep its 16 sums in registers, so eight loads feed 16 multiplications.
// Each thread adds to slots of its own in `partials` and `counts`, which add_rows then sums.
// A column is a plane and two degrees; there are 4 × `side` of them.
extern "C" __global__ void __launch_bounds__(THREADS) accumulate_gram(
    const double* __restrict__ planes, BAND_PARAMETERS, WEIGHT_PARAMETERS, const int4* __restrict__ columns,
    int side, int tile, int lanes, double* __restrict__ partials, double* __restrict__ counts) {
  extern __shared__ double staged[];
  // An odd pitch spreads the columns over the banks.
  const int pitch = tile | 1, lane = threadIdx.x % lanes, square = (blockIdx.y * THREADS + threadIdx.x) / lanes;
  int down = 0, across = square;
  while (across > down) across -= ++down;
  const double *left = staged + 4 * down * pitch, *right = staged + 4 * across * pitch;
  const unsigned pixels = (unsigned)rows * width;
  double sums[4][4] = {}, count = 0.0;

  for (unsigned first = blockIdx.x * tile; first < pixels; first += gridDim.x * tile) {
    bool used = false;
    if (threadIdx.x < tile) {
      const Pixel pixel = PIXEL(min(first + threadIdx.x, pixels - 1));
      const double noise = has_variance ? variance[pixel.in_image] : 1.0;
      const double repeats = has_selection ? selection[pixel.in_image] : 1.0;
      // All convolutions have one footprint, so the first speaks for the others.
      used = first + threadIdx.x < pixels && repeats > 0.0 && positive(noise) && present(pixel.plane(GOAL)) &&
             present(pixel.plane(0));
      const double root = sqrt(repeats / noise);
      count += used ? 1.0 : 0.0;
#pragma unroll 1
      for (int at = 0; at < 4 * side; ++at) {
        double value = 0.0;
        if (used) {
          const int4 column = columns[at];
          value = root * pixel.plane(column.x) * pixel.polynomial(column.z, column.w);
        }
        staged[at * pitch + threadIdx.x] = value;
      }
    }
    __syncthreads();
    if (down < side) {
#pragma unroll 2
      for (int at = lane; at < tile; at += lanes) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
#pragma unroll
          for (int j = 0; j < 4; ++j) sums[i][j] += left[i * pitch + at] * right[j * pitch + at];
        }
      }
    }
    __syncthreads();
  }

  if (blockIdx.y == 0) counts[blockIdx.x * THREADS + threadIdx.x] += count;
  if (down >= side) return;
  const size_t slots = gridDim.x * lanes;
#pragma unroll
  for (int at = 0; at < 16; ++at) partials[(square * 16 + at) * slots + blockIdx.x * lanes + lane] += sums[at / 4][at % 4];
}

// The weighted Gram matrix of each stamp, whose columns are `count` convolutions, 1 and the goal.
//
// A block takes a stamp, and a thread an entry of the lower triangle. The stamps lie one below the other, `pixels`
// values each, in the goal, the weights and each of the planes, which are `stride` apart. Most of a stamp's rim has
// no weight, and the threads pass it over together. The entry after a stamp's matrix is its count of pixels.
extern "C" __global__ void __launch_bounds__(THREADS) stamp_grams(
    const double* __restrict__ planes, const double* __restrict__ goal, const double* __restrict__ weights,
    int count, int pixels, int stride, double* __restrict__ grams) {
  const int side = count + 2;
  const size_t first = (size_t)blockIdx.x * pixels;
  double* gram = grams + (size_t)blockIdx.x * (side * side + 1);
  const auto column = [&](int at) { return (at < count ? planes + (size_t)at * stride : goal) + first; };
  for (int entry = threadIdx.x; entry < side * (side + 1) / 2; entry += THREADS) {
    int down = 0, across = entry;
    while (across > down) across -= ++down;
    const double *left = column(down), *right = column(across);
    double sum = 0.0, used = 0.0;
    for (int at = 0; at < pixels; ++at) {
      const double weight = weights[first + at];
      if (!(weight >= 0.0 && present(planes[first + at]))) continue;
      sum += weight * (down == count ? 1.0 : left[at]) * (across == count ? 1.0 : right[at]);
      used += 1.0;
    }
    gram[down * side + across] = gram[across * side + down] = sum;
    if (entry == 0) gram[side * side] = used;
  }
}

// Copies a plane of the band into the image `out`, as missing where it or the variance is unusable.
extern "C" __global__ void __launch_bounds__(THREADS) write_residual(
    const double* __restrict__ planes, BAND_PARAMETERS, WEIGHT_PARAMETERS, int plane, double* __restrict__ out) {
  const unsigned index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= (unsigned)rows * width) return;
  const Pixel pixel = PIXEL(index);
  const double value = pixel.plane(plane);
  out[pixel.in_image] = present(value) && (!has_variance || positive(variance[pixel.in_image])) ? value : missing();
}

// Each thread's share of seven sums, as rows of `partials`: the count, Σd and Σd² over the valid pixels,
// with d the distance from `centre_valid`; the same over the fitted pixels; and χ².
extern "C" __global__ void __launch_bounds__(THREADS) sum_residual(
    const double* __restrict__ residual, unsigned long long pixels, WEIGHT_PARAMETERS, double centre_valid,
    double centre_fitted, double* __restrict__ partials) {
  const unsigned slot = blockIdx.x * THREADS + threadIdx.x, slots = gridDim.x * THREADS;
  double sums[7] = {};
  for (size_t at = slot; at < pixels; at += slots) {
    const double value = residual[at], repeats = has_selection ? selection[at] : 1.0;
    if (!present(value)) continue;
    const double valid = value - centre_valid, fitted = value - centre_fitted;
    sums[0] += 1.0, sums[1] += valid, sums[2] += valid * valid;
    if (!(repeats > 0.0)) continue;
    sums[3] += 1.0, sums[4] += fitted, sums[5] += fitted * fitted;
    sums[6] += repeats * value * value / (has_variance ? variance[at] : 1.0);
  }
#pragma unroll
  for (int at = 0; at < 7; ++at) partials[at * slots + slot] = sums[at];
}

// totals[r] is the sum of row r. One warp takes a row, and its 32 sums meet in a fixed tree.
extern "C" __global__ void __launch_bounds__(32) add_rows(
    const double* __restrict__ rows, unsigned length, double* __restrict__ totals) {
  __shared__ double tree[32];
  const double* row = rows + (size_t)blockIdx.x * length;
  double sum = 0.0;
  for (unsigned at = threadIdx.x; at < length; at += 32) sum += row[at];
  tree[threadIdx.x] = sum;
  for (unsigned half = 16; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) tree[threadIdx.x] += tree[threadIdx.x + half];
  }
  if (threadIdx.x == 0) totals[blockIdx.x] = tree[0];
}
