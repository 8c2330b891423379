#pragma once

#include "math/polynomial.hpp"

namespace ewaldine {

/// The zeroth prolate spheroidal function on [-1, 1], scaled so that its integral over [0, 1] is one.
/// Of all functions on that interval, it has the largest fraction of its spectrum below the bandwidth.
class Prolate {
public:
    explicit Prolate(double bandwidth);

    Extended operator()(Extended x) const { return legendre_sum(even_, x); }
    /// The integral from 0 to x.
    [[nodiscard]] Extended integral(Extended x) const { return legendre_sum(odd_, x); }
    /// The integral of x^2 times the function over [0, 1].
    [[nodiscard]] Extended second_moment() const { return even_[0] / 3 + even_[2] * 2 / 15; }

private:
    static Extended legendre_sum(const Series& series, Extended x);

    Series even_;  ///< The function's Legendre series.
    Series odd_;   ///< The Legendre series of its integral.
};

}  // namespace ewaldine
