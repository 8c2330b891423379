// The reference Ewald sum that the library is tested against.
#pragma once

#include <functional>

#include "support/system.hpp"

namespace ewaldine::test {

struct EwaldResult {
    double energy = 0;
    Matrix virial = {};
    std::vector<Vector> forces = {};
    std::vector<double> potentials = {};
    TermEnergies terms = {};  ///< Set only in the library's results.
};

/// Converged to rounding. It uses no grid, no cell list and no table. A slab gets Parry's two-dimensional
/// sum, and dispersion a direct lattice sum.
EwaldResult ewald_sum(const System& system);

/// Minus the derivative of each atom's half of its energy, with respect to strain.
std::vector<Matrix> atom_virials(const System& system);

System apply_strain(const System& system, int a, int b, double step);

/// At zero, to fourth order.
std::vector<double> derivative(const std::function<std::vector<double>(double)>& function, double step);

}  // namespace ewaldine::test
