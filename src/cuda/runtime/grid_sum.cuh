// Grid-wide reductions in a fixed order, so that results are bitwise reproducible.
#pragma once

#include <array>

#include "cuda/runtime/grid_sum.hpp"
#include "cuda/runtime/launch.cuh"

namespace ewaldine::cuda {

template <class Sum>
inline constexpr int kDoublesIn = sizeof(Sum) / sizeof(double);

/// If `Sum::kSums` exists, components from that index on are maxima of non-negative values. Others are sums.
template <class Sum>
__device__ __forceinline__ double combine_component(int component, double a, double b) {
    if constexpr (requires { Sum::kSums; }) {
        if (component >= Sum::kSums) return fmax(a, b);
    }
    return a + b;
}

/// Reduces each component over the block. Thread c returns the result for component c.
template <class Sum, int kCount = kDoublesIn<Sum>>
__device__ double reduce_block(const std::array<double, kDoublesIn<Sum>>& values) {
    __shared__ double by_warp[kWarp][kCount];
    __syncthreads();
#pragma unroll
    for (int c = 0; c < kCount; ++c) {
        const double value =
            warp_reduce(values[c], [c](double a, double b) { return combine_component<Sum>(c, a, b); });
        if (lane_index() == 0) by_warp[threadIdx.x / kWarp][c] = value;
    }
    __syncthreads();
    double sum = 0;
    if (threadIdx.x < kCount) {
        for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp)
            sum = combine_component<Sum>(threadIdx.x, sum, by_warp[warp][threadIdx.x]);
    }
    return sum;
}

/// Every thread of the launch calls this once. `Sum` is a struct of doubles.
template <class Sum>
__device__ void store_partial(Sum* partials, const Sum& value) {
    std::array<double, kDoublesIn<Sum>> values;
    memcpy(&values, &value, sizeof value);
    const double sum = reduce_block<Sum>(values);
    if (threadIdx.x < kDoublesIn<Sum>) reinterpret_cast<double*>(partials)[threadIdx.x * gridDim.x + blockIdx.x] = sum;
}

/// Reduces the `partials` of a launch of `blocks` blocks into `total`. One block calls this.
template <class Sum>
__device__ void reduce_partials(const Sum* partials, int blocks, Sum* total) {
    std::array<double, kDoublesIn<Sum>> values{};
    for (int block = threadIdx.x; block < blocks; block += blockDim.x) {
#pragma unroll
        for (int c = 0; c < kDoublesIn<Sum>; ++c)
            values[c] = combine_component<Sum>(c, values[c],
                                               __ldcg(reinterpret_cast<const double*>(partials) + c * blocks + block));
    }
    const double sum = reduce_block<Sum>(values);
    if (threadIdx.x < kDoublesIn<Sum>) reinterpret_cast<double*>(total)[threadIdx.x] = sum;
}

/// store_partial and reduce_partials in one launch: the last block to finish reduces the partial sums.
template <class Sum>
__device__ void reduce_grid(const GridSum<Sum>& target, const Sum& value) {
    store_partial(target.partials, value);
    if (threadIdx.x < kDoublesIn<Sum>) __threadfence();
    __syncwarp();
    const bool last = threadIdx.x == 0 && atomicInc(target.finished_blocks, gridDim.x - 1) == gridDim.x - 1;
    if (__syncthreads_or(last) == 0) return;
    __threadfence();
    reduce_partials(target.partials, static_cast<int>(gridDim.x), target.total);
}

}  // namespace ewaldine::cuda
