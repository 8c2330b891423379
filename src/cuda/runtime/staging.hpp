// Copying the caller's host arrays to and from the device.
#pragma once

#include <vector>

#include "backend/device_queue.hpp"
#include "cuda/runtime/buffer.hpp"

namespace ewaldine::cuda {

/// Returns the device address of `pointer`, or null if the memory is pageable.
void* get_device_address(const void* pointer);

/// Blocks if `source` or `target` is in host memory.
void copy_grid(const Context& context, const GridView& source, const GridView& target);

/// A dense device copy of one host array, in that array's precision. A device array passes through untouched.
class StagedArray {
public:
    ConstView stage_input(const Context& context, const ConstView& array, int components);
    /// Returns the device view that kernels write instead of `array`.
    View stage_output(const Context& context, const View& array, int components, bool accumulate);

    /// Copies the output to the host in stream order, if the host array is pinned.
    void enqueue_pinned_output(const Context& context);
    /// Whether a pageable output still needs `copy_pageable_output`.
    [[nodiscard]] bool is_pending() const { return target_.data != nullptr; }
    void copy_pageable_output(const Context& context);
    void discard() { target_ = {}; }

private:
    [[nodiscard]] bool is_dense(const ConstView& array) const;
    [[nodiscard]] std::size_t bytes(const ConstView& array) const;
    [[nodiscard]] View make_dense_view(const ConstView& array, void* data) const;

    int components_ = 0;
    Buffer<std::byte> device_;
    std::vector<std::byte> host_;
    View target_;
    bool accumulate_ = false;
};

}  // namespace ewaldine::cuda
