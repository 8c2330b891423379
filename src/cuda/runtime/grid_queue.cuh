// Phases with barriers within one launch, for sorts that a kernel runs only on the steps that need them.
#pragma once

#include "core/portable.hpp"
#include "cuda/runtime/warp.cuh"

namespace ewaldine::cuda {

/// A grid-wide work queue with a barrier: running blocks claim chunks and call work(chunk), and return when all are
/// done. No block waits for one that has not started, so this needs no cooperative launch. The block that finishes last
/// calls `finalize`. `claimed` and `done` must start at zero.
template <class Work, class Finalize>
__device__ __forceinline__ void for_each_chunk_grid_wide(unsigned chunks, unsigned& claimed, unsigned& done,
                                                         const Work& work, const Finalize& finalize) {
    __shared__ unsigned ticket;
    const auto load_volatile = [](unsigned& counter) { return *static_cast<volatile unsigned*>(&counter); };
    for (;;) {
        if (threadIdx.x == 0) ticket = load_volatile(claimed) < chunks ? atomicAdd(&claimed, 1) : chunks;
        __syncthreads();
        const unsigned chunk = ticket;
        if (chunk >= chunks) break;
        work(chunk);
        __threadfence();
        __syncthreads();
        if (__syncthreads_or(threadIdx.x == 0 && atomicAdd(&done, 1) == chunks - 1) == 0) continue;
        __threadfence();
        finalize();
        __threadfence();
        __syncthreads();
        if (threadIdx.x == 0) atomicAdd(&done, 1);
    }
    if (threadIdx.x == 0) {
        while (load_volatile(done) <= chunks) __nanosleep(100);
        __threadfence();
    }
    __syncthreads();
}

/// The sum of `value` over the block's lower threads. Every thread of the block calls this.
__device__ inline int block_exclusive_sum(int value) {
    __shared__ int by_warp[kWarp];
    int sum = warp_inclusive_sum(value);
    if (lane_index() == kWarp - 1) by_warp[warp_index()] = sum;
    __syncthreads();
    for (int warp = 0; warp < warp_index(); ++warp) sum += by_warp[warp];
    return sum - value;
}

/// Writes the exclusive prefix sum of `count` counters to `starts`, followed by their total, and zeroes the counters.
/// One block calls this.
template <std::size_t kStride>
__device__ inline void scan_counters(int count, int* counters, int* starts) {
    const int count_per_thread = ceil_div<int>(count, blockDim.x);
    const int first = min(count, static_cast<int>(threadIdx.x) * count_per_thread);
    const int last = min(count, first + count_per_thread);
    int thread_sum = 0;
    for (int index = first; index < last; ++index) thread_sum += __ldcg(counters + kStride * index);
    int start = block_exclusive_sum(thread_sum);
    for (int index = first; index < last; ++index) {
        int* counter = counters + kStride * index;
        starts[index] = start;
        start += __ldcg(counter);
        *counter = 0;
    }
    if (threadIdx.x == blockDim.x - 1) starts[count] = start;
}

}  // namespace ewaldine::cuda
