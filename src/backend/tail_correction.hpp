// The energy and virial that a cutoff and a modifier remove from a uniform Lennard-Jones fluid.
#pragma once

#include <vector>

#include "backend/lennard_jones_model.hpp"

namespace ewaldine {

/// Returns each atom's share, in the caller's units. docs/lennard-jones.md has the formulas.
std::vector<TailCorrection> compute_atom_tails(const LennardJonesModel& model);

}  // namespace ewaldine
