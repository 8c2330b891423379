// Launching kernels.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "cuda/runtime/kernel_status.hpp"
#include "cuda/runtime/runtime.hpp"
#include "cuda/runtime/warp.cuh"
#include "math/lattice.hpp"

namespace ewaldine::cuda {

/// The next kernel may start once every block has called this, and runs up to its await_previous_kernel.
__device__ __forceinline__ void trigger_next_kernel() {
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
}

/// Every kernel calls this before it touches what an earlier one may use. Until then it overlaps its predecessor.
///
/// There is one exception. This returns when the predecessor has completed and flushed its results to global memory,
/// and only then triggers the next kernel. So that one may read those results before its own wait, but only through
/// load_coherent: nothing has yet invalidated its first-level cache.
__device__ __forceinline__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
    trigger_next_kernel();
}

/// The grid's basis, for a kernel that has not yet awaited its predecessor.
__device__ __forceinline__ Lattice load_lattice_early(const LatticeSource& source) {
    return source.on_device != nullptr ? load_coherent(source.on_device) : source.given;
}

template <class... Parameters, class... Arguments>
void launch(const Context& context, void (*kernel)(Parameters...), const LaunchConfig& launch_config,
            const Arguments&... arguments) {
    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const bool overlaps =
        context.prepare_kernel(reinterpret_cast<const void*>(kernel)) && context.allows_kernel_overlap;
    const cudaLaunchConfig_t cuda_config{
        dim3(launch_config.blocks), dim3(launch_config.threads), launch_config.shared_bytes, context.stream, &overlap,
        overlaps ? 1U : 0U};
    check(cudaLaunchKernelEx(&cuda_config, kernel, arguments...), "launching a kernel");
}

/// The launch configuration for a grid-stride loop over `items` elements.
inline LaunchConfig get_grid_stride_config(const Context& context, std::size_t items, int threads) {
    const std::size_t max_blocks = std::size_t{8} * context.multiprocessors;
    return {static_cast<int>(std::min(ceil_div<std::size_t>(items, threads), max_blocks)), threads};
}

__device__ __forceinline__ void report_error(PackedError* error_slot, PackedError error) {
    if (error != kNoError) atomicMin(error_slot, error);
}

/// Returns 1, or NaN after an error or in a stale graph. Outputs are multiplied by it, so that none appears valid.
__device__ __forceinline__ float get_validity_factor(const KernelStatusRef& status_ref) {
    const Status status = load_coherent(status_ref.status);
    const bool stale =
        status_ref.epoch < (status_ref.has_host_cell ? status.min_epoch_with_host_cell : status.min_epoch);
    if (stale) report_error(status_ref.error(), pack_error(ErrorKind::StaleGraph));
    return stale || status.error != kNoError ? NAN : 1;
}

/// The block's dynamic shared memory.
__device__ __forceinline__ char* shared_memory() {
    extern __shared__ int4 words[];
    return reinterpret_cast<char*>(words);
}

}  // namespace ewaldine::cuda
