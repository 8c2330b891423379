#include "math/window.hpp"

#include <algorithm>
#include <cmath>

#include "core/bounded_cache.hpp"
#include "math/polynomial.hpp"
#include "math/prolate.hpp"
#include "math/window_response.hpp"

namespace ewaldine {

namespace {

/// A function as one polynomial for each unit cell of its support, in the distance from that cell's centre.
using Pieces = std::vector<Series>;

Extended evaluate(const Series& series, Extended x) {
    return horner(series.data(), static_cast<int>(series.size()), x).value;
}

Series integrate_series(const Series& series) {
    Series integral(series.size() + 1);
    for (std::size_t k = 0; k < series.size(); ++k) integral[k + 1] = series[k] / (k + 1);
    return integral;
}

/// A prolate function over `cells` grid cells, with unit integral.
Pieces fit_prolate(double bandwidth, int cells, int terms) {
    const Prolate prolate(bandwidth);
    Pieces pieces(cells);
    Extended total = 0;
    for (int i = 0; i < cells; ++i) {
        const auto piece = [&](Extended x) { return prolate((2 * i + 1 + x) / cells - 1); };
        // Truncating a longer series comes closer to the best fit than interpolating does.
        const Series chebyshev = fit_chebyshev_series(piece, terms + 6);
        pieces[i] = to_monomials(std::span(chebyshev).first(terms));
        for (int k = 0; k < terms; ++k) pieces[i][k] = std::ldexp(pieces[i][k], k);
        const Series integral = integrate_series(pieces[i]);
        total += evaluate(integral, 0.5L) - evaluate(integral, -0.5L);
    }
    for (Series& piece : pieces) {
        for (Extended& coefficient : piece) coefficient /= total;
    }
    return pieces;
}

/// Convolving after the fit, not before, is what makes continuity and the sum of the weights exact.
Pieces convolve_with_box(const Pieces& pieces) {
    Pieces convolved(pieces.size() + 1, Series(pieces[0].size() + 1));
    for (std::size_t i = 0; i < pieces.size(); ++i) {
        const Series integral = integrate_series(pieces[i]);
        for (std::size_t k = 0; k < integral.size(); ++k) {
            convolved[i][k] += integral[k];
            convolved[i + 1][k] -= integral[k];
        }
        convolved[i][0] -= evaluate(integral, -0.5L);
        convolved[i + 1][0] += evaluate(integral, 0.5L);
    }
    return convolved;
}

Pieces make_pieces(const Window& window) {
    const bool spline = window.kind == WindowKind::BSpline;
    const int boxes = spline ? window.order - 1 : window.smoothness;
    const int cells = window.order - boxes;
    Pieces pieces =
        spline ? Pieces{{1}}
               : fit_prolate(window.shape * kPi * cells / 2, cells, get_window_term_count(window.order) - boxes);
    for (int box = 0; box < boxes; ++box) pieces = convolve_with_box(pieces);
    return pieces;
}

template <class Real>
WindowPolynomials<Real> tabulate(const Pieces& pieces) {
    WindowPolynomials<Real> table{};
    for (std::size_t j = 0; j < pieces.size(); ++j) {
        for (std::size_t k = 0; k < pieces[j].size(); ++k) {
            // As an atom advances, each grid point moves backwards through the window.
            const Extended coefficient = k % 2 == 0 ? pieces[j][k] : -pieces[j][k];
            table.weight[j][k] = static_cast<Real>(coefficient);
            if (k > 0) table.slope[j][k - 1] = static_cast<Real>(coefficient * k);
        }
    }
    return table;
}

/// The phase of a wave at each of the window's points, for an atom in the middle of its cell.
std::array<std::complex<double>, kMaxOrder> compute_point_phases(int order, double theta) {
    std::array<std::complex<double>, kMaxOrder> phases{};
    for (int j = 0; j < order; ++j) phases[j] = std::polar(1.0, -theta * (j - (order - 1) / 2.0));
    return phases;
}

}  // namespace

WindowTable::WindowTable(const Window& window) : window_(window) {
    const Pieces pieces = make_pieces(window);
    polynomials_ = {tabulate<float>(pieces), tabulate<double>(pieces)};
    static const Quadrature quadrature(kWindowOffsets);
    for (int i = 0; i < kWindowOffsets; ++i) {
        samples_[i] = sample(static_cast<double>(quadrature.nodes[i] - 0.5L));
        samples_[i].quadrature_weight = static_cast<double>(quadrature.weights[i]);
    }
    peak_ = std::ranges::max(sample(order() % 2 == 0 ? 0.5 : 0).weights);
}

std::shared_ptr<const WindowTable> WindowTable::get(const Window& window) {
    static BoundedCache<std::tuple<WindowKind, int, int, double>, WindowTable> cache(256);
    return cache.get({window.kind, window.order, window.smoothness, window.shape}, window);
}

WindowTable::Sample WindowTable::sample(double offset) const {
    Sample result{offset, 0, {}, {}};
    for (int j = 0; j < order(); ++j) {
        const auto [value, slope] =
            horner(polynomials<double>().weight[j].data(), get_window_term_count(order()), offset);
        result.weights[j] = value;
        result.slopes[j] = slope;
    }
    return result;
}

WindowResponse WindowTable::response(double theta) const {
    const auto phases = compute_point_phases(order(), theta);
    WindowResponse result{};
    for (int i = 0; i < kWindowOffsets; ++i) {
        const Sample& node = samples_[i];
        for (int j = 0; j < order(); ++j) {
            result.value[i] += node.weights[j] * phases[j];
            result.slope[i] += node.slopes[j] * phases[j];
        }
        const std::complex<double> atom_phase = std::polar(1.0, theta * node.offset);
        result.value[i] *= atom_phase;
        result.slope[i] *= atom_phase;
        result.transform += node.quadrature_weight * result.value[i].real();
        result.power += node.quadrature_weight * std::norm(result.value[i]);
    }
    return result;
}

double WindowTable::compute_spline_modulus(double theta) const {
    const auto phases = compute_point_phases(order(), theta);
    const Sample knots = sample(-0.5);
    std::complex<double> sum = 0;
    for (int j = 0; j < order(); ++j) sum += knots.weights[j] * phases[j];
    return std::norm(sum);
}

std::vector<double> WindowTable::axis_factors(int points) const {
    std::vector<double> factors(points);
    const double step = 2 * kPi / points;
    for (int m = 0; 2 * m <= points; ++m) {
        if (window_.kind == WindowKind::BSpline) {
            // An odd order has a zero at the Nyquist frequency, where both neighbours have the same modulus.
            const bool zero = order() % 2 == 1 && 2 * m == points;
            factors[m] = 1 / compute_spline_modulus(step * (zero ? m - 1 : m));
        } else {
            const WindowResponse mode_response = response(step * m);
            factors[m] = square(mode_response.transform / mode_response.power);
        }
        factors[(points - m) % points] = factors[m];
    }
    return factors;
}

}  // namespace ewaldine
