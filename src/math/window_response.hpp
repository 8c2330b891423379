#pragma once

#include <complex>

#include "math/window.hpp"

namespace ewaldine {

/// A plane wave as interpolated by a window at each quadrature offset, divided by its exact value.
struct WindowResponse {
    std::array<std::complex<double>, kWindowOffsets> value;
    std::array<std::complex<double>, kWindowOffsets> slope;  ///< The same through the weights' derivatives.
    double transform = 0;                                    ///< The mean of `value`: the window's transform U.
    double power = 0;                                        ///< Its mean square: the sum of U^2 over all aliases.
};

}  // namespace ewaldine
