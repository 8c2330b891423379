// The tables that all systems of a batch share: a split, a window, and the rule that selects each cutoff and grid.
#pragma once

#include <memory>
#include <vector>

#include "core/limits.hpp"
#include "ewaldine/parameters.hpp"
#include "math/split.hpp"

namespace ewaldine::batch {

/// Automatic grid sizes are 4, 5, 6 or 7 times a power of two. The sizes of one family share their window's factors.
inline constexpr int kFamilies = 4;
inline constexpr int kLargestPower = kMaxBatchAxis / 4;

/// Cutoffs are quantised geometrically, so that the energy is smooth in the cell. A cutoff is lowered by up to
/// kMaxCutoffStepsDown steps if its grid is fine enough.
inline constexpr double kCutoffStepsPerOctave = 8;
inline constexpr int kMaxCutoffStepsDown = 2;

/// The constants passed to kernels. With an automatic grid, lengths are in units of each system's cutoff.
struct BatchKernelParams {
    Int3 grid{};  ///< Zero selects a grid per system.
    double spacings_per_cutoff = 0;
    double points_per_cutoff = 0;
    /// A system's padded grid has at most points_per_atom * atoms + points_per_system points.
    double points_per_atom = 0;
    double points_per_system = 0;

    double tolerance = kDefaultTolerance;  ///< Bounds the rounding of the pair term, with explicit parameters too.
    double reach = 0;
    double length = 0;
    double zero_mode = 0;
    double steepness = 0;  ///< The pair term fades out over the last 1 / steepness of (r / reach)^2.
    int order = 0;
    int width = 0;  ///< The lanes that hold a row of the stencil. The grid's rows are padded by as many points.
    double fourier_intervals = 0;
    double fourier_end = 0;

    /// Offsets into BatchTables::table, which starts with the window's coefficients as [term][kMaxOrder].
    int fourier_offset = 0;
    std::array<int, kFamilies> factor_offsets{};  ///< For each family or, in an explicit grid, each axis.
};

struct BatchTables {
    /// Returns cached tables that meet `tolerance` for systems of up to `atoms` atoms.
    static std::shared_ptr<const BatchTables> get(double tolerance, Precision precision, std::size_t atoms);

    BatchTables(double tolerance, Precision precision, double atoms);
    /// Builds the tables from `parameters` as given; no cutoff or grid is selected per system.
    BatchTables(const Parameters& parameters, Precision precision);

    BatchKernelParams params;
    std::vector<double> table;
    PairPolynomials<double> pairs{};

private:
    void tabulate(const Split& split, const Window& window, std::span<const int> sizes, Precision precision);
};

}  // namespace ewaldine::batch
