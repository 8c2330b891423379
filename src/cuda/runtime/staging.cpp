#include "cuda/runtime/staging.hpp"

#include <algorithm>
#include <utility>

#include "cuda/backend.hpp"
#include "cuda/runtime/edges.hpp"

namespace ewaldine::cuda {

void* get_device_address(const void* pointer) {
    cudaPointerAttributes attributes{};
    check(cudaPointerGetAttributes(&attributes, pointer), "inspecting an array");
    return attributes.type == cudaMemoryTypeUnregistered ? nullptr : attributes.devicePointer;
}

void copy_grid(const Context& context, const GridView& source, const GridView& target) {
    const std::ptrdiff_t bytes = get_element_bytes(source);
    const auto [planes, rows, length] = source.shape;
    const auto evenly_spaced = [&](const GridView& grid) {
        return grid.strides[0] == source.shape[1] * grid.strides[1];
    };
    const int batch = evenly_spaced(source) && evenly_spaced(target) ? planes : 1;
    for (int x = 0; x < planes; x += batch) {
        check(cudaMemcpy2DAsync(
                  static_cast<std::byte*>(target.data) + x * target.strides[0] * bytes, target.strides[1] * bytes,
                  static_cast<std::byte*>(source.data) + x * source.strides[0] * bytes, source.strides[1] * bytes,
                  length * bytes, batch * rows, cudaMemcpyDefault, context.stream),
              "copying a grid");
    }
    if (source.device != target.device || source.device.kind == DeviceKind::Cpu) {
        check(cudaStreamSynchronize(context.stream), "waiting for the device");
    }
}

bool StagedArray::is_dense(const ConstView& array) const {
    return array.stride == components_ && (components_ == 1 || array.component_stride == 1);
}

std::size_t StagedArray::bytes(const ConstView& array) const {
    return array.count * components_ * get_element_bytes(array.precision);
}

View StagedArray::make_dense_view(const ConstView& array, void* data) const {
    return {data, array.count, components_, 1, array.precision};
}

ConstView StagedArray::stage_input(const Context& context, const ConstView& array, int components) {
    if (array.data == nullptr || array.count == 0 || array.device.kind == DeviceKind::Cuda) return array;
    components_ = components;
    const View staged = make_dense_view(array, device_.reserve(context, bytes(array)));
    const void* source = array.data;
    if (!is_dense(array)) {
        ConstView mapped = array;
        mapped.data = get_device_address(array.data);
        if (mapped.data != nullptr) {
            copy_array(context, mapped, staged, components_, false);
            return staged;
        }
        host_.resize(bytes(array));
        copy(array, make_dense_view(array, host_.data()), components_);
        source = host_.data();
    }
    check(cudaMemcpyAsync(staged.data, source, bytes(array), cudaMemcpyHostToDevice, context.stream),
          "copying to the device");
    return staged;
}

View StagedArray::stage_output(const Context& context, const View& array, int components, bool accumulate) {
    if (array.data == nullptr || array.count == 0 || array.device.kind == DeviceKind::Cuda) return array;
    components_ = components;
    const View staged = make_dense_view(
        array, accumulate ? device_.clear(context, bytes(array)) : device_.reserve(context, bytes(array)));
    target_ = array;
    accumulate_ = accumulate;
    return staged;
}

void StagedArray::enqueue_pinned_output(const Context& context) {
    View mapped = target_;
    mapped.data = is_pending() ? get_device_address(target_.data) : nullptr;
    if (mapped.data == nullptr) return;
    const View target = std::exchange(target_, {});
    if (is_dense(target) && !accumulate_) {
        check(cudaMemcpyAsync(target.data, device_.data(), bytes(target), cudaMemcpyDeviceToHost, context.stream),
              "copying from the device");
    } else {
        copy_array(context, make_dense_view(target, device_.data()), mapped, components_, accumulate_);
    }
}

void StagedArray::copy_pageable_output(const Context& context) {
    const View target = std::exchange(target_, {});
    if (target.data == nullptr) return;
    if (is_dense(target) && !accumulate_)
        return copy_and_wait(target.data, device_.data(), bytes(target), context.stream);
    host_.resize(bytes(target));
    copy_and_wait(host_.data(), device_.data(), host_.size(), context.stream);
    copy(make_dense_view(target, host_.data()), target, components_, accumulate_);
}

std::vector<double> download(const ConstView& view, int components, void* stream) {
    if (view.count == 0) return {};
    const Context context(view.device.index, stream);
    const DeviceScope scope(context.device);
    std::vector<double> values(view.count * components);
    const View target = scalars(values.data(), view.count, components);
    constexpr std::ptrdiff_t kSparseStride = 64;
    if (const std::ptrdiff_t bytes = get_element_bytes(view.precision);
        view.stride >= kSparseStride && view.stride * bytes <= std::numeric_limits<int>::max()) {
        std::vector<std::byte> packed(values.size() * bytes);
        const bool is_contiguous = view.component_stride == 1;
        for (int c = 0; c < (is_contiguous ? 1 : components); ++c) {
            check(cudaMemcpy2DAsync(&packed[c * bytes], components * bytes,
                                    static_cast<const std::byte*>(view.data) + c * view.component_stride * bytes,
                                    view.stride * bytes, (is_contiguous ? components : 1) * bytes, view.count,
                                    cudaMemcpyDeviceToHost, context.stream),
                  "copying from the device");
        }
        check(cudaStreamSynchronize(context.stream), "waiting for the device");
        copy(make_contiguous_view(packed.data(), view.count, components, view.precision), target, components);
        return values;
    }
    // Copy the whole address range, including the gaps between elements. Strides may be negative.
    const std::ptrdiff_t last_atom = static_cast<std::ptrdiff_t>(view.count - 1) * view.stride;
    const std::ptrdiff_t last_component = (components - 1) * view.component_stride;
    const std::ptrdiff_t first = std::min<std::ptrdiff_t>(last_atom, 0) + std::min<std::ptrdiff_t>(last_component, 0);
    std::vector<std::byte> raw((std::abs(last_atom) + std::abs(last_component) + 1) *
                               get_element_bytes(view.precision));
    copy_and_wait(raw.data(), static_cast<const std::byte*>(view.data) + first * get_element_bytes(view.precision),
                  raw.size(), context.stream);

    ConstView on_host = view;
    on_host.data = raw.data() - first * get_element_bytes(view.precision);
    copy(on_host, target, components);
    return values;
}

}  // namespace ewaldine::cuda
