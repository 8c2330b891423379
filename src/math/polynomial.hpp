// Fitting and integrating with polynomials. Tables are made in extended precision so that they are exact in double.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "core/portable.hpp"

namespace ewaldine {

using Extended = long double;

/// Coefficients, constant term first.
using Series = std::vector<Extended>;

/// The Chebyshev series that interpolates a function on [-1, 1].
Series fit_chebyshev_series(const std::function<Extended(Extended)>& function, int terms);

/// Converts a Chebyshev series to monomial coefficients.
Series to_monomials(std::span<const Extended> chebyshev);

/// The Gauss-Legendre rule on [0, 1].
struct Quadrature {
    explicit Quadrature(int count);
    std::vector<Extended> nodes;
    std::vector<Extended> weights;
};

template <class T>
struct ValueAndSlope {
    T value;
    T slope;
};

/// Evaluates a polynomial and its derivative. `coefficients` is indexable, and may hold scalars where `x` is a vector.
template <class Coefficients, class T>
EWALDINE_HD ValueAndSlope<T> horner(const Coefficients& coefficients, int terms, const T& x) {
    ValueAndSlope<T> sum{coefficients[terms - 1] - T{}, {}};
    for (int k = terms - 2; k >= 0; --k) {
        sum.slope = sum.slope * x + sum.value;
        sum.value = sum.value * x + coefficients[k];
    }
    return sum;
}

}  // namespace ewaldine
