#pragma once

#include "cuda/runtime/stream_executor.hpp"

namespace ewaldine::cuda {

template <class Real>
std::unique_ptr<DistributedGridOps> make_grid_ops(const std::shared_ptr<StreamExecutor>& executor);

std::unique_ptr<Transport> make_transport(const std::shared_ptr<StreamExecutor>& executor, Communicator& communicator);

}  // namespace ewaldine::cuda
