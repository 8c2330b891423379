#include "ewaldine/parameters.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "math/split.hpp"
#include "parameters/choose.hpp"

namespace ewaldine {

namespace {

void require_positive(const char* name, double value) {
    require(std::isfinite(value) && value > 0, name, " must be positive and finite, not ", value);
}

void require_split_scale(const char* name, double value) {
    require(value >= 1 / kMaxSplitScale && value <= kMaxSplitScale, name, " must be from ", 1 / kMaxSplitScale, " to ",
            kMaxSplitScale, ", not ", value);
}

void validate_split(const Split& split) {
    require_split_scale("the cutoff", split.cutoff);
    require(split.interaction == Interaction::Coulomb || split.interaction == Interaction::Dispersion,
            "split.interaction must be Coulomb or Dispersion, not ", static_cast<int>(split.interaction));
    if (split.kind == SplitKind::Erfc) {
        require_split_scale("alpha", split.alpha);
        return;
    }
    require(split.kind == SplitKind::Prolate, "split.kind must be Erfc or Prolate, not ", static_cast<int>(split.kind));
    require(split.interaction == Interaction::Coulomb,
            "interaction = dispersion requires the erfc split, not split = prolate");
    require(split.bandwidth >= kMinBandwidth && split.bandwidth <= kMaxBandwidth, "split.bandwidth must be from ",
            kMinBandwidth, " to ", kMaxBandwidth, ", not ", split.bandwidth);
}

void validate_window(const Window& window) {
    const int max_order = window.kind == WindowKind::BSpline ? kMaxSplineOrder : kMaxOrder;
    require(window.order >= kMinOrder && window.order <= max_order, "window.order must be from ", kMinOrder, " to ",
            max_order, ", not ", window.order);
    if (window.kind == WindowKind::BSpline) return;
    require(window.kind == WindowKind::Prolate, "window.kind must be BSpline or Prolate, not ",
            static_cast<int>(window.kind));
    require(window.smoothness >= 1 && window.smoothness < window.order,
            "window.smoothness must be from 1 to order - 1 = ", window.order - 1, ", not ", window.smoothness);
    require(window.shape >= 0 && window.shape <= 2, "window.shape must be from 0 to 2, not ", window.shape);
}

void validate_grid(const std::array<int, 3>& grid) {
    const auto [x, y, z] = grid;
    require(x > 0 && y > 0 && z > 0, "the grid needs at least one point on each axis, not ", x, " x ", y, " x ", z);
    if (x > kMaxGridAxis || y > kMaxGridAxis || z > kMaxGridAxis || 1.0 * x * y * z > kMaxGridPoints) {
        fail(ErrorCode::LimitExceeded, "the grid of ", x, " x ", y, " x ", z, " = ", 1.0 * x * y * z,
             " points is too large: the limits are 2^30 points, and ", kMaxGridAxis, " on one axis");
    }
}

void validate_promise(const Promise& promise) {
    require_positive("promise.tolerance", promise.tolerance);
    require_positive("promise.volume", promise.volume);
    require_positive("promise.atom_spacing", promise.atom_spacing);
    require_positive("promise.crowding", promise.crowding);
    require_positive("promise.kurtosis", promise.kurtosis);
    require_positive("promise.margin", promise.margin);
    require(promise.potential >= 0, "promise.potential must be at least 0, not ", promise.potential);
    require(promise.force >= 0, "promise.force must be at least 0, not ", promise.force);
    require_strain(promise.strain);
    static_cast<void>(Cell(promise.cell));
}

void validate_slab(const Slab& slab, double cutoff) {
    require(slab.axis >= 0 && slab.axis < 3, "slab.axis must be 0, 1 or 2, not ", slab.axis);
    require_positive("slab.thickness", slab.thickness);
    require(std::isfinite(slab.height) && slab.height >= 2 * (slab.thickness + cutoff),
            "slab.height must be finite and at least ", 2 * (slab.thickness + cutoff),
            " = 2 * (slab.thickness + cutoff), not ", slab.height);
}

}  // namespace

Parameters Parameters::spme(const SpmeOptions& options) {
    const Parameters parameters{.split = {.kind = SplitKind::Erfc,
                                          .cutoff = options.cutoff,
                                          .alpha = options.alpha,
                                          .interaction = options.interaction},
                                .window = {.kind = WindowKind::BSpline, .order = options.order},
                                .grid = options.grid};
    parameters.validate();
    return parameters;
}

void Parameters::validate() const {
    validate_split(split);
    validate_window(window);
    validate_grid(grid);
    if (promise) validate_promise(*promise);
    if (slab) validate_slab(*slab, split.cutoff);
    require(!skin || (*skin >= 0 && std::isfinite(*skin)), "skin must be finite and at least 0, not ",
            skin.value_or(0));
}

PairPolynomial pair_polynomial(const Split& split, Precision precision) {
    validate_split(split);
    const RealSpaceSplit real_space(split, precision);
    const PairPolynomials<double>& unit = real_space.polynomials;
    PairPolynomial result{real_space.reach, {}, {}};
    const double scale = compute_bare_term(real_space.dispersion, 1 / result.reach).potential;
    for (int k = 0; k < unit.terms; ++k) {
        result.potential.push_back(unit.potential[k] * scale);
        if (k + 1 < unit.terms) result.force.push_back(unit.force[k] * scale / square(result.reach));
    }
    return result;
}

std::string to_string(const Parameters& parameters) {
    const auto& [split, window, grid, promise, slab, skin] = parameters;
    return concatenate(split.interaction == Interaction::Dispersion ? "dispersion, " : "",
                       split.kind == SplitKind::Erfc ? concatenate("erfc split (alpha ", split.alpha)
                                                     : concatenate("prolate split (bandwidth ", split.bandwidth),
                       ", cutoff ", split.cutoff, "), grid ", grid[0], " x ", grid[1], " x ", grid[2], ", ",
                       window.kind == WindowKind::BSpline
                           ? concatenate("B-spline window (order ", window.order)
                           : concatenate("prolate window (order ", window.order, ", smoothness ", window.smoothness,
                                         ", shape ", window.shape),
                       ")",
                       slab ? concatenate(", slab (open axis ", slab->axis, ", thickness ", slab->thickness,
                                          ", height ", slab->height, ")")
                            : "",
                       skin ? concatenate(", skin ", *skin) : "");
}

}  // namespace ewaldine
