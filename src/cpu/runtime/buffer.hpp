#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <type_traits>

namespace ewaldine::cpu {

std::size_t get_physical_memory();

/// Throws OutOfMemory if `bytes` exceeds physical memory. Linux would overcommit, and later kill the process.
void require_memory(double bytes, const char* purpose);

/// Returns memory aligned for any SIMD vector, and padded by one vector. Throws OutOfMemory.
void* allocate(std::size_t bytes);

/// Uninitialised storage that only grows, so that a steady state allocates nothing.
template <class T>
class Buffer {
    static_assert(std::is_trivially_copyable_v<T>);

public:
    Buffer() = default;
    explicit Buffer(std::size_t count) { reserve(count); }

    /// Returns at least `count` elements. Reallocation does not preserve the contents.
    T* reserve(std::size_t count) {
        if (count > capacity_) {
            // An MD engine's atom count fluctuates between steps, so a reallocation adds spare capacity.
            const std::size_t capacity = capacity_ == 0 ? count : count + count / 8;
            data_.reset();
            capacity_ = 0;
            data_.reset(static_cast<T*>(allocate(capacity * sizeof(T))));
            capacity_ = capacity;
        }
        return data();
    }

    [[nodiscard]] T* data() const { return data_.get(); }
    T& operator[](std::size_t i) const { return data_.get()[i]; }

private:
    struct Free {
        void operator()(T* memory) const { std::free(memory); }
    };
    std::unique_ptr<T, Free> data_;
    std::size_t capacity_ = 0;
};

}  // namespace ewaldine::cpu
