// The expected error of a set of parameters on charges at random positions. docs/error-model.md derives it.
#pragma once

#include <array>
#include <memory>

#include "ewaldine/parameters.hpp"
#include "math/lattice.hpp"

namespace ewaldine {

// The tolerance over the modelled error. tools/fit_error_model.py measures the ratios that these must exceed.
/// For random charges, where the model holds up to the scatter between configurations.
inline constexpr double kRandomMargin = 2;
/// For a crystal, where the errors from a shell of neighbours or from a Bragg peak add up in phase.
inline constexpr double kOrderedMargin = 24;
/// For dispersion in a liquid, whose coefficients all have one sign.
inline constexpr double kDispersionMargin = 8;

/// Chosen parameters let the modelled error grow by at most this factor under a strain of kMaxStrain.
inline constexpr double kStrainAllowance = 1.7;

/// The properties of the charges that the error depends on. Promise documents the fields.
struct ChargeStatistics {
    double spacing;
    double crowding;
    double kurtosis;
};

/// One axis of a grid.
struct GridAxis {
    int points = 0;
    double log_nyquist = 0;  ///< The logarithm of the highest wave number that the axis resolves.
    double height = 0;       ///< The cell's height along this axis.
    double skew = 1;         ///< How much longer an alias's wave vector is, squared, than in a rectangular cell.
};

using GridAxes = std::array<GridAxis, 3>;

/// Describes each axis of a grid of size `grid` in `lattice`.
GridAxes make_grid_axes(const Lattice& lattice, const Int3& grid);

/// The error of one window with one kind and bandwidth of split, on any grid and at any length scale.
class ErrorModel {
public:
    ErrorModel(const Split& split, const Window& window);
    /// Returns the cached model for `split` and `window`. Thread-safe.
    static std::shared_ptr<const ErrorModel> get(const Split& split, const Window& window);

    /// The larger of the RMS errors of forces and potentials, in the tolerance's units.
    /// `stretch` scales the grid's spacing.
    [[nodiscard]] double error(const Split& split, const GridAxes& axes, const ChargeStatistics& charges,
                               double stretch = 1) const;

    /// One axis's contribution to each kind of squared error, in units of the split's length scale.
    struct Variances {
        double pair_force;
        double pair_potential;
        double self_force;
        double self_potential;
    };

private:
    static constexpr int kPoints = 64;

    /// The logarithms of the variances, at even steps in the logarithm of the Nyquist wave number.
    std::array<Variances, kPoints> curve_{};
    double min_log_nyquist_ = 0;
    double log_nyquist_step_ = 0;
};

}  // namespace ewaldine
