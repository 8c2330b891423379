#include "math/split.hpp"

#include <algorithm>
#include <utility>

#include "core/bounded_cache.hpp"
#include "math/prolate.hpp"

namespace ewaldine {

namespace {

/// The value of alpha r at which erfc falls below the rounding error.
double get_erfc_reach(Precision precision) { return precision == Precision::Single ? 4.3 : 6.0; }

/// (1 - exp(-x) (1 + x + x^2 / 2)) / x^3, by a series without cancellation.
Extended dispersion_long_range(Extended x) {
    Extended sum = 0;
    Extended term = 1.0L / 6;
    for (int n = 4; sum + term != sum; ++n) {
        sum += term;
        term *= x / n;
    }
    return std::exp(-x) * sum;
}

/// Its transform in three dimensions, where x is r^2.
Extended dispersion_spectrum(Extended k) {
    const Extended b = k / 2;
    const Extended root_pi = 1 / std::numbers::inv_sqrtpi_v<Extended>;
    return cube(root_pi) / 3 * ((1 - 2 * b * b) * std::exp(-b * b) + 2 * root_pi * cube(b) * std::erfc(b));
}

/// A split's real-space side in units of its reach. `shape` is the bandwidth, or alpha times the reach.
struct UnitSplit {
    UnitSplit(SplitKind kind, bool dispersion, double shape, Precision precision) {
        const bool erfc = kind == SplitKind::Erfc;
        const Prolate prolate(erfc ? 0 : shape);
        const auto long_range = [&](Extended t) {
            const Extended r = std::sqrt((t + 1) / 2);
            if (dispersion) return cube(square<Extended>(shape)) * dispersion_long_range(square(shape * r));
            return (erfc ? std::erf(shape * r) : prolate.integral(r)) / r;
        };
        const Series chebyshev = fit_chebyshev_series(long_range, kMaxPairTerms + 8);
        zero_mode = static_cast<double>(dispersion ? cube(shape) * dispersion_spectrum(0)
                                        : erfc     ? -kPi / square(shape)
                                                   : -2 * kPi * prolate.second_moment());

        // Single precision need not be much more accurate than the force's discontinuity at the cutoff.
        const Extended force_discontinuity =
            erfc ? 2 * std::numbers::inv_sqrtpi * shape * std::exp(-square(shape)) : prolate(1);
        Extended max_error =
            precision == Precision::Single ? std::clamp(0.03L * force_discontinuity, 2e-6L, 2e-5L) : 2e-14L;
        // Dispersion's L(0) is far larger, and so is its rounding.
        if (dispersion) max_error = (precision == Precision::Single ? 1e-6L : 4e-15L) * long_range(-1);
        int terms = kMaxPairTerms;
        // Term k of the series changes the force by about 8 k times its coefficient.
        while (terms > 3 && 8 * (terms - 1) * std::abs(chebyshev[terms - 1]) < max_error) --terms;

        Series powers = to_monomials(std::span(chebyshev).first(terms));
        // An exact value at the cutoff keeps the prolate split's energy continuous there.
        powers[0] += long_range(1) - horner(powers.data(), terms, 1.0L).value;
        polynomials.terms = terms;
        for (int k = 0; k < terms; ++k) {
            polynomials.potential[k] = static_cast<double>(powers[k]);
            if (k > 0) polynomials.force[k - 1] = static_cast<double>(4 * k * powers[k]);
        }
    }

    PairPolynomials<double> polynomials{};
    double zero_mode = 0;
};

template <class Real>
void append_interval(std::vector<Real>& table, const Series& chebyshev) {
    for (const Extended coefficient : to_monomials(std::span(chebyshev).first(kFourierTerms<Real>))) {
        table.push_back(static_cast<Real>(coefficient));
    }
}

/// The cosine transform of a prolate function over [0, 1], for arguments up to `end`.
std::function<Extended(Extended)> make_cosine_transform(const Prolate& prolate, double end) {
    const Quadrature quadrature(16 + static_cast<int>(end / 2));
    std::vector<std::pair<double, double>> samples;
    samples.reserve(quadrature.nodes.size());
    for (std::size_t i = 0; i < quadrature.nodes.size(); ++i) {
        samples.emplace_back(quadrature.nodes[i], quadrature.weights[i] * prolate(quadrature.nodes[i]));
    }
    return [samples](Extended x) {
        Extended sum = 0;
        for (const auto& [node, weight] : samples) sum += weight * std::cos(static_cast<double>(x) * node);
        return sum;
    };
}

}  // namespace

RealSpaceSplit::RealSpaceSplit(const Split& split, Precision precision) {
    static BoundedCache<std::tuple<SplitKind, bool, double, Precision>, UnitSplit> cache(256);
    const bool erfc = split.kind == SplitKind::Erfc;
    reach = erfc ? std::min(split.cutoff, get_erfc_reach(precision) / split.alpha) : split.cutoff;
    tail_alpha = erfc ? split.alpha : 0;
    dispersion = split.interaction == Interaction::Dispersion;
    const double shape = erfc ? split.alpha * reach : split.bandwidth;
    const auto unit = cache.get({split.kind, dispersion, shape, precision}, split.kind, dispersion, shape, precision);
    zero_mode = unit->zero_mode * (dispersion ? 1 / cube(reach) : square(reach));
    polynomials = unit->polynomials;
}

double length_scale(const Split& split) { return split.kind == SplitKind::Erfc ? 1 / split.alpha : split.cutoff; }

std::pair<Interaction, double> get_fourier_key(const Split& split) {
    return {split.interaction, split.kind == SplitKind::Erfc ? 0 : split.bandwidth};
}

FourierSplit::FourierSplit(const Split& split) {
    std::function<Extended(Extended)> fraction = [](Extended x) { return std::exp(-x * x / 4); };
    end_ = 13;
    if (split.interaction == Interaction::Dispersion) fraction = dispersion_spectrum;
    if (split.kind == SplitKind::Prolate) {
        const Prolate prolate(split.bandwidth);
        width_ = 2;
        // Three bandwidths cover the corners of any practical grid.
        end_ = width_ * std::ceil((3 * split.bandwidth + 4) / width_);
        tail_ = static_cast<double>(prolate(1));
        fraction = make_cosine_transform(prolate, end_);
    }
    for (int interval = 0; interval * width_ < end_; ++interval) {
        const auto piece = [&](Extended t) { return fraction(width_ * (interval + (t + 1) / 2)); };
        const Series chebyshev = fit_chebyshev_series(piece, kFourierTerms<double>);
        std::apply([&](auto&... tables) { (append_interval(tables, chebyshev), ...); }, coefficients_);
    }
}

std::shared_ptr<const FourierSplit> FourierSplit::get(const Split& split) {
    static BoundedCache<std::pair<Interaction, double>, FourierSplit> cache(256);
    return cache.get(get_fourier_key(split), split);
}

}  // namespace ewaldine
