#include "cuda/runtime/elementwise.hpp"

#include "cuda/runtime/grid_sum.cuh"

namespace ewaldine::cuda {
namespace {

constexpr int kElementwiseThreads = 256;

template <class Kernel>
__global__ void __launch_bounds__(kElementwiseThreads)
    run_elementwise(const __grid_constant__ Kernel kernel, const GridSum<ReductionResult> target,
                    const KernelStatusRef status_ref) {
    await_previous_kernel();
    const double valid = get_validity_factor(status_ref);
    ReductionResult reduction;
    for (int i = thread_index(); i < kernel.range.count; i += thread_count())
        report_error(status_ref.error(), kernel(i, valid, reduction));
    if (target.total != nullptr) reduce_grid(target, reduction);
}

}  // namespace

void launch_elementwise(const Context& context, const ElementwiseKernel& variant,
                        GridSumBuffers<ReductionResult>& buffers, const KernelStatusRef& status_ref) {
    std::visit(
        [&]<class Kernel>(const Kernel& kernel) {
            const LaunchConfig launch_config = get_grid_stride_config(context, kernel.range.count, kElementwiseThreads);
            launch(context, run_elementwise<Kernel>, launch_config, kernel,
                   buffers.prepare(context, kernel.range.total, launch_config.blocks), status_ref);
        },
        variant);
}

}  // namespace ewaldine::cuda
