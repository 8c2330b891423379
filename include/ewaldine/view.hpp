#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <type_traits>

#include "ewaldine/device.hpp"

namespace ewaldine {

/// The caller's array of one scalar or one 3-vector for each atom. It need not have the plan's precision.
/// Component c of atom i is at data[i * stride + c * component_stride]; strides count elements, not bytes.
/// A zero stride broadcasts an input. Any other view that overlaps itself is refused, and so is an output that shares
/// an element with another array of the call.
template <class Void>
struct BasicView {
    Void* data = nullptr;
    std::size_t count = 0;
    std::ptrdiff_t stride = 0;
    std::ptrdiff_t component_stride = 1;
    Precision precision = Precision::Double;
    Device device = {};

    /// A writable view serves wherever a read-only one does.
    template <std::same_as<const void> Const>
    operator BasicView<Const>() const {
        return {data, count, stride, component_stride, precision, device};
    }
};

using View = BasicView<void>;
using ConstView = BasicView<const void>;

template <class T>
concept Element = std::is_floating_point_v<T> && sizeof(T) <= sizeof(double);

/// One scalar for each atom. The charges of an xyzq array are scalars(xyzq + 3, count, 4).
template <Element T>
auto scalars(T* data, std::size_t count, std::ptrdiff_t stride = 1, Device device = {}) {
    using Void = std::conditional_t<std::is_const_v<T>, const void, void>;
    const Precision precision = sizeof(T) == sizeof(float) ? Precision::Single : Precision::Double;
    return BasicView<Void>{data, count, stride, 1, precision, device};
}

/// Three adjacent components for each atom. The positions of an xyzq array are vectors(xyzq, count, 4).
template <Element T>
auto vectors(T* data, std::size_t count, std::ptrdiff_t stride = 3, Device device = {}) {
    return scalars(data, count, stride, device);
}

/// Nine adjacent components for each atom, row by row.
template <Element T>
auto tensors(T* data, std::size_t count, std::ptrdiff_t stride = 9, Device device = {}) {
    return scalars(data, count, stride, device);
}

struct Atoms {
    ConstView positions;                     ///< Anywhere in space; they need not be wrapped into the cell.
    ConstView charges;                       ///< For dispersion, the square roots of C6.
    std::span<const ConstView> states = {};  ///< Several sets of charges, in place of `charges`.
};

}  // namespace ewaldine
