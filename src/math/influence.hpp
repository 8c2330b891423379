// The influence function, which turns the spectrum of the spread charges into that of the potential.
#pragma once

#include <cmath>

#include "math/lattice.hpp"
#include "math/split.hpp"

namespace ewaldine {

/// One component of a wave vector, in cycles along a cell vector.
template <class Real>
struct Frequency {
    Real squared;
    /// Zero at the Nyquist frequency, which represents both signs. That keeps the potential real in a skewed cell.
    Real odd;

    EWALDINE_HD Frequency(int index, int points) {
        const auto cycles = static_cast<Real>(2 * index > points ? index - points : index);
        squared = cycles * cycles;
        odd = 2 * index == points ? 0 : cycles;
    }
};

/// The tensor m (x) m of a mode's frequencies.
template <class Real>
EWALDINE_HD Symmetric<Real> frequency_tensor(Frequency<Real> x, Frequency<Real> y, Frequency<Real> z) {
    return {x.squared, y.squared, z.squared, x.odd * y.odd, x.odd * z.odd, y.odd * z.odd};
}

/// The parameters of the convolution kernel, other than the split's table.
struct MeshKernel {
    double length = 0;  ///< The split's length scale.
    bool dispersion = false;
    /// Along this axis the kernel is truncated at half the cell's height. The axis is orthogonal to the others.
    int cut_axis = -1;
    /// If 0 to 5, the convolution yields that component of the per-atom virial per charge, instead of the potential.
    int virial_component = -1;

    bool operator==(const MeshKernel&) const = default;
};

/// The weights that turn a frequency tensor into component (a, b) of k (x) k, times the length squared.
EWALDINE_HD Symmetric<double> compute_wave_tensor_weights(const Lattice& lattice, double length, int a, int b) {
    const Matrix& m = lattice.reciprocal;
    const auto product = [&](int i, int j) { return square(2 * kPi * length) * m[i][a] * m[j][b]; };
    return {product(0, 0),
            product(1, 1),
            product(2, 2),
            product(0, 1) + product(1, 0),
            product(0, 2) + product(2, 0),
            product(1, 2) + product(2, 1)};
}

/// The sum of the componentwise products.
template <class Number, class Real>
EWALDINE_HD Number contract(const Symmetric<Number>& weights, const Symmetric<Real>& frequencies) {
    Number sum{};
    EWALDINE_UNROLL
    for (int c = 0; c < 6; ++c) sum += frequencies[c] * weights[c];
    return sum;
}

/// The factors of the influence function that depend on the cell.
template <class Real>
struct ReciprocalMetric {
    Symmetric<Real> metric;  ///< Contracted with a frequency tensor, it gives (k * length)^2.
    Real prefactor;
    bool dispersion;
    int cut_axis;
    Real half_height;          ///< In units of MeshKernel::length.
    Symmetric<Real> in_plane;  ///< The metric without the cut axis.
    int virial_component;
    Symmetric<Real> virial_weights;

    ReciprocalMetric() = default;

    EWALDINE_HD ReciprocalMetric(const Lattice& lattice, const MeshKernel& kernel)
        : dispersion(kernel.dispersion),
          cut_axis(kernel.cut_axis),
          half_height(0),
          virial_component(kernel.virial_component) {
        const Matrix& b = lattice.reciprocal;
        const Symmetric<double> products{dot(b[0], b[0]),     dot(b[1], b[1]),     dot(b[2], b[2]),
                                         2 * dot(b[0], b[1]), 2 * dot(b[0], b[2]), 2 * dot(b[1], b[2])};
        EWALDINE_UNROLL
        for (int c = 0; c < 6; ++c) {
            const int row = symmetric_row(c);
            const int column = symmetric_column(c);
            metric[c] = static_cast<Real>(square(2 * kPi * kernel.length) * products[c]);
            in_plane[c] = row == cut_axis || column == cut_axis ? 0 : metric[c];
            if (c < 3 && c == cut_axis) half_height = static_cast<Real>(norm(lattice.vectors[c]) / (2 * kernel.length));
            if (c != virial_component) continue;
            const Symmetric<double> weights = compute_wave_tensor_weights(lattice, kernel.length, row, column);
            EWALDINE_UNROLL
            for (int k = 0; k < 6; ++k) virial_weights[k] = static_cast<Real>(weights[k]);
        }
        prefactor = static_cast<Real>((dispersion ? 1 / cube(kernel.length) : 4 * kPi * square(kernel.length)) /
                                      lattice.volume);
    }

