// A window as a table of piecewise polynomials.
//
// An atom at grid coordinate u touches the points floor(u) + j for j from 0 to order - 1. Their weights are
// polynomials in the offset u - floor(u) - 1/2. Spreading and gathering share that shift of the grid, so it cancels.
#pragma once

#include <array>
#include <memory>
#include <tuple>
#include <type_traits>
#include <vector>

#include "core/portable.hpp"
#include "ewaldine/parameters.hpp"

namespace ewaldine {

/// The number of coefficients for each weight. Fewer would add aliasing to the prolate windows; more remove none.
constexpr int get_window_term_count(int order) { return order + 2; }

inline constexpr int kMaxWindowTerms = get_window_term_count(kMaxOrder);

template <class Real>
struct WindowPolynomials {
    /// [j][k] is the coefficient of offset^k in weight j. Weight order - 1 - j is its mirror image.
    std::array<std::array<Real, kMaxWindowTerms>, kMaxOrder> weight;
    /// Likewise for the weight's derivative.
    std::array<std::array<Real, kMaxWindowTerms>, kMaxOrder> slope;
};

/// The quadrature points in one grid cell over which a window's response is averaged.
inline constexpr int kWindowOffsets = 24;

/// Defined in window_response.hpp, which keeps <complex> out of the kernels' translation units.
struct WindowResponse;

class WindowTable {
public:
    explicit WindowTable(const Window& window);
    /// Returns the cached table for `window`. Thread-safe.
    static std::shared_ptr<const WindowTable> get(const Window& window);

    [[nodiscard]] int order() const { return window_.order; }
    /// The largest weight.
    [[nodiscard]] double peak() const { return peak_; }

    template <class Real>
    [[nodiscard]] const WindowPolynomials<Real>& polynomials() const {
        return std::get<WindowPolynomials<Real>>(polynomials_);
    }

    /// The response to a plane wave whose phase advances by `theta` per grid point.
    [[nodiscard]] WindowResponse response(double theta) const;
    /// The quadrature weight of one of the offsets.
    [[nodiscard]] double get_offset_weight(int offset) const { return samples_[offset].quadrature_weight; }

    struct Sample {
        double offset;
        double quadrature_weight;
        std::array<double, kMaxOrder> weights;
        std::array<double, kMaxOrder> slopes;
    };
    /// Evaluates the weights and their derivatives at `offset`, from -1/2 to 1/2.
    [[nodiscard]] Sample sample(double offset) const;

    /// The influence function's factor for each frequency on an axis of `points` grid points.
    [[nodiscard]] std::vector<double> axis_factors(int points) const;

private:
    [[nodiscard]] double compute_spline_modulus(double theta) const;

    Window window_;
    std::tuple<WindowPolynomials<float>, WindowPolynomials<double>> polynomials_{};
    std::array<Sample, kWindowOffsets> samples_{};
    double peak_ = 0;
};

/// Calls `function` with `order` as a std::integral_constant.
template <int kOrder = kMinOrder, class Function>
auto dispatch_order(int order, Function&& function) {
    if constexpr (kOrder < kMaxOrder) {
        if (order > kOrder) return dispatch_order<kOrder + 1>(order, function);
    }
    return function(std::integral_constant<int, kOrder>{});
}

}  // namespace ewaldine
