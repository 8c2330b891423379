#pragma once

#include "backend/distributed_grid_ops.hpp"
#include "cpu/runtime/parallel_executor.hpp"

namespace ewaldine::cpu {

template <class Real>
std::unique_ptr<DistributedGridOps> make_grid_ops(const std::shared_ptr<const ParallelExecutor>& executor);

}  // namespace ewaldine::cpu
