#pragma once

#include <algorithm>
#include <utility>

#include "core/portable.hpp"
#include "cpu/runtime/buffer.hpp"

namespace ewaldine::cpu {

/// An uninitialised array for each thread. They only grow, and share no cache line.
template <class T>
class PerThreadBuffer {
public:
    /// Returns whether the contents were lost. Growth adds spare capacity, since `count` fluctuates as atoms move.
    bool reserve(int thread_count, std::size_t count) {
        if (thread_count <= thread_count_ && count <= stride_) return false;
        const int new_thread_count = std::max(std::exchange(thread_count_, 0), thread_count);
        if (count > stride_) stride_ = round_up<std::size_t>(count + count / 4, 128);
        data_.reserve(new_thread_count * stride_);
        thread_count_ = new_thread_count;
        return true;
    }

    void fill(const T& value) { std::fill_n(data_.data(), thread_count_ * stride_, value); }

    [[nodiscard]] T* get(int thread) const { return data_.data() + thread * stride_; }

private:
    Buffer<T> data_;
    std::size_t stride_ = 0;
    int thread_count_ = 0;
};

}  // namespace ewaldine::cpu
