// Warp-level primitives. All lanes of the warp must call the collective ones.
#pragma once

#include <cuda_runtime.h>

namespace ewaldine::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = ~0U;

__device__ __forceinline__ int thread_index() { return static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x); }
__device__ __forceinline__ int thread_count() { return static_cast<int>(gridDim.x * blockDim.x); }
__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ __forceinline__ int warp_index() { return static_cast<int>(threadIdx.x / kWarp); }
__device__ __forceinline__ int warp_count() { return static_cast<int>(blockDim.x / kWarp); }
__device__ __forceinline__ unsigned lower_lane_mask() { return (1U << lane_index()) - 1; }

/// Reduces over each group of kLanes adjacent lanes.
template <int kLanes = kWarp, class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, const Combine& combine) {
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    return value;
}

template <int kLanes = kWarp, class T>
__device__ __forceinline__ T warp_sum(T value) {
    return warp_reduce<kLanes>(value, [](T a, T b) { return a + b; });
}

template <int kLanes = kWarp, class T>
__device__ __forceinline__ T warp_max(T value) {
    return warp_reduce<kLanes>(value, [](T a, T b) { return max(a, b); });
}

template <int kLanes = kWarp, class T>
__device__ __forceinline__ T warp_min(T value) {
    return warp_reduce<kLanes>(value, [](T a, T b) { return min(a, b); });
}

__device__ __forceinline__ unsigned warp_max(unsigned value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(kAllLanes, value);
#else
    return warp_max<kWarp>(value);
#endif
}

__device__ __forceinline__ unsigned warp_or(unsigned value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_or_sync(kAllLanes, value);
#else
    return warp_reduce(value, [](unsigned a, unsigned b) { return a | b; });
#endif
}

/// Unlike atomicAdd, these never make the thread wait for the old value.
__device__ __forceinline__ void reduce_add_global(double* target, double value, bool enabled = true) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p red.global.add.f64 [%0], %1; }"
                 :
                 : "l"(target), "d"(value), "r"(static_cast<unsigned>(enabled)));
}

__device__ __forceinline__ void reduce_add_global(float* target, float value) {
    asm volatile("red.global.add.f32 [%0], %1;" : : "l"(target), "f"(value));
}

__device__ __forceinline__ void prefetch_to_l2(const void* address) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

template <int kLanes = kWarp>
__device__ __forceinline__ int warp_inclusive_sum(int value) {
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
        const int before = __shfl_up_sync(kAllLanes, value, distance);
        if (lane_index() % kLanes >= distance) value += before;
    }
    return value;
}

__device__ __forceinline__ double power_of_two(int exponent) { return __hiloint2double((exponent + 1023) << 20, 0); }

/// Reads a value that may have changed since this multiprocessor last cached it. The loads are coherent at GPU scope in
/// PTX's memory model, whereas a cache operator such as that of __ldcg is only a hint.
template <class T>
__device__ __forceinline__ T load_coherent(const T* source) {
    constexpr unsigned kWordsPerLoad = alignof(T) >= sizeof(uint4) ? 4 : 1;
    unsigned words[sizeof(T) / sizeof(unsigned)];
#pragma unroll
    for (unsigned i = 0; i < sizeof(T) / sizeof(unsigned); i += kWordsPerLoad) {
        const unsigned* address = reinterpret_cast<const unsigned*>(source) + i;
        if constexpr (kWordsPerLoad == 4) {
            asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(words[i]), "=r"(words[i + 1]), "=r"(words[i + 2]), "=r"(words[i + 3])
                         : "l"(address)
                         : "memory");
        } else {
            asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(words[i]) : "l"(address) : "memory");
        }
    }
    T value;
    memcpy(&value, words, sizeof value);
    return value;
}

}  // namespace ewaldine::cuda
