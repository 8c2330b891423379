#pragma once

#include "cuda/runtime/buffer.hpp"

namespace ewaldine::cuda {

/// The device buffers of a grid-wide reduction, which grid_sum.cuh implements.
template <class Sum>
struct GridSum {
    Sum* total = nullptr;  ///< Null if the sum is not requested.
    Sum* partials = nullptr;
    unsigned* finished_blocks = nullptr;
};

template <class Sum>
class GridSumBuffers {
public:
    GridSum<Sum> prepare(const Context& context, Sum* total, int blocks) {
        if (total == nullptr) return {};
        return {total, partials_.reserve(context, blocks), finished_blocks_.reserve_zeroed(context, 1)};
    }

private:
    Buffer<Sum> partials_;
    Buffer<unsigned> finished_blocks_;
};

}  // namespace ewaldine::cuda
