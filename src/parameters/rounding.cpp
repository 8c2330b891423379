#include "parameters/rounding.hpp"

#include "parameters/choose.hpp"

namespace ewaldine {
namespace {

/// The modelled RMS error of single precision's forces.
double estimate_rounding(const Parameters& parameters, const Cell& cell, bool with_pairs) {
    const Promise& promise = *parameters.promise;
    const Split& split = parameters.split;
    const Lattice lattice = grid_lattice(parameters, cell);
    const double spacing = promise.atom_spacing * std::max(1.0, std::cbrt(lattice.volume / promise.volume));
    // The grid's rounding is in proportion to the potential on it, and forces are differences across one cell.
    double cells = 1;
    for (int a = 0; a < 3; ++a) cells = std::max(cells, spacing * parameters.grid[a] / norm(lattice.vectors[a]));
    double self_potential = std::sqrt(promise.kurtosis) * spacing / split.cutoff;
    double force = with_pairs ? promise.force : 0;
    if (split.interaction == Interaction::Dispersion) {
        // L(0) is alpha^6 / 6, and its integral is (pi^1.5 / 3) alpha^3. The pair polynomial's rounding is a tenth of
        // the grid's for each neighbour, and correlated across them, up to the reach of single precision.
        const double sharpness = cube(split.alpha * spacing);
        self_potential = std::sqrt(promise.kurtosis) * square(sharpness) / 6 +
                         promise.crowding * sharpness * (2 + 0.1 * cube(std::min(split.alpha * split.cutoff, 4.3)));
        force *= 8.0 / 3;  // The force over r is 1 / r^8, not 1 / r^3.
    }
    return std::hypot(kGridRounding * (promise.potential + self_potential) * cells, kPairForceRounding * force);
}

}  // namespace

Precision select_working_precision(const Parameters& parameters, const Cell& cell, Precision requested,
                                   bool with_pairs) {
    // In units such as metres, dispersion's powers of a length overflow or underflow a float.
    if (parameters.split.interaction == Interaction::Dispersion && std::abs(std::log10(parameters.split.alpha)) > 4)
        return Precision::Double;
    if (!parameters.promise) return requested;
    const bool is_too_coarse =
        estimate_rounding(parameters, cell, with_pairs) > kRoundingShare * parameters.promise->tolerance;
    return is_too_coarse ? Precision::Double : requested;
}

void require_double_precision(Promise& promise) {
    promise.potential = std::max(promise.potential, promise.tolerance / kGridRounding);
}

}  // namespace ewaldine
