// The search on a GPU. K, the number of neighbours, is a define from the options.

#include <cfloat>
#include <cstdint>

// Some rows of a piece of the reference, against all queries of a batch.
struct Pass {
    int64_t first_index;  // of the first row, in the whole reference
    double shrink;        // an estimate times this is no more than the true distance
    uint32_t first_row, rows, queries, width;
};

constexpr int TILE = 64;          // a block takes this many queries and rows,
constexpr int SIDE = 16;          // with SIDE × SIDE threads,
constexpr int EACH = TILE / SIDE; // of which each sums EACH × EACH distances,
constexpr int DEPTH = SIDE;       // over this many dimensions at a time

// A dimension in each row. The spare column spreads the rows over the banks.
using Tile = float[DEPTH][TILE + 1];

// Fills a tile with the vectors from `first` on, and with zeros beyond the last vector and the last dimension.
__device__ void fill(Tile& tile, const float* vectors, uint32_t first, uint32_t count, uint32_t from, uint32_t width) {
    const uint32_t dimension = from + threadIdx.x;
    for (int at = threadIdx.y; at < TILE; at += SIDE) {
        const bool is_inside = first + at < count && dimension < width;
        tile[threadIdx.x][at] = is_inside ? vectors[size_t(first + at) * width + dimension] : 0.0f;
    }
}

// estimates[query][row] is the squared distance, summed in float.
extern "C" __global__ void __launch_bounds__(SIDE * SIDE)
estimate(Pass pass, const float* __restrict__ queries, const float* __restrict__ reference, float* __restrict__ estimates) {
    __shared__ Tile of_queries, of_rows;
    const uint32_t first_query = blockIdx.y * TILE, first_row = blockIdx.x * TILE;
    float sums[EACH][EACH] = {};
    for (uint32_t from = 0; from < pass.width; from += DEPTH) {
        fill(of_queries, queries, first_query, pass.queries, from, pass.width);
        fill(of_rows, reference + size_t(pass.first_row) * pass.width, first_row, pass.rows, from, pass.width);
        __syncthreads();
#pragma unroll
        for (int dimension = 0; dimension < DEPTH; ++dimension) {
            for (int i = 0; i < EACH; ++i) {
                for (int j = 0; j < EACH; ++j) {
                    const float apart = of_queries[dimension][threadIdx.y + i * SIDE] - of_rows[dimension][threadIdx.x + j * SIDE];
                    sums[i][j] += apart * apart;
                }
            }
        }
        __syncthreads();
    }
    for (int i = 0; i < EACH; ++i) {
        for (int j = 0; j < EACH; ++j) {
            const uint32_t query = first_query + threadIdx.y + i * SIDE, row = first_row + threadIdx.x + j * SIDE;
            if (query < pass.queries && row < pass.rows) estimates[size_t(query) * pass.rows + row] = sums[i][j];
        }
    }
}

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = ~0u;

// The squared distance in double. The whole warp sums it, and every lane gets it.
__device__ double distance(const float* a, const float* b, uint32_t width) {
    double sum = 0;
    for (uint32_t at = threadIdx.x; at < width; at += WARP) {
        const double apart = double(a[at]) - double(b[at]);
        sum += apart * apart;
    }
    for (int lanes = WARP / 2; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, lanes);
    return sum;
}

// Puts a row into a sorted list, after those that are as near, and drops the last.
__device__ void insert(int64_t* indices, double* distances, int64_t index, double distance) {
    int place = K - 1;
    for (; place > 0 && distances[place - 1] > distance; --place) {
        indices[place] = indices[place - 1];
        distances[place] = distances[place - 1];
    }
    indices[place] = index;
    distances[place] = distance;
}

// A warp for each query looks through its estimates, measures the rows that may be near, and keeps the K nearest.
extern "C" __global__ void __launch_bounds__(WARP)
keep_nearest(Pass pass, const float* __restrict__ queries, const float* __restrict__ reference,
             const float* __restrict__ estimates, int64_t* indices, double* distances) {
    const size_t query = blockIdx.x;
    indices += query * K;
    distances += query * K;
    double farthest = distances[K - 1];
    for (uint32_t first = 0; first < pass.rows; first += WARP) {
        const uint32_t own = first + threadIdx.x;
        const bool may_be_near = own < pass.rows && estimates[query * pass.rows + own] * pass.shrink - FLT_MIN <= farthest;
        for (unsigned lanes = __ballot_sync(ALL_LANES, may_be_near); lanes != 0; lanes &= lanes - 1) {
            const uint32_t row = first + __ffs(lanes) - 1;
            const float* vector = reference + size_t(pass.first_row + row) * pass.width;
            const double exact = distance(queries + query * pass.width, vector, pass.width);
            if (exact >= farthest) continue;
            __syncwarp();
            if (threadIdx.x == 0) insert(indices, distances, pass.first_index + row, exact);
            __syncwarp();
            farthest = distances[K - 1];
        }
    }
}
