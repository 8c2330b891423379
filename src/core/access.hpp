// Reading and writing the caller's arrays, whatever their precision and strides.
#pragma once

#include <cmath>
#include <cstddef>
#include <utility>

#include "core/limits.hpp"
#include "core/portable.hpp"
#include "ewaldine/cell.hpp"
#include "ewaldine/view.hpp"

namespace ewaldine {

/// Reads one component of an element, converted to T.
template <class T = double>
EWALDINE_HD T load(const ConstView& view, std::ptrdiff_t atom, int component = 0) {
    const std::ptrdiff_t offset = atom * view.stride + component * view.component_stride;
    return view.precision == Precision::Single ? static_cast<T>(static_cast<const float*>(view.data)[offset])
                                               : static_cast<T>(static_cast<const double*>(view.data)[offset]);
}

/// Reads the three components of an element.
EWALDINE_HD Vector load_vector(const ConstView& view, std::ptrdiff_t atom) {
    return {load(view, atom, 0), load(view, atom, 1), load(view, atom, 2)};
}

/// Writes one component of an element, or adds to it if `accumulate` is true.
template <class T>
EWALDINE_HD void store(const View& view, std::ptrdiff_t atom, int component, T value, bool accumulate) {
    const std::ptrdiff_t offset = atom * view.stride + component * view.component_stride;
    if (view.precision == Precision::Single) {
        float& target = static_cast<float*>(view.data)[offset];
        target = static_cast<float>(accumulate ? target + value : value);
    } else {
        double& target = static_cast<double*>(view.data)[offset];
        target = accumulate ? target + value : value;
    }
}

/// Writes component `c` of a Symmetric to an element of nine components.
EWALDINE_HD void store_symmetric(const View& view, std::ptrdiff_t atom, int c, double value, bool accumulate) {
    const int a = symmetric_row(c);
    const int b = symmetric_column(c);
    store(view, atom, 3 * a + b, value, accumulate);
    if (a != b) store(view, atom, 3 * b + a, value, accumulate);
}

EWALDINE_HD std::ptrdiff_t get_element_bytes(Precision precision) { return precision == Precision::Single ? 4 : 8; }

template <class Real>
inline constexpr Precision kPrecisionOf = sizeof(Real) == sizeof(float) ? Precision::Single : Precision::Double;

/// A view of `count` contiguous elements.
EWALDINE_HD View make_contiguous_view(void* data, std::size_t count, int components, Precision precision,
                                      Device device = {}) {
    return {data, count, components, 1, precision, device};
}

/// Copies or accumulates `source` into `target`, converting precision and strides. Both are in host memory.
inline void copy(const ConstView& source, const View& target, int components, bool accumulate = false) {
    for (std::ptrdiff_t i = 0; std::cmp_less(i, source.count); ++i) {
        for (int c = 0; c < components; ++c) store(target, i, c, load(source, i, c), accumulate);
    }
}

/// Returns `atoms.states`, or `atoms.charges` as a span of one if there are no states.
inline std::span<const ConstView> get_charge_sets(const Atoms& atoms) {
    return atoms.states.empty() ? std::span(&atoms.charges, 1) : atoms.states;
}

/// The per-atom output arrays of a call. A view with null data is not written.
struct Outputs {
    View forces;
    View potentials;
    bool accumulate = false;

    [[nodiscard]] EWALDINE_HD bool any() const { return forces.data != nullptr || potentials.data != nullptr; }

    template <class T>
    EWALDINE_HD void write(std::ptrdiff_t atom, const std::array<T, 3>& force, T potential) const {
        if (forces.data != nullptr) {
            EWALDINE_UNROLL
            for (int c = 0; c < 3; ++c) store(forces, atom, c, force[c], accumulate);
        }
        if (potentials.data != nullptr) store(potentials, atom, 0, potential, accumulate);
    }
};

/// Beyond this fractional coordinate, a double has too few bits left for the position within the cell.
inline constexpr double kMaxFraction = 0x1p50;

/// Whether the fractional coordinates are within kMaxFraction. False for NaN.
EWALDINE_HD bool is_usable_position(const Vector& fraction) {
    return std::abs(fraction[0]) + std::abs(fraction[1]) + std::abs(fraction[2]) < kMaxFraction;
}

/// Whether the magnitude is below kMaxCharge. False for NaN.
template <class T>
EWALDINE_HD bool is_usable_charge(T charge) {
    return std::abs(charge) < static_cast<T>(kMaxCharge);
}

}  // namespace ewaldine
