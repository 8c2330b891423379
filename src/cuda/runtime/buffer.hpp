#pragma once

#include <span>

#include "cuda/runtime/runtime.hpp"

namespace ewaldine::cuda {

/// Device memory that only grows, so that a steady state allocates nothing.
template <class T>
class Buffer {
public:
    /// Returns storage for at least `count` elements. Reallocation does not preserve the contents.
    T* reserve(const Context& context, std::size_t count) {
        if (count > capacity_) {
            // An MD engine's atom count varies between steps, so over-allocate by 1/8 after the first allocation.
            const std::size_t capacity = capacity_ == 0 ? count : count + count / 8;
            *this = {};
            data_ = context.allocate(capacity * sizeof(T));
            capacity_ = capacity;
        }
        return data();
    }

    /// For memory that kernels reset to zero after use: it is zeroed only on allocation.
    T* reserve_zeroed(const Context& context, std::size_t count) {
        if (count > capacity_) {
            reserve(context, count);
            context.initialise(data(), nullptr, capacity_ * sizeof(T));
        }
        return data();
    }

    /// Uploads `values` to a new allocation, so work in flight keeps the old values.
    T* assign(const Context& context, std::span<const T> values) {
        *this = {};
        if (!values.empty()) context.initialise(reserve(context, values.size()), values.data(), values.size_bytes());
        return data();
    }

    /// Reserves `count` elements and zeroes them in stream order.
    T* clear(const Context& context, std::size_t count) {
        check(cudaMemsetAsync(reserve(context, count), 0, count * sizeof(T), context.stream), "clearing device memory");
        return data();
    }

    [[nodiscard]] T* data() const { return static_cast<T*>(data_.get()); }

private:
    std::shared_ptr<void> data_;
    std::size_t capacity_ = 0;
};

}  // namespace ewaldine::cuda