    /// Truncating 1/r at the height R multiplies a mode by 1 - (-1)^m exp(-k R), where k is its in-plane wave number
    /// and m its cycles along the cut axis. At k = 0 the slope is omitted: no pair is as far apart as R.
    [[nodiscard]] EWALDINE_HD ValueAndSlope<Real> apply_slab_truncation(const ValueAndSlope<Real>& untruncated,
                                                                        const Symmetric<Real>& frequencies) const {
        const Real cycles2 = cut_axis == 0 ? frequencies[0] : cut_axis == 1 ? frequencies[1] : frequencies[2];
        const bool odd = static_cast<int>(std::rint(std::sqrt(cycles2))) % 2 != 0;
        const Real exponent = half_height * std::sqrt(std::max(contract(in_plane, frequencies), Real{0}));
        const Real decay_minus_one = std::expm1(-exponent);
        const Real factor = odd ? 2 + decay_minus_one : -decay_minus_one;
        const Real slope =
            exponent > 0 ? (odd ? -1 - decay_minus_one : 1 + decay_minus_one) * square(half_height) / exponent : 0;
        return {untruncated.value * factor, untruncated.slope * factor + untruncated.value * slope};
    }
};

/// Caps the window's deconvolution factor. A mode that needs more consists of rounding error only.
template <class Real>
inline constexpr Real kMaxAmplification = sizeof(Real) == sizeof(float) ? 1e9 : 1e26;

/// The influence function at x2 = (k * length)^2, and twice its derivative with respect to that.
/// `window_factor` is the product of the three axis factors.
template <class Real, class Number>
EWALDINE_HD ValueAndSlope<Number> radial_influence(const FourierPolynomials<Real>& split, bool dispersion,
                                                   const Number& prefactor, const Number& x2, Real window_factor) {
    const Number x = square_root(x2);
    const Number inverse = 1 / x2;
    const auto fraction = split(x);
    constexpr Real kLimit = kMaxAmplification<Real>;
    const Number scale = (window_factor < kLimit ? window_factor : kLimit) * prefactor;
    const Number coulomb = scale * inverse;
    ValueAndSlope<Number> result{coulomb * fraction.value,
                                 coulomb * (x * fraction.slope - 2 * fraction.value) * inverse};
    if (dispersion) result = {scale * fraction.value, coulomb * x * fraction.slope};
    return result;
}

/// radial_influence for any mode, including the zero mode, slab truncation and per-atom virial components.
template <class Real>
EWALDINE_HD ValueAndSlope<Real> influence(const ReciprocalMetric<Real>& cell, const FourierPolynomials<Real>& split,
                                          const Symmetric<Real>& frequencies, Real window_factor) {
    const Real x2 = contract(cell.metric, frequencies);
    if (!(x2 > 0)) return {0, 0};
    ValueAndSlope<Real> result = radial_influence(split, cell.dispersion, cell.prefactor, x2, window_factor);
    if (cell.cut_axis >= 0) result = cell.apply_slab_truncation(result, frequencies);
    if (cell.virial_component < 0) return result;
    return {(cell.virial_component < 3 ? result.value : 0) + result.slope * contract(cell.virial_weights, frequencies),
            0};
}

/// The number of modes of the full spectrum that one element of the half spectrum represents.
EWALDINE_HD int get_mode_multiplicity(int z_index, int z_points) {
    return z_index == 0 || 2 * z_index == z_points ? 1 : 2;
}

}  // namespace ewaldine
