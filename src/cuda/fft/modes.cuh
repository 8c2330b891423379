// Complex arithmetic, and the solve for one Fourier mode.
#pragma once

#include "cuda/mesh/grids.hpp"

namespace ewaldine::cuda {

template <class Real>
EWALDINE_HD Real splat(double value) {
    return static_cast<Real>(value);
}

template <class Real>
EWALDINE_HD Real negated(Real value) {
    return -value;
}

#include "math/butterflies-inl.hpp"

/// Returns the potential's Fourier coefficient for the charge's, `mode`. If `weight` is not zero, adds the mode's
/// energy and virial, times `weight`, to `sum`.
template <class Real>
EWALDINE_HD Complex<Real> solve_mode(Complex<Real> mode, const ReciprocalMetric<Real>& metric,
                                     const FourierPolynomials<Real>& split, const Symmetric<Real>& frequencies,
                                     Real window_factor, Real weight, EnergySum& sum) {
    const ValueAndSlope<Real> factor = influence(metric, split, frequencies, window_factor);
    if (weight != 0) sum.add_mode(weight, mode.re, mode.im, factor, frequencies);
    return factor.value * mode;
}

}  // namespace ewaldine::cuda
