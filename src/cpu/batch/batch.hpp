#pragma once

#include "backend/batch/workspace.hpp"
#include "cpu/runtime/targets.hpp"

namespace ewaldine::cpu {

std::unique_ptr<batch::BatchBackend> make_batch_backend();

/// The stages that are compiled for each instruction set. `begin` and `end` are atom indices within `system`.
template <class W>
struct BatchKernels {
    void (*single_pairs)(const W& workspace, int system, int begin, int end);
    void (*double_pairs)(const W& workspace, int system, int begin, int end);
    /// Spreads all of the system's atoms onto the x planes [low, high).
    void (*spread)(const W& workspace, int system, int low, int high);
    batch::Totals<typename W::Wide> (*finish)(const W& workspace, int system, int begin, int end);
};

using AllBatchKernels =
    std::tuple<BatchKernels<batch::BatchWorkspace<false>>, BatchKernels<batch::BatchWorkspace<true>>>;

/// Returns the kernels for stencil rows of `width` lanes, 8 or 16.
AllBatchKernels get_batch_kernels(int width);

}  // namespace ewaldine::cpu
