#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "ewaldine/view.hpp"

#ifdef EWALDINE_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace ewaldine::test {

/// A copy of some values in a device's memory, or in the host's.
template <class T>
class DeviceArray {
public:
    DeviceArray(const std::vector<T>& values, Device device) : size_(values.size()), device_(device) {
        data_.reset(new T[size_], std::default_delete<T[]>());
#ifdef EWALDINE_WITH_CUDA
        void* memory = nullptr;
        if (device.kind == DeviceKind::Cuda && cudaMalloc(&memory, size_ * sizeof(T)) == cudaSuccess)
            data_.reset(static_cast<T*>(memory), cudaFree);
#endif
        copy(data(), values.data());
    }

    [[nodiscard]] T* data() const { return data_.get(); }
    [[nodiscard]] View view(int components) const { return scalars(data(), size_ / components, components, device_); }

    [[nodiscard]] std::vector<T> read() const {
        std::vector<T> values(size_);
        copy(values.data(), data());
        return values;
    }

private:
    void copy(T* target, const T* source) const {
#ifdef EWALDINE_WITH_CUDA
        if (device_.kind == DeviceKind::Cuda)
            return static_cast<void>(cudaMemcpy(target, source, size_ * sizeof(T), cudaMemcpyDefault));
#endif
        std::copy_n(source, size_, target);
    }

    std::size_t size_;
    Device device_;
    std::shared_ptr<T> data_;
};

}  // namespace ewaldine::test
