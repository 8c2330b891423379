// A split of 1/r or 1/r^6 as two tables: its long-range part L(r) in real space, and in Fourier space.
#pragma once

#include <array>
#include <cmath>
#include <memory>
#include <tuple>
#include <vector>

#include "ewaldine/parameters.hpp"
#include "math/dual.hpp"
#include "math/polynomial.hpp"

namespace ewaldine {

inline constexpr int kMaxPairTerms = 40;

/// L(r) for r < 1, in units of the pair term's reach, as polynomials in 2 r^2 - 1.
template <class Real>
struct PairPolynomials {
    std::array<Real, kMaxPairTerms> potential;  ///< L(r).
    std::array<Real, kMaxPairTerms> force;      ///< L'(r) / r, so the pair force over r is this plus the bare one.
    int terms;                                  ///< Of `potential`; `force` has one fewer.
};

/// The power of 1/r.
constexpr int get_inverse_power(Interaction interaction) { return interaction == Interaction::Dispersion ? 6 : 1; }

/// Two charges closer than this fraction of the pair term's reach are coincident. Beyond it the force fits a float.
EWALDINE_HD constexpr double coincidence(bool dispersion) { return dispersion ? 1e-4 : 1e-10; }

template <class T>
struct BareTerm {
    T potential;
    T force;  ///< Over r.
};

/// The unscreened interaction of two unit charges. `inverse` is 1/r.
template <class T>
EWALDINE_HD BareTerm<T> compute_bare_term(bool dispersion, T inverse) {
    if (!dispersion) return {inverse, cube(inverse)};
    const T sixth = square(cube(inverse));
    return {sixth, 6 * square(inverse) * sixth};
}

/// The real-space side of a split.
class RealSpaceSplit {
public:
    explicit RealSpaceSplit(const Split& split, Precision precision);

    /// The cutoff or, if shorter, the distance where the pair term falls below the rounding error.
    double reach;
    /// Alpha, or zero where L(r) is exactly 1/r beyond the reach.
    double tail_alpha;
    bool dispersion;
    /// The coefficient of the k = 0 mode, times the volume. For 1/r it is minus the integral of the pair term.
    double zero_mode;
    PairPolynomials<double> polynomials;

    /// L(r) and L'(r) / r at any distance.
    [[nodiscard]] EWALDINE_HD ValueAndSlope<double> long_range(double r2) const {
        const double unit = 1 / reach;
        if (r2 * unit * unit < 1) {
            const double scale = dispersion ? square(cube(unit)) : unit;
            const auto sum = horner(polynomials.potential.data(), polynomials.terms, 2 * r2 * unit * unit - 1);
            return {sum.value * scale, 4 * sum.slope * scale * square(unit)};
        }
        if (dispersion) {
            const double x = square(tail_alpha) * r2;
            const double value = (1 - std::exp(-x) * (1 + x + x * x / 2)) / cube(r2);
            return {value, (cube(square(tail_alpha)) * std::exp(-x) - 6 * value) / r2};
        }
        const double r = std::sqrt(r2);
        if (tail_alpha == 0) return {1 / r, -1 / (r * r2)};
        const double value = std::erf(tail_alpha * r) / r;
        return {value, (2 * std::numbers::inv_sqrtpi * tail_alpha * std::exp(-square(tail_alpha) * r2) - value) / r2};
    }
};

/// The length that makes wave numbers dimensionless: 1 / alpha, or the prolate split's cutoff.
double length_scale(const Split& split);

template <class Real>
inline constexpr int kFourierTerms = sizeof(Real) == sizeof(float) ? 8 : 14;

/// The fraction g(x) of 4 pi / k^2 that the mesh computes at x = k * length_scale, as piecewise polynomials.
/// For dispersion it is the transform of L(r) itself.
template <class Real>
struct FourierPolynomials {
    const Real* coefficients;  ///< kFourierTerms for each interval, in an argument from -1 to 1.
    Real intervals_per_unit;
    Real end;  ///< g is zero for x >= end.

    template <class Number>
    EWALDINE_HD ValueAndSlope<Number> operator()(const Number& x) const {
        if (!(value_of(x) < end)) return {};
        const Number position = intervals_per_unit * x;
        const int interval = static_cast<int>(value_of(position));
        const auto sum = horner(coefficients + interval * kFourierTerms<Real>, kFourierTerms<Real>,
                                2 * (position - static_cast<Real>(interval)) - 1);
        return {sum.value, 2 * intervals_per_unit * sum.slope};
    }
};

/// A cache key: the parameters that determine a split's shape in Fourier space.
std::pair<Interaction, double> get_fourier_key(const Split& split);

/// The Fourier side of a split.
class FourierSplit {
public:
    explicit FourierSplit(const Split& split);
    /// Returns the cached table for `split`. Thread-safe.
    static std::shared_ptr<const FourierSplit> get(const Split& split);

    template <class Real>
    [[nodiscard]] const std::vector<Real>& coefficients() const {
        return std::get<std::vector<Real>>(coefficients_);
    }

    /// `table` is coefficients<Real>().data(), or a copy on a device.
    template <class Real>
    FourierPolynomials<Real> polynomials(const Real* table) const {
        return {table, static_cast<Real>(1 / width_), static_cast<Real>(end_)};
    }

    /// Beyond the bandwidth g(x) tends to tail() sin(x) / x, because the pair force jumps at the cutoff.
    [[nodiscard]] double tail() const { return tail_; }

private:
    std::tuple<std::vector<float>, std::vector<double>> coefficients_;
    double width_ = 1;
    double end_ = 0;
    double tail_ = 0;
};

}  // namespace ewaldine
