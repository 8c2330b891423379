#pragma once

#include <memory>

#include "cuda/runtime/runtime.hpp"
#include "ewaldine/plan.hpp"

namespace ewaldine::cuda {

/// Records a fence after the work enqueued on `context.stream`. The context's device must be current.
std::unique_ptr<Fence> record_fence(const Context& context);

}  // namespace ewaldine::cuda
