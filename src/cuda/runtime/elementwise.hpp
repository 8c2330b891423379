#pragma once

#include "backend/elementwise_kernels.hpp"
#include "cuda/runtime/grid_sum.hpp"
#include "cuda/runtime/kernel_status.hpp"

namespace ewaldine::cuda {

void launch_elementwise(const Context& context, const ElementwiseKernel& variant,
                        GridSumBuffers<ReductionResult>& buffers, const KernelStatusRef& status_ref);

}  // namespace ewaldine::cuda
